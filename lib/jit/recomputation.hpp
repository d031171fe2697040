// What `recompute` means in a trace: the backward pass reads copies of the marked ops, which run when it needs them.
//
// The originals then have no later reader, so the planner frees them. The walk is the usual one, and so are the bits.
#pragma once

#include <unordered_map>

#include "jit/trace.hpp"

namespace pullback::detail {

class Recomputation {
 public:
  explicit Recomputation(Recorded& recorded) : recorded_(recorded) {}

  /// The tracked ops from `first` on are to be made again, but for `result`.
  void mark(Id first, Id result);

  /// The ops that follow belong to the rule of this node. It is null when a pass ends, which may be one within a rule.
  void note_rule(const Node* node);

  /// The value that the next op must read in place of this one.
  Id to_read(Id id) { return is_in_rule_ && is_marked(id) ? copy_of(id) : id; }

 private:
  bool is_marked(Id id) const { return id < is_marked_.size() && is_marked_[id]; }
  Id copy_of(Id root);
  Id behind_barrier(Id id);
  Id append(const Tensor& value, std::span<const Id> inputs, bool is_tracked);

  Recorded& recorded_;
  std::vector<bool> is_marked_;
  bool is_in_rule_ = false;
  std::unordered_map<Id, Id> copies_;  // For a value that is not marked, its barrier.
};

}  // namespace pullback::detail
