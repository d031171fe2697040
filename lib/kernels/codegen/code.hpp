// Straight-line arithmetic on short vectors, from which machine code is made.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <pullback/detail/pool_allocator.hpp>
#include <span>
#include <vector>

#include "base/parallel.hpp"
#include "kernels/array/pointwise.hpp"
#include "kernels/codegen/symbolic_vector.hpp"

namespace pullback::kernels {

/// Where one number of a tensor is to be found.
struct Element {
  enum class Source : std::uint8_t { lane, memory, number };

  Source kind;
  std::uint32_t source;  ///< A value, or an array. Array 0 is the arena.
  std::uint64_t place;   ///< A lane, an offset in bytes, or the bits of the number.
  /// In memory, the rows of its tensor are cut into pieces of up to 4 words. These are the words of its piece that come
  /// before it, and all of them.
  std::uint8_t words_before = 0, words_around = 0;
};
using Elements = detail::PoolVector<Element>;

/// A list of instructions, each of which is also the value that it makes. Equal ones are made once.
class Code {
 public:
  using Value = std::uint32_t;
  static constexpr Value none = UINT32_MAX;
  static constexpr std::size_t vector_words = 8;
  /// Those that this processor's registers hold. Where it is 4, no value has a high half.
#if defined(__x86_64__)
  static constexpr std::size_t register_words = 8;
#else
  static constexpr std::size_t register_words = 4;
#endif
  using Words = std::array<std::uint32_t, vector_words>;

  struct Instruction {
    Operation operation;
    bool is_double;
    bool is_wide;          ///< It may fill a register, and not just 128 bits.
    std::uint8_t setting;  ///< An immediate operand, or the number of words to load or store.
    std::array<Value, 3> operands{none, none, none};  ///< Or an array, an offset, and any value to store.

    bool operator==(const Instruction&) const = default;
  };

  Value add(const Instruction& instruction);
  /// Its operand is its place among `constants`.
  Value constant(const Words& words);

  /// A vector whose first lanes hold these elements.
  Value gather(std::span<const Element> elements, bool is_double);
  void store(std::span<const Element> elements, bool is_double, std::uint32_t array, std::uint32_t offset,
             bool is_last = false);

  /// Keeps the constants, which all of a plan's code shares.
  void clear();

  std::vector<Instruction> instructions;
  std::vector<Value> effects;  ///< The guards and stores. What none of them needs is left out.
  std::vector<Words> constants;
  std::vector<Loop> callees;
  bool is_narrow = false;          ///< No value that is computed has more than 128 bits.
  std::vector<Value> last_stores;  ///< Those that are made only once every guard has held, after all that is read.

 private:
  bool is_uniform(Value value) const;
  using Sources = std::array<Value, vector_words>;
  Value halves(Value low, unsigned low_half, Value high, unsigned high_half, bool is_wide);
  Value shuffled(Value first, Value second, const std::array<unsigned, 4>& words, bool is_wide);
  using HalfSources = std::array<Value, vector_words / 2>;
  HalfSources joined_halves(const Sources& sources, const Words& places, bool is_wide);
  struct WordOrigins;
  Value loaded(const Element& first, std::size_t run, bool is_double, bool is_wide);
  WordOrigins origins_of(std::span<const Element> elements, bool is_double, bool is_wide);
  Value by_halves(const Sources& sources, const Words& places, unsigned used, bool is_wide);
  Value from_pieces(std::span<const Element> elements, std::size_t each);

  // Hash tables of places in the two lists.
  std::vector<Value> known_, known_constants_;
};

/// A few vectors that go through the same instructions side by side, which hides their latency.
class VectorGroup {
 public:
  /// Calls `body` on groups that cover `count` results in order. `lanes_from(i)` says how many of those from the i-th
  /// on may share its vector.
  template <class Lanes, class Work>
  static void for_each(Code& code, bool is_double, std::size_t count, std::size_t at_once, Lanes lanes_from,
                       Work body) {
    for (std::size_t end = 0; end < count;) {
      VectorGroup group(code, is_double, end);
      for (; group.vectors_ < at_once && end < count; end += group.lanes_[group.vectors_++])
        group.lanes_[group.vectors_] = std::min({lanes_from(end), count - end, most_lanes(is_double)});
      body(group);
    }
  }

  static std::size_t most_lanes(bool is_double) { return Code::register_words / (is_double ? 2 : 1); }

  /// `element_at(i)` is what result number i reads.
  template <class ElementAt>
  Bundle read(ElementAt element_at) {
    Bundle bundle{this};
    std::array<Element, Code::vector_words> elements;
    for (std::size_t v = 0, i = begin_; v < vectors_; ++v) {
      for (std::size_t lane = 0; lane < lanes_[v]; ++lane) elements[lane] = element_at(i++);
      bundle.values[v] = code_.gather(std::span(elements).first(lanes_[v]), is_double_);
    }
    return bundle;
  }

  Bundle number(double value);
  Bundle apply(Operation operation, const Bundle& a, const Bundle& b, const Bundle& c, int setting);
  void guard(const Bundle& mask, bool expected);
  void guard_finite(const Bundle& x);
  void append_to(Elements& results, const Bundle& bundle) const;

  bool is_double() const { return is_double_; }

 private:
  VectorGroup(Code& code, bool is_double, std::size_t begin) : code_(code), is_double_(is_double), begin_(begin) {}

  std::size_t words_of(std::size_t vector) const { return lanes_[vector] * (is_double_ ? 2 : 1); }

  Code& code_;
  bool is_double_;
  std::size_t begin_, vectors_ = 0;
  std::array<std::size_t, Bundle::most_vectors> lanes_{};
};

/// Shows `body` the operands, which have equal lengths, a group at a time. The vectors follow those of the first
/// operand that has been computed, so that few lanes need to move.
void for_each_group(Code& code, bool is_double, std::span<const Elements> operands, Body<std::span<Bundle>> body);

/// The elements of `formula`, which takes a span of bundles.
template <class Formula>
Elements mapped(Code& code, bool is_double, std::span<const Elements> operands, Formula formula) {
  Elements results;
  results.reserve(operands[0].size());
  const auto append = [&](std::span<Bundle> x) { x[0].group->append_to(results, formula(x)); };
  for_each_group(code, is_double, operands, Body<std::span<Bundle>>(append));
  return results;
}

Element number_element(double value, bool is_double);

}  // namespace pullback::kernels
