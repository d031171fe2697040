/// @file
/// @ingroup topic_fit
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

/// One update, as `FitOptions::on_step` is told of it.
struct Step {
  std::int64_t number = 0;  ///< The step's number, from 1, counted across epochs.
  std::int64_t epoch = 0;   ///< The number of its epoch, from 1.
  double loss = 0;          ///< The batch's loss, from before the update.
};

/// A function that is told of an event. It returns nothing, or false to stop training.
template <class Event>
class Callback {
 public:
  Callback() = default;
  /// Wraps a function that takes a `const Event&`, and returns nothing or a `bool`.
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

  /// Whether it holds a function.
  explicit operator bool() const { return static_cast<bool>(function_); }

  /// Calls the function, if there is one, and returns whether training should go on.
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
  std::int64_t every_steps = 0;  ///< If positive, the checkpoint is also saved after every so many steps.
};

/// Options of `fit`.
struct FitOptions {
  Batching batching = Batching::mini_batch(32);  ///< How many samples go into each update.
  std::int64_t epochs = 10;                      ///< The most passes over the training set.
  bool shuffle = true;     ///< A new order for each epoch that the optimizer goes through, fixed by `seed`.
  std::uint64_t seed = 0;  ///< Fixes the order in which samples are shuffled, and the choice of `metric_rows`.
  /// If it is positive, training stops once `patience` epochs in a row, or 5, fail to beat the best loss by this much.
  /// The loss is the validation loss, if there is one.
  double tolerance = 0;
  /// If it is set, training stops once so many epochs in a row fail to beat the best loss by `tolerance`.
  std::optional<std::int64_t> patience{};
  Dataset validation{};           ///< Samples that are not trained on, whose loss is measured after each epoch.
  optim::Schedule schedule{};     ///< Scales the optimizer's rate, which is put back when `fit` returns.
  bool schedule_by_step = false;  ///< Count the schedule's time in steps, not epochs.
  /// Cuts the rate when the epochs' loss stops improving. The rate is put back when `fit` returns.
  std::optional<optim::PlateauOptions> plateau{};
  std::optional<double> clip_norm{};  ///< Clips each step's gradients to this joint norm.
  Callback<Step> on_step{};           ///< Called after each update. It may return false to stop training.
  /// Called after each epoch, except one that `on_step` stops. It may return false to stop training.
  Callback<Epoch> on_epoch{};
  bool progress = true;  ///< Reports on standard error: a bar on a terminal, else a few plain lines.
  bool compile = true;   ///< Fuses large ops as `compile` does, and replays small ones. The bits are the same.

  CheckpointOptions checkpoint{};  ///< Where and how often to save the run. By default it is not saved.
  bool keep_best = false;          ///< End with the weights of the epoch that had the lowest validation loss.
  /// The processes that share each step's batch. They start from rank 0's state, and only rank 0 prints and saves.
  /// Every member must have the same dataset. An error on any of them ends them all.
  Team* team = nullptr;
  /// Your module, so that a checkpoint, `keep_best` and a team include its buffers and dropout. If the loss uses any
  /// that it lacks, `fit` throws.
  const nn::Module* model = nullptr;
  /// Any generators of your own that the loss draws from, so that a checkpoint includes them.
  std::vector<Rng*> generators{};
  /// Each step is on this many batches as if they were one, but they go through the loss one at a time.
  std::int64_t accumulate = 1;
  /// Where the steps and the validation run. On a device, the loss must not read the elements of a tensor.
  Device device{};

  /// What to measure besides the loss. Each takes one more pass over both sets after each epoch.
  std::vector<Metric> metrics{};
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
