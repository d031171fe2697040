// The loop of `fit`: epochs of steps, with the rate's schedule, validation, callbacks and checkpoints between them.
//
// How far the run has come is in a `Position`, which a `SavedRun` writes and reads, so a resumed run enters the same
// loop part of the way through. The steps themselves are taken by `GuardedSteps`, or several at a time by
// `DeviceSteps`.
#include "pullback/fit.hpp"

#include <cmath>

#include "core/leaf.hpp"
#include "core/option_checks.hpp"
#include "io/event_file.hpp"
#include "optim/access.hpp"
#include "pullback/random.hpp"
#include "train/device_steps.hpp"
#include "train/guarded_step.hpp"
#include "train/loss_trend.hpp"
#include "train/metrics.hpp"
#include "train/progress.hpp"
#include "train/saved_run.hpp"
#include "train/sharding.hpp"

namespace pullback::detail {

namespace {

class Training {
 public:
  Training(Loss& loss, Metrics& metrics, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options)
      : loss_(loss),
        metrics_(metrics),
        data_(data),
        optimizer_(optimizer),
        options_(options),
        saved_(loss, data, optimizer, options),
        position_(saved_.begin()),
        steps_(loss, optimizer, options,
               std::min<std::int64_t>(options.epochs, 1 << 20) * Batches(data, options.batching).count()),
        trend_(options),
        progress_(shows_progress() ? stderr : nullptr, options.epochs, Batches(data, options.batching).count()) {
    if (DeviceSteps::is_possible(loss, optimizer, options)) on_device_.emplace(loss, data, optimizer, options, steps_);
    if (!options.tensorboard.empty() && is_first_member())
      events_.emplace("fit", options.tensorboard, position_.steps + 1);
    double replayed_lr = position_.starting_lr;
    for (const Epoch& epoch : position_.epochs) replayed_lr = trend_.add(epoch, replayed_lr);
    if (std::isnan(position_.lr)) position_.lr = sets_rate() ? replayed_lr : position_.applied_lr;
    if (position_.steps > 0 && shows_progress())
      std::fputs(sentence("going on from step ", position_.steps, " of ", options.checkpoint.path, "\n").c_str(),
                 stderr);
  }

  History run() {
    Stop stop = Stop::epochs;
    try {
      stop = run_epochs();
    } catch (...) {
      // Or a second call would take the rate that a callback has set since for the user's choice.
      if (!options_.checkpoint.path.empty()) optimizer_.set_lr(saved_.saved_lr());
      finish();
      throw;
    }
    finish();
    return {std::move(position_.epochs), stop, trend_.best_epoch};
  }

 private:
  void finish() const {
    if (sets_rate()) optimizer_.set_lr(position_.starting_lr);
    if (!options_.keep_best) return;
    for (const auto& [cell, value] : position_.best) give_value(cell, value);
  }

  Stop run_epochs() {
    const double earlier_seconds = position_.epochs.empty() ? 0 : position_.epochs.back().seconds;
    const bool watches_steps = is_true_for_any(options_.team, static_cast<bool>(options_.on_step));
    while (!trend_.has_stalled && std::ssize(position_.epochs) < options_.epochs) {
      const bool was_stopped = !run_epoch(watches_steps);
      if (was_stopped) saved_.save(position_);  // Before the part of an epoch is counted as one.
      const Epoch epoch = close_epoch(earlier_seconds);
      progress_.show(epoch);
      if (was_stopped) return Stop::callback;
      if (events_) write_events(epoch);
      const bool goes_on = tell(options_.on_epoch, epoch);
      saved_.save(position_);
      if (!goes_on) return Stop::callback;
    }
    return trend_.has_stalled ? Stop::tolerance : Stop::epochs;
  }

