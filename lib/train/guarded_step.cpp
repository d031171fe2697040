#include "train/guarded_step.hpp"

#include <cmath>

#include "autodiff/gradient_table.hpp"
#include "core/finite.hpp"
#include "pullback/check.hpp"
#include "train/sharding.hpp"

namespace pullback::detail {
namespace {

class Guard {
 public:
  Guard(const Objective& objective, const Batch& batch, optim::Optimizer& optimizer, const Step& step,
        const FitOptions& options, PlanCache& plans)
      : objective_(objective), batch_(batch), optimizer_(optimizer), step_(step), options_(options), plans_(plans) {
    before_.reserve(optimizer.parameters().size());
    for (const Parameter& parameter : optimizer.parameters()) before_.push_back(parameter);
  }

  double take_step() {
    try {
      optimizer_.step([this] { return evaluate(); });
      for (std::size_t i = 0; i < before_.size(); ++i) {
        const Tensor& after = Access::value(optimizer_.parameters()[i]);
        if (!all_finite(after) && all_finite(before_[i]))
          diverge(sentence("the update made ", node_of(after), " not finite"));
      }
    } catch (...) {
      for (std::size_t i = 0; i < before_.size(); ++i) Access::value(optimizer_.parameters()[i]) = before_[i];
      throw;
    }
    return loss_;
  }

 private:
  /// Checks before the optimizer sees the gradients, so that its state stays usable too. Later evaluations in one step
  /// belong to a line search, which may overshoot and come back.
  Evaluation evaluate() {
    Evaluation evaluation = own_evaluation();
    if (options_.team != nullptr)
      evaluation =
          joined_evaluation(*options_.team, evaluation, batch_[0].shape()[0], optimizer_.parameters(), options_.model);
    if (!std::exchange(evaluated_, true)) check(evaluation);
    if (options_.clip_norm) {
      Gradients own;
      for (const Tensor& parameter : before_) {
        if (evaluation.contains(parameter)) own.set(parameter, evaluation[parameter]);
      }
      optim::clip_grad_norm(own, *options_.clip_norm);
      return {evaluation.loss, own};
    }
    return evaluation;
  }

  Evaluation own_evaluation() const {
    if (node_of(batch_[0]).extent(0) == 0) return {};
    if (!options_.compile || !objective_.of_batch) return loss_and_gradients(objective_, batch_);
    const Recording recording(plans_);
    return loss_and_gradients(objective_, batch_);
  }

  void check(const Evaluation& evaluation) {
    loss_ = evaluation.loss.item();
    if (!std::isfinite(loss_)) diverge(sentence("the loss is ", loss_, origin()));
    for (const Tensor& parameter : before_) {
      const Tensor* gradient = GradientTable::find(evaluation, node_of(parameter));
      if (gradient != nullptr && !all_finite(*gradient))
        diverge(sentence("the gradient of ", node_of(parameter), " is not finite", origin()));
    }
  }

  /// Runs the batch again, watched.
  std::string origin() const {
    if (node_of(batch_[0]).extent(0) == 0) return "";
    const std::optional<NanOrigin> found = find_nan([this] { return loss_and_gradients(objective_, batch_); });
    return found ? " (" + found->text + ')' : "";
  }

  [[noreturn]] void diverge(const std::string& symptom) const {
    fail("fit", "training diverged at step ", step_.number, " (epoch ", step_.epoch, "): ", symptom,
         ". The parameters are ",
         options_.keep_best && step_.epoch > 1 ? "the best so far" : "those from before this step",
         ". Try a lower rate, or scale the data");
  }

  const Objective& objective_;
  const Batch& batch_;
  optim::Optimizer& optimizer_;
  const Step& step_;
  const FitOptions& options_;
  PlanCache& plans_;
  PoolVector<Tensor> before_;
  double loss_ = 0;
  bool evaluated_ = false;
};

}  // namespace

double guarded_step(const Objective& objective, const Batch& batch, optim::Optimizer& optimizer, const Step& step,
                    const FitOptions& options, PlanCache& plans) {
  return Guard(objective, batch, optimizer, step, options, plans).take_step();
}

}  // namespace pullback::detail
