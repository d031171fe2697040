// The large ops on constants that ran while a call was traced.
//
// They are no part of the program, so a replay gets their results for nothing. An audit meets them again, and for a
// Jacobian, whose directions are constants, they may be most of its time. With this list it takes the old result of
// each op that has the same inputs as before.
#pragma once

#include <unordered_set>

#include "core/op.hpp"

namespace pullback::detail {

class FoldedOps {
 public:
  /// Gives `result` its elements, and lists it. `earlier` is the list of another call of the function, or null.
  void evaluate(Node& result, Inputs inputs, const FoldedOps* earlier);

  /// Of the arrays that it keeps alive.
  std::size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    const Op* op;
    Attributes attributes;
    Tensor result;
    Tensors inputs;

    bool is_repeated_by(const Node& other, Inputs its_inputs) const;
  };

  Tensor kept(const Node& node);

  std::vector<Entry> entries_;
  std::unordered_set<const Buffer*> buffers_;
  std::size_t bytes_ = 0;
};

}  // namespace pullback::detail
