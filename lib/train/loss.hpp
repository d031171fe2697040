// Calls a user's loss function, and watches what it changes.
#pragma once

#include <map>
#include <mutex>
#include <pullback/fit.hpp>
#include <unordered_set>

#include "core/cell.hpp"
#include "jit/compile/plan_cache.hpp"
#include "nn/team_share.hpp"
#include "train/batches.hpp"
#include "train/device_calls.hpp"
#include "train/replaced_layers.hpp"
#include "train/split_rule.hpp"

namespace pullback::detail {

/// Throws unless it is one number.
Tensor checked_loss(Tensor loss);

class Loss {
 public:
  /// `data` is the training set.
  Loss(const Objective& objective, const Dataset& data, const optim::Optimizer& optimizer, const FitOptions& options)
      : uses_device(options.device),
        objective_(objective),
        data_(data),
        options_(options),
        on_device_(options.device),
        replaced_layers_(optimizer, options.model) {}

  /// Throws unless the function can take the batches of `data`, which the message calls `role`.
  void check_fits(const Dataset& data, std::string_view role) const;

  /// This process's term of the whole batch's loss, and its gradients.
  Evaluation evaluate(const Batch& batch);
  /// The loss of a batch that is not split, and its gradients. None if `takes_over` returns true for the loss, which
  /// comes before the backward pass.
  std::optional<Evaluation> evaluate(const Batch& batch, const std::function<bool(const Tensor&)>& takes_over);

  bool is_jitted() const { return static_cast<bool>(objective_.replay_with); }
  /// Describes the arguments that are bound to a jitted function.
  void describe_bound(JitArguments& described) const {
    if (objective_.describe_bound) objective_.describe_bound(described);
  }
  Tensor replay_with(JitArguments& of_rest, const std::function<Tensor(const Tensor&)>& rest, const Batch& batch);

  /// What one call on all of `data` would give, as after `eval()`.
  double value_on(const Dataset& data);

  /// On the first `rows` of the training set, in this process alone, and with every change undone. NaN if the function
  /// refuses. `watcher` sees each op, if it is given.
  double probe(std::int64_t rows, Recorder* watcher = nullptr);

  /// Calls `attempt`, which evaluates the loss. It is undone and starts again if the function
  /// turns out to need the whole batch, or to need it no longer.
  template <class Attempt>
  auto restarted(const Attempt& attempt) {
    while (true) {
      try {
        return with_rules(attempt);
      } catch (const WholeBatch& needed) {
        whole_ = needed;
      } catch (const ChangedForm&) {
        whole_.reset();
      }
    }
  }

  /// Null for a team of one.
  Team* team() const { return options_.team != nullptr && options_.team->size() > 1 ? options_.team : nullptr; }

  /// Those in the options, and those that are bound to a jitted function.
  std::vector<Rng*> generators() const;

  /// The most rows in one call of the function, by all members of a team together.
  std::int64_t batch_size() const { return std::min(options_.batching.size(), data_.size()); }

  bool uses_device;  ///< For `evaluate` and `value_on`.

 private:
  class Scope;
  /// Thrown where the parts cannot be joined.
  struct WholeBatch {
    SplitRule rule;
    std::optional<std::uint64_t> form{};  ///< Of the loss on a whole batch, once that has been seen.
  };
  /// Thrown where that form has changed, so that parts may do again.
  struct ChangedForm {};
  /// What one call gives, and what has been gathered from several.
  struct Terms {
    LossFormula formula{};
    PoolVector<Tensor> values{};
  };
  struct Gathered {
    std::optional<LossFormula> formula{};
    PoolVector<Tensor> totals{};
    Gradients gradients{};
  };

  /// Runs `compute` on the device if one is in use. Where a check fails there, the CPU finds the cause.
  template <class Compute>
  Gathered gather(const Batch& batch, const Compute& compute);
  /// Runs `body` in the modes of one call.
  template <class Body>
  void in_call(Team* sharing, std::int64_t rows, const Body& body);
  /// Calls `trace`, and undoes its changes if it throws. A trace has no values, so if it meets a new form of the loss
  /// it throws the `Sighting`. The rule for that is then found on the CPU, and it starts again.
  template <class Trace>
  auto with_rules(const Trace& trace) {
    while (true) {
      try {
        Transaction draws;
        draws.note(generators());
        auto traced = trace();
        draws.commit();
        return traced;
      } catch (const Sighting& seen) {
        find_rule(seen);
      }
    }
  }

  Evaluation evaluate_parts(const Batch& batch);
  /// The gradient, once the formula's slopes are known. `kept` has each part's terms, or is empty.
  Gradients second_pass(const Batch& batch, const LossFormula& formula, std::span<const Tensor> slopes,
                        std::span<Terms> kept);
  double value_of_parts(const Dataset& data);
  PoolVector<Batch> parts_of(const Batch& batch) const;
  Terms terms_of(const Batch& part);
  void add_terms(Gathered& gathered, const Terms& terms, std::int64_t rows);
  /// The gradient of Σ slope × weight × term. With no `slopes`, each is 1.
  static Gradients gradients_of(const Terms& terms, const Batch& part, std::span<const Tensor> slopes);
  void add_over_team(PoolVector<Tensor>& totals) const;
  void find_rule(const Sighting& seen);
  /// Throws a `WholeBatch`. A member of a team goes on until `check_team_agrees`, since the others may wait for it.
  void give_up_parts(const SplitRule& rule);
  void give_up_unlike_parts();
  void check_team_agrees(const LossFormula& formula);

  Evaluation evaluate_whole(const Batch& share);
  double value_of_whole(const Dataset& data, const SplitRule& rule);
  void check_takes_whole(const SplitRule& rule, std::int64_t rows, bool builds_graph) const;
  /// Where the function throws, this says why it was given so many rows.
  Tensor first_call_on_whole(const Batch& batch, const SplitRule& rule) const;

  void check_count(std::size_t tensors, std::string_view role) const;
  std::span<const Tensor> arguments_from(const Batch& batch) const;
  Tensor call(const Batch& batch) const { return checked_loss(objective_.of_batch(arguments_from(batch))); }
  Evaluation evaluate_samples(const Batch& batch);
  /// The sum of the rows' losses, if the loss is a mean.
  double total_of(const Batch& batch) const;
  void check_saved(const void* address, StateKind kind);

  const Objective& objective_;
  const Dataset& data_;
  const FitOptions& options_;
  PlanCache plans_{{}};
  DeviceCalls on_device_;
  ReplacedLayers replaced_layers_;
  std::map<std::uint64_t, SplitRule> rules_;  ///< For each form of the loss.
  const SplitRule* latest_rule_ = nullptr;
  std::optional<SplitRule> given_up_;  ///< Why this member's parts cannot be joined, until the team hears of it.
  std::optional<WholeBatch> whole_;    ///< Set while steps take whole batches.
  std::mutex mutex_;
  std::unordered_set<const void*> saved_;
};

/// The modes of one call. In a team, each member draws from its own split of the user's generators, which then all
/// advance alike.
class Loss::Scope {
 public:
  Scope(Loss& loss, Team* team, std::int64_t rows);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  const ModeGuard<TeamShare*> outer_share_{modes.share, nullptr};
  const ModeGuard<const SavedState*> outer_saved_{modes.saved_state, nullptr};
  const std::vector<Rng*>& generators_;
  std::vector<Rng> own_;
  std::optional<TeamShare> share_;
  std::optional<SavedState> saved_;
};

}  // namespace pullback::detail
