// Finds a layer that has taken the place of one which the optimizer still holds.
#pragma once

#include <pullback/nn/module.hpp>
#include <pullback/optim.hpp>
#include <unordered_set>

namespace pullback::detail {

/// A loss may use layers that its optimizer lacks, and an optimizer may hold some that the loss leaves out. Only both
/// together are a fault, and only if the first is newer than the optimizer, or the second has left its module. A
/// layer that the model has gained since the optimizer was made is a fault by itself.
class ReplacedLayers {
 public:
  /// `model` may be null.
  ReplacedLayers(const optim::Optimizer& optimizer, const nn::Module* model);

  /// Throws for each such fault. It looks at the graph only if some module has changed since it last did.
  void check(const Tensor& loss);

 private:
  void check_none_is_new(const std::unordered_set<std::uint64_t>& used) const;

  const optim::Optimizer& optimizer_;
  const nn::Module* model_;
  std::uint64_t optimizer_serial_;                 // From before a checkpoint changes it.
  std::unordered_set<const Part*> left_behind_;    // Those that nothing else holds, or that the model lacks.
  std::unordered_set<std::uint64_t> once_frozen_;  // The loss has used them frozen, so they were left out on purpose.
  std::uint64_t checked_changes_ = 0;
};

}  // namespace pullback::detail
