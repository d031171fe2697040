// Which ops are alike enough to run as one.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// Whether the ops of one batch must all have this very operand, as with a weight or a number. Any other operand from
/// outside the deferred graphs is data, which is stacked.
bool must_be_shared(const Node& op, std::size_t i, const Node& operand);

/// Numbers the classes in the order in which they are met. A class is known by a list of words, compared in full.
class OpClasses {
 public:
  struct Class {
    std::size_t hash;
    std::uint32_t first_word, word_count;
    bool is_differentiated;  ///< A gradient can reach its ops from their samples' results.
    bool is_cheap;           ///< To copy its operands would cost more than to run it twice.
  };

  std::uint32_t number_of(const Node& op, Inputs inputs, bool is_differentiated);
  /// The number here of each of the other's classes.
  PoolVector<std::uint32_t> numbers_of(const OpClasses& other);

  std::size_t size() const { return classes_.size(); }
  const Class& operator[](std::uint32_t number) const { return classes_[number]; }

 private:
  void add_type(const Node& node);
  void add_op(const Node& node);
  void add_identity(const Node& operand);
  std::span<const std::uint64_t> words_of(const Class& known) const;
  /// For a class whose words are the last. They are dropped if it is known.
  std::uint32_t number_of(const Class& met);
  std::uint32_t& slot_for(const Class& met);

  PoolVector<std::uint64_t> words_;
  PoolVector<Class> classes_;
  PoolVector<std::uint32_t> slots_;  // A hash table of class numbers.
};

}  // namespace pullback::detail