  void write_events(const Epoch& epoch) {
    const auto add = [&](const std::string& tag, double value) { events_->add(tag, position_.steps, value); };
    add("loss/training", epoch.loss);
    if (epoch.validation_loss) add("loss/validation", *epoch.validation_loss);
    for (const auto& [name, value] : epoch.metrics) add(name + "/training", value);
    for (const auto& [name, value] : epoch.validation_metrics) add(name + "/validation", value);
    add("lr", epoch.lr);
    events_->flush();
  }

  bool is_first_member() const { return options_.team == nullptr || options_.team->rank() == 0; }
  bool shows_progress() const { return options_.progress && is_first_member(); }
  bool sets_rate() const { return options_.schedule || options_.plateau; }

  /// Calls a callback, and takes in what it changed. False if it, or any member's, stops training.
  template <class Event>
  bool tell(const Callback<Event>& callback, const Event& event) {
    const std::size_t count = optimizer_.parameters().size();
    const bool goes_on = !callback || saved_.call_checked([&] { return callback(event); });
    if (callback) ++callbacks_run;
    if (const double lr = optimizer_.lr(); lr != position_.applied_lr) {
      const bool is_scaled = position_.applied_lr != position_.lr && position_.applied_lr != 0;
      position_.lr = is_scaled ? position_.lr * (lr / position_.applied_lr) : lr;
      position_.applied_lr = lr;
    }
    // Until now it was not trained, so this is its value in the best epoch too.
    for (std::size_t i = count; !position_.best.empty() && i < optimizer_.parameters().size(); ++i) {
      const Parameter& added = optimizer_.parameters()[i];
      position_.best.emplace(Access::member(added).part(), added.value().detach());
    }
    return !is_true_for_any(options_.team, !goes_on);
  }

  /// An epoch's order depends on the seed and its number alone. One batch of everything needs none.
  Tensor order_for(std::int64_t epoch) const {
    if (!options_.shuffle || options_.batching.size() >= data_.size()) return {};
    Rng rng = Rng(options_.seed).split(static_cast<std::uint64_t>(epoch));
    return randperm(data_.size(), rng);
  }

  void set_rate_for(const Step& step) {
    const std::int64_t time = options_.schedule_by_step ? step.number : step.epoch;
    const double factor = options_.schedule ? options_.schedule(time - 1) : 1;
    const double lr = position_.lr * factor;
    if (lr == position_.applied_lr) return;
    position_.applied_lr = lr;
    optimizer_.set_lr(lr);
  }

  void count_in(const Step& step, std::int64_t rows) {
    OptimizerAccess::state(optimizer_).epochs.change() = position_.earlier_epochs + step.epoch;
    ++position_.steps;
    ++position_.batches;
    position_.total += step.loss * static_cast<double>(rows);
    position_.rows += rows;
    progress_.show(step);
    if (events_) events_->add("loss/step", step.number, step.loss);
  }

  /// Returns the step with its loss.
  Step take_step(const Batches& batches, Batch& batch, Step step) {
    set_rate_for(step);
    batches.fill(batch, position_.batches, loss_.team());
    step.loss = steps_.take(batch, step);
    count_in(step, batch.all_rows);
    return step;
  }

  /// Takes all the steps up to the next callback or save, and returns the last.
  Step take_on_device(const Batches& batches, const Step& first) {
    std::int64_t count = options_.on_step ? 1 : batches.count() - position_.batches;
    if (const std::int64_t every = options_.checkpoint.every_steps; every > 0)
      count = std::min(count, every - position_.steps % every);
    Step last;
    const auto count_in_as_last = [&](const Step& step, std::int64_t rows) {
      last = step;
      count_in(step, rows);
    };
    on_device_->take({.batches = batches,
                      .first_batch = position_.batches,
                      .count = count,
                      .first = first,
                      .prepare = [this](const Step& step) { set_rate_for(step); },
                      .count_in = count_in_as_last});
    return last;
  }

