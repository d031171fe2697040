/// @file
/// The training loop.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <pullback/checkpoint.hpp>
#include <pullback/dataset.hpp>
#include <pullback/detail/objective.hpp>
#include <pullback/history.hpp>
#include <pullback/jit.hpp>
#include <pullback/metric.hpp>
#include <pullback/optim.hpp>
#include <pullback/schedules.hpp>
#include <pullback/team.hpp>
#include <span>
#include <utility>

namespace pullback {

/// One update.
struct Step {
  std::int64_t number = 0;  ///< From 1, counted across epochs.
  std::int64_t epoch = 0;   ///< From 1.
  double loss = 0;          ///< The batch's, from before the update.
};

/// A function that is told of an event. It returns nothing, or false to stop training.
template <class Event>
class Callback {
 public:
  Callback() = default;
  template <std::invocable<const Event&> Function>
  Callback(Function function)
      : function_([function = std::move(function)](const Event& event) mutable {
          if constexpr (std::is_void_v<decltype(function(event))>) {
            function(event);
            return true;
          } else {
            return static_cast<bool>(function(event));
          }
        }) {}

  explicit operator bool() const { return static_cast<bool>(function_); }

  /// Whether to go on.
  bool operator()(const Event& event) const { return !function_ || function_(event); }

 private:
  std::function<bool(const Event&)> function_;
};

/// Where and when `fit` saves.
struct CheckpointOptions {
  /// If this file exists, training goes on from it, or throws if it is another run's. It is saved after each epoch, and
  /// when a callback stops training. To know the run again, the start and each save also call the loss on the first
  /// rows.
  std::string path{};
  std::int64_t every_steps = 0;  ///< If positive, it is also saved after every so many steps.
};

/// Options of `fit`.
struct FitOptions {
  Batching batching = Batching::mini_batch(32);
  std::int64_t epochs = 10;
  bool shuffle = true;  ///< A new order for each epoch that the optimizer goes through, fixed by `seed`.
  std::uint64_t seed = 0;
  /// If either is set, stop once `patience` epochs in a row, or 5, fail to beat the best loss by `tolerance`.
  /// The loss is the validation loss, if there is one.
  double tolerance = 0;
  std::optional<std::int64_t> patience{};
  Dataset validation{};           ///< Its loss is measured after each epoch.
  optim::Schedule schedule{};     ///< Scales the optimizer's rate, which is put back when `fit` returns.
  bool schedule_by_step = false;  ///< Count the schedule's time in steps, not epochs.
  std::optional<optim::PlateauOptions> plateau{};  ///< Cuts the rate when the epochs' loss stops improving, likewise.
  std::optional<double> clip_norm{};               ///< Clips each step's gradients to this joint norm.
  Callback<Step> on_step{};
  Callback<Epoch> on_epoch{};  ///< Not called for an epoch that `on_step` stops.
  bool progress = true;        ///< On standard error: a bar on a terminal, else a few plain lines.
  bool compile = true;         ///< Fuses large ops as `compile` does, and replays small ones. The bits are the same.

  CheckpointOptions checkpoint{};
  bool keep_best = false;  ///< End with the weights of the epoch that had the lowest validation loss.
  /// Each step's batch is shared among its members. They start from rank 0's state, and only rank 0 prints and saves.
  /// Every member must have the same dataset. An error on any of them ends them all.
  Team* team = nullptr;
  /// Your module, so that a checkpoint, `keep_best` and a team include its buffers and dropout. If the loss uses any
  /// that it lacks, `fit` throws.
  const nn::Module* model = nullptr;
  std::vector<Rng*> generators{};  ///< Likewise any of your own that the loss draws from.
  /// Each step is on this many batches as if they were one, but they go through the loss one at a time.
  std::int64_t accumulate = 1;
  /// The steps and the validation run there. The loss must not read the elements of a tensor.
  Device device{};

  std::vector<Metric> metrics{};  ///< Each takes one more pass over both sets after each epoch.
  /// If it is set, the metrics of the training set are measured on only so many of its rows, the same in each epoch.
  std::optional<std::int64_t> metric_rows{};
  /// In place of the loss, a metric decides `patience`, `plateau` and `keep_best`: on the validation set, if there is
  /// one.
  std::optional<Monitor> monitor{};
  std::string tensorboard{};  ///< A folder in which TensorBoard's events are written as training goes on.
};

namespace detail {

History fit(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options);

}  // namespace detail

/// Trains the optimizer's parameters.
///
/// `loss_of` takes one batch of each of the dataset's tensors, and returns the batch's mean loss. For
/// `Dataset::indices` it may instead take one sample's number, and is then called in parallel as by `sum_gradients`.
/// Where `accumulate`, validation or a team splits a batch, the result is that of one call on all rows. A formula of
/// sums and means over the rows is joined from the parts. Any other loss is given all the rows, or refused if it cannot
/// take them. To tell which, the function is also called on a few rows.
/// If the function comes from `jit`, whole steps are replayed, for a built-in optimizer with dense updates in one
/// process. If a loss, gradient or parameter stops being finite, `fit` throws. A step that throws changes nothing.
template <class LossFunction>
History fit(LossFunction&& loss_of, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options = {}) {
  return detail::fit(detail::objective_of(loss_of, std::make_index_sequence<1>{}), data, optimizer, options);
}

}  // namespace pullback
