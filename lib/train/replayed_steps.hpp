// Replays a training step: the backward pass, the checks and the update, and with a jitted loss the forward pass too.
#pragma once

#include "jit/trace_cache.hpp"
#include "train/loss.hpp"

namespace pullback::detail {

/// Where it declines a step, or a check fails, nothing has changed. The usual step then finds any fault and names it.
class ReplayedSteps {
 public:
  ReplayedSteps(Loss& loss, optim::Optimizer& optimizer, const FitOptions& options, std::int64_t steps);

  /// Whether the optimizer and the team allow it at all.
  bool is_possible() const { return is_possible_; }

  /// The loss, if the function is jitted and the step was taken.
  std::optional<double> take_whole(const Batch& batch);

  /// Whether the step was taken, from a loss that has been computed.
  bool take_from(const Tensor& loss);

 private:
  void describe_step(JitArguments& arguments) const;
  bool describe_graph(Node& root, JitArguments& arguments);
  void finish_step(const Tensor& loss, bool keep_graph) const;

  Loss& loss_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  bool is_possible_;
  // At 0, no more steps are tried in that way.
  std::int64_t credit_for_whole_ = 64;  // Falls when a step throws.
  std::int64_t credit_for_graphs_;      // Falls when a step is declined.
  std::function<Tensor(const Tensor&)> rest_;
  TraceCache graphs_;
  std::vector<Node*> nodes_;
};

/// Clips those of the gradients that the optimizer will use, if the options ask for it.
void clip_for(const optim::Optimizer& optimizer, const FitOptions& options, Gradients& gradients);

}  // namespace pullback::detail