  /// False if a callback stopped it.
  bool run_epoch(bool watches_steps) {
    const std::int64_t epoch = std::ssize(position_.epochs) + 1;
    const Batches batches(data_, options_.batching, order_for(position_.earlier_epochs + epoch));
    Batch batch;
    while (position_.batches < batches.count()) {
      const Step next{position_.steps + 1, epoch};
      const Step step = on_device_ ? take_on_device(batches, next) : take_step(batches, batch, next);
      if (watches_steps && !tell(options_.on_step, step)) return false;
      if (options_.checkpoint.every_steps > 0 && step.number % options_.checkpoint.every_steps == 0)
        saved_.save(position_);
    }
    return true;
  }

  Epoch close_epoch(double earlier_seconds) {
    Epoch epoch{.number = std::ssize(position_.epochs) + 1,
                .loss = position_.total / static_cast<double>(position_.rows),
                .lr = optimizer_.lr()};
    if (!options_.validation.tensors().empty()) epoch.validation_loss = loss_.value_on(options_.validation);
    if (!std::isfinite(epoch.validation_loss.value_or(0))) {
      fail("fit", "the validation loss is ", *epoch.validation_loss, " after epoch ", epoch.number,
           ". The parameters are ", options_.keep_best && !position_.best.empty() ? "the best so far" : "the latest",
           ". Check the validation set for NaN, or try a lower rate");
    }
    metrics_.measure(epoch);
    epoch.seconds = earlier_seconds + progress_.seconds();
    position_.epochs.push_back(epoch);
    position_.total = 0;
    position_.batches = position_.rows = 0;
    position_.lr = trend_.add(epoch, position_.lr);
    if ((options_.keep_best || !position_.best.empty()) && trend_.best_epoch == epoch.number) {
      position_.best.clear();
      for (const auto& entry : named_cells(options_.model, optimizer_.parameters()))
        position_.best[entry.second] = value_in(entry.second).detach();
    }
    return epoch;
  }

  Loss& loss_;
  Metrics& metrics_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  SavedRun saved_;
  Position position_;
  GuardedSteps steps_;
  std::optional<DeviceSteps> on_device_;
  LossTrend trend_;
  Progress progress_;
  std::optional<EventFile> events_;
};

History checked_fit(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer,
                    const FitOptions& options) {
  ++callbacks_run;
  Loss loss(objective, data, optimizer, options);
  loss.check_fits(data, "the dataset");
  if (!options.validation.tensors().empty()) loss.check_fits(options.validation, "the validation set");
  check_not_negative("fit", "epochs", static_cast<double>(options.epochs));
  check_not_negative("fit", "tolerance", options.tolerance);
  check_positive("fit", "patience", options.patience.value_or(1));
  if (options.keep_best && options.validation.tensors().empty()) fail("fit", ".keep_best needs a validation set");
  if (options.checkpoint.every_steps != 0 && options.checkpoint.path.empty())
    fail("fit", "the checkpoint needs a path");
  if (std::ranges::count(options.generators, nullptr) > 0) fail("fit", "a generator is null");
  check_positive("fit", "accumulate", options.accumulate);
  Metrics metrics(data, optimizer, options);
  if (options.accumulate == 1) return Training(loss, metrics, data, optimizer, options).run();
  // To all but the loss, a step's batches are one large batch.
  FitOptions joined = options;
  const std::int64_t size = std::min(options.batching.size(), data.size());
  joined.batching = Batching::mini_batch(size * std::min(options.accumulate, kernels::divide_up(data.size(), size)));
  if (options.batching.drops_last())
    joined.batching = Batching::mini_batch(size * std::min(options.accumulate, data.size() / size)).drop_last();
  return Training(loss, metrics, data, optimizer, joined).run();
}

}  // namespace

History fit(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options) {
  Team* const team = options.team;
  if (team == nullptr || team->size() == 1) return checked_fit(objective, data, optimizer, options);
  // The others may be waiting for this member, and only its end releases them.
  try {
    team->meet();
    return checked_fit(objective, data, optimizer, options);
  } catch (const std::exception& error) {
    team->abort(error.what());
  } catch (...) {
    team->abort("fit: an exception of an unknown type");
  }
  return {};
}

}  // namespace pullback::detail
