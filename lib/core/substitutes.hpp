// Tensors that stand in for the values of parameters and buffers, on one thread and in its per-sample tasks.
//
// A cell counts the substitutes that it has on any thread, so one that has none is read with no look at the thread's
// modes.
#pragma once

#include <pullback/detail/member.hpp>
#include <unordered_map>

#include "core/modes.hpp"

namespace pullback::detail {

/// They hold while it lives.
class Substitutes {
 public:
  Substitutes() = default;
  Substitutes(const Substitutes&) = delete;
  Substitutes& operator=(const Substitutes&) = delete;
  ~Substitutes();

  /// False if the cell has another already.
  bool add(const std::shared_ptr<Part>& cell, const Tensor& value);

  /// The innermost on this thread, or null.
  static Tensor* find(const Cell& cell);

  /// Gives a buffer's substitute a new value. False if it has none.
  static bool assign(const Cell& cell, const Tensor& value);

 private:
  struct Entry {
    std::shared_ptr<Part> cell;
    Tensor value;
  };

  static Substitutes* holder_of(const Cell& cell);

  std::unordered_map<const Cell*, Entry> entries_;
  const SavedState* made_under_ = modes.saved_state;
  Substitutes* outer_ = modes.substitutes;
  ModeGuard<Substitutes*> scope_{modes.substitutes, this};
};

}  // namespace pullback::detail
