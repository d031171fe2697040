// Calls a user's loss function, and watches what it changes.
#pragma once

#include <mutex>
#include <pullback/fit.hpp>
#include <unordered_set>

#include "compile/plan_cache.hpp"
#include "core/cell.hpp"
#include "train/batches.hpp"
#include "train/device_calls.hpp"

namespace pullback::detail {

/// Throws unless it is one number.
Tensor checked_loss(Tensor loss);

class Loss {
 public:
  Loss(const Objective& objective, const FitOptions& options)
      : uses_device(options.device), objective_(objective), options_(options), on_device_(options.device) {}

  /// Throws unless the function can take the batches of `data`, which the message calls `role`.
  void check_fits(const Dataset& data, std::string_view role) const;

  /// This process's term of the whole batch's mean loss, and its gradients.
  Evaluation evaluate(const Batch& batch);
  /// Likewise in one call of the function, unless `takes_over` returns true for the loss, which comes before the
  /// backward pass.
  std::optional<Evaluation> evaluate(const Batch& batch, const std::function<bool(const Tensor&)>& takes_over);

  bool is_jitted() const { return static_cast<bool>(objective_.replay_with); }
  /// Describes the arguments that are bound to a jitted function.
  void describe_bound(JitArguments& described) const {
    if (objective_.describe_bound) objective_.describe_bound(described);
  }
  Tensor replay_with(JitArguments& of_rest, const std::function<Tensor(const Tensor&)>& rest, const Batch& batch);

  /// Over all of `data`, as after `eval()`, with batches weighted by size.
  double mean_over(const Dataset& data);

  /// On the first `rows` of `data`, in this process alone, and with every change undone. NaN if the function refuses.
  /// The parameters that it reads are added to `read`, if that is given.
  double probe(const Dataset& data, std::int64_t rows, Parameters* read = nullptr);

  /// Null for a team of one.
  Team* team() const { return options_.team != nullptr && options_.team->size() > 1 ? options_.team : nullptr; }

  /// Those in the options, and those that are bound to a jitted function.
  std::vector<Rng*> generators() const;

  bool uses_device;  ///< For `evaluate` and `mean_over`.

 private:
  class Scope;

  Evaluation evaluate_here(const Batch& batch);
  /// None if a check failed.
  std::optional<Evaluation> evaluate_on_device(const Batch& batch);
  std::optional<double> total_on_device(const Batch& batch);

  void check_count(std::size_t tensors, std::string_view role) const;
  std::span<const Tensor> arguments_from(const Batch& batch) const;
  /// The sum of the rows' losses.
  double total_of(const Batch& batch) const;
  void check_saved(const void* address, SavedState::Kind kind);

  const Objective& objective_;
  const FitOptions& options_;
  PlanCache plans_{{}};
  DeviceCalls on_device_;
  std::mutex mutex_;
  std::unordered_set<const void*> saved_;
};

}  // namespace pullback::detail
