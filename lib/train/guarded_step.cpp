// A step is first offered to `ReplayedSteps`. If that declines, an `Attempt` takes it inside a transaction, and checks
// the loss, the gradients and then the new parameters. A fault in any of them throws, which puts back the old state.
// For a loss or gradient that is not finite, the batch is run once more to find the op that caused it.
#include "train/guarded_step.hpp"

#include <cmath>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "core/finite.hpp"
#include "ops/shapes/indexing.hpp"
#include "optim/access.hpp"
#include "optim/slot_rows.hpp"
#include "pullback/check.hpp"
#include "train/sharding.hpp"

namespace pullback::detail {

class GuardedSteps::Attempt {
 public:
  Attempt(const GuardedSteps& steps, const Batch& batch, const Step& step, Transaction& transaction)
      : loss_(steps.loss_),
        optimizer_(steps.optimizer_),
        options_(steps.options_),
        batch_(batch),
        step_(step),
        transaction_(transaction),
        before_(optimizer_.parameters().begin(), optimizer_.parameters().end()) {
    if (steps.has_own_state_) own_state_ = optimizer_.state();
  }

  /// `first` is the evaluation to start with, if that has been made.
  double take(std::optional<Evaluation> first) {
    first_ = std::move(first);
    try {
      optimizer_.step([this] { return evaluate(); });
      for (std::size_t i = 0; i < before_.size(); ++i) {
        const Tensor& after = Access::value(optimizer_.parameters()[i]);
        if (before_[i].defined()) check_update(after, before_[i], after);
      }
      for (const auto& [slot, before] : rows_before_)
        check_update(slot->parameter, before.values[0],
                     take_unchecked(Access::value(slot->parameter).detach(), before.rows, 0));
    } catch (...) {
      for (const auto& [slot, before] : rows_before_) before.write_to(*slot);
      if (!own_state_.empty()) optimizer_.load_state(own_state_);
      throw;
    }
    return value_;
  }

 private:
  void check_update(const Tensor& parameter, const Tensor& before, const Tensor& after) const {
    if (!all_finite(after) && all_finite(before))
      diverge(sentence("the update made ", node_of(parameter), " not finite"));
  }

  /// Makes the coming update one that can be undone. Where only some rows will change, only those are kept, since
  /// holding the whole would make the update copy it.
  void keep_old_state(Gradients& gradients) {
    const OptimizerState& state = OptimizerAccess::state(optimizer_);
    const Slots& slots = state.slots.read();
    for (GradientTable::Entry& entry : GradientTable::entries(gradients)) {
      if (!state.has(entry.identity)) continue;
      const std::size_t place = state.slot_of.at(entry.identity);
      const std::shared_ptr<SlotState>& slot = slots[place];
      if (!entry.rows.defined() || !OptimizerAccess::takes_rows(optimizer_, *slot, true)) {
        note_slot(transaction_, slot);
        continue;
      }
      entry = GradientTable::with_distinct_rows(entry);
      rows_before_.emplace_back(slot.get(), SlotRows(*slot, entry.rows));
      transaction_.note(step_count_of(slot));
      before_[place] = {};
    }
  }

  /// Later evaluations in one step belong to a line search, which may overshoot and come back.
  Evaluation evaluate() {
    const auto anew = [&] { return loss_.team() != nullptr ? joined(*loss_.team()) : loss_.evaluate(batch_); };
    Evaluation evaluation = first_ ? *std::exchange(first_, {}) : anew();
    if (!std::exchange(evaluated_, true)) {
      check(evaluation);
      keep_old_state(evaluation);
    }
    clip_for(optimizer_, options_, evaluation);
    return evaluation;
  }

  Evaluation joined(Team& team) const {
    Evaluation own;
    try {
      own = loss_.evaluate(batch_);
      for (const Tensor& before : before_) {
        if (!before.defined()) continue;
        const GradientTable::Entry* entry = GradientTable::find_entry(own, node_of(before));
        if (entry != nullptr && entry->is_outdated) refuse_outdated(node_of(before), "step");
      }
    } catch (const Error& error) {
      team.abort(error.what());  // A line search would go on alone.
    }
    return joined_evaluation(team, own, batch_, optimizer_.parameters(), options_.model);
  }

  void check(const Evaluation& evaluation) {
    value_ = evaluation.loss.item();
    if (!std::isfinite(value_)) diverge(sentence("the loss is ", value_, origin()));
    for (std::size_t i = 0; i < before_.size(); ++i) {
      const Node& parameter = node_of(before_[i]);
      const GradientTable::Entry* entry = GradientTable::find_entry(evaluation, parameter, i);
      if (entry != nullptr && !all_finite(entry->gradient))
        diverge(sentence("the gradient of ", parameter, " is not finite", origin()));
    }
  }

  /// Runs the batch again, watched.
  std::string origin() const {
    const std::optional<NanOrigin> found = find_nan([this] { return loss_.evaluate(batch_); });
    return found ? " (" + found->text + ')' : "";
  }

  [[noreturn]] void diverge(const std::string& symptom) const {
    fail("fit", "training diverged at step ", step_.number, " (epoch ", step_.epoch, "): ", symptom,
         ". The parameters are ",
         options_.keep_best && step_.epoch > 1 ? "the best so far" : "those from before this step",
         ". Try a lower rate, or scale the data");
  }

  Loss& loss_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  const Batch& batch_;
  const Step& step_;
  Transaction& transaction_;
  PoolVector<Tensor> before_;  // Each parameter's value, unless only its rows are kept.
  PoolVector<std::pair<const SlotState*, SlotRows>> rows_before_;
  optim::State own_state_;
  std::optional<Evaluation> first_;
  double value_ = 0;
  bool evaluated_ = false;
};

GuardedSteps::GuardedSteps(Loss& loss, optim::Optimizer& optimizer, const FitOptions& options, std::int64_t steps)
    : loss_(loss),
      optimizer_(optimizer),
      options_(options),
      replayed_(loss, optimizer, options, steps),
      has_own_state_(optimizer.state().size() > optimizer.Optimizer::state().size()) {}

double GuardedSteps::take(const Batch& batch, const Step& step) {
  if (const std::optional<double> value = replayed_.is_possible() ? replayed_.take_whole(batch) : std::nullopt)
    return *value;
  Transaction transaction;
  transaction.note(options_.generators);
  double value = 0;
  const auto takes_over = [&](const Tensor& loss) {
    if (!replayed_.take_from(loss)) return false;
    value = loss.item();
    return true;
  };
  std::optional<Evaluation> first;
  if (replayed_.is_possible()) first = loss_.evaluate(batch, std::cref(takes_over));
  if (first || !replayed_.is_possible()) value = Attempt(*this, batch, step, transaction).take(std::move(first));
  transaction.commit();
  return value;
}

}  // namespace pullback::detail
