// Finds training that goes through a snapshot of a parameter which the parameter has left behind.
//
// Such a loss never changes, so the parameter drifts away for ever. An old graph may still be differentiated, so being
// out of date is not enough. The result must also have been made from something that was used up by then: the old
// value itself, or an op that an earlier pass went through.
#pragma once

#include "autodiff/walk.hpp"

namespace pullback::detail {

[[noreturn]] void refuse_outdated(const Node& parameter, std::string_view caller);

/// Whether the gradient that a walk from `root` gives for `leaf` must not be used for an update. Throws if the leaf has
/// already given such a gradient and its parameter has moved since, which is how a loop without an optimizer is found.
inline bool is_outdated(const Node& root, Node& leaf, std::string_view caller) {
  if (!root.has(trait::made_from_spent | trait::made_from_differentiated)) return false;
  if (leaf.input_count > 0 || leaf.label == nullptr || !leaf.has(trait::spent)) return false;
  const std::uint64_t earlier = std::atomic_ref(leaf.misused_in).exchange(leaf.label->version);
  if (earlier != 0 && earlier != leaf.label->version) refuse_outdated(leaf, caller);
  // A loss that holds a derivative is made from differentiated ops even when it is new.
  return root.has(trait::made_from_spent);
}

/// After a walk that kept its graph. `of_ops` is the trait that its ops get.
void note_kept(Walk& walk, Traits of_ops);

}  // namespace pullback::detail
