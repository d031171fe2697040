#include <cmath>
#include <pullback/fit.hpp>
#include <pullback/random.hpp>

#include "compile/plan_cache.hpp"
#include "core/settings.hpp"
#include "train/guarded_step.hpp"
#include "train/progress.hpp"

namespace pullback::detail {
namespace {

bool has_stalled(const History& history, const FitOptions& options, double& best, std::int64_t& best_epoch) {
  const Epoch& epoch = history.epochs.back();
  const double loss = epoch.validation_loss.value_or(epoch.loss);
  if (loss < best - options.tolerance) {
    best = loss;
    best_epoch = epoch.number;
  }
  return options.tolerance > 0 && epoch.number - best_epoch >= options.patience;
}

class Training {
 public:
  Training(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options)
      : objective_(objective),
        data_(data),
        optimizer_(optimizer),
        options_(options),
        starting_lr_(optimizer.lr()),
        progress_(options.progress ? stderr : nullptr, options.epochs, Batches(data, options.batching).count()) {}
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  ~Training() {
    if (options_.schedule) optimizer_.set_lr(starting_lr_);
  }

  History run() {
    double best = HUGE_VAL;
    std::int64_t best_epoch = 0;
    for (step_.epoch = 1; step_.epoch <= options_.epochs && history_.stop == Stop::epochs; ++step_.epoch) {
      Epoch& epoch =
          history_.epochs.emplace_back(Epoch{.number = step_.epoch, .loss = run_epoch(), .lr = optimizer_.lr()});
      if (!options_.validation.tensors().empty())
        epoch.validation_loss = mean_loss(objective_, options_.validation, options_.batching);
      epoch.seconds = progress_.seconds();
      progress_.show(epoch);
      if (!options_.on_epoch(epoch)) history_.stop = Stop::callback;
      if (history_.stop == Stop::epochs && has_stalled(history_, options_, best, best_epoch))
        history_.stop = Stop::tolerance;
    }
    return std::move(history_);
  }

 private:
  /// An epoch's order depends on the seed and its number alone. One batch of everything needs none.
  Tensor order() const {
    if (!options_.shuffle || options_.batching.size() >= data_.size()) return {};
    Rng rng = Rng(options_.seed).split(static_cast<std::uint64_t>(step_.epoch));
    return randperm(data_.size(), rng);
  }

  double run_epoch() {
    const Batches batches(data_, options_.batching, order());
    double total = 0;
    std::int64_t rows = 0;
    for (std::int64_t i = 0; i < batches.count() && history_.stop == Stop::epochs; ++i) {
      if (options_.schedule)
        optimizer_.set_lr(starting_lr_ * options_.schedule(options_.schedule_by_step ? step_.number : step_.epoch - 1));
      ++step_.number;
      step_.loss = guarded_step(objective_, batches[i], optimizer_, step_, options_.compile ? &plans_ : nullptr);
      total += step_.loss * static_cast<double>(batches.rows_in(i));
      rows += batches.rows_in(i);
      progress_.show(step_);
      if (!options_.on_step(step_)) history_.stop = Stop::callback;
    }
    return total / static_cast<double>(rows);
  }

  const Objective& objective_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  double starting_lr_;
  Progress progress_;
  PlanCache plans_{{}};
  History history_;
  Step step_;
};

}  // namespace

History fit(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options) {
  check_fits(objective, data, "the dataset");
  if (!options.validation.tensors().empty()) check_fits(objective, options.validation, "the validation set");
  check_not_negative("fit", "epochs", static_cast<double>(options.epochs));
  check_not_negative("fit", "tolerance", options.tolerance);
  check_positive("fit", "patience", options.patience);
  return Training(objective, data, optimizer, options).run();
}

}  // namespace pullback::detail
