#include "pullback/fit.hpp"

#include <filesystem>

#include "compile/plan_cache.hpp"
#include "core/settings.hpp"
#include "pullback/creation.hpp"
#include "pullback/random.hpp"
#include "train/guarded_step.hpp"
#include "train/position.hpp"
#include "train/progress.hpp"
#include "train/sharding.hpp"
#include "train/verdicts.hpp"

namespace pullback::detail {
namespace {

class Training {
 public:
  Training(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options)
      : objective_(objective),
        data_(data),
        optimizer_(optimizer),
        options_(options),
        state_{options.model, &optimizer, options.generators},
        order_{data.size(), std::min(options.batching.size(), data.size()), options.shuffle, options.seed},
        position_(starting_position()),
        verdicts_(options, position_.starting_lr),
        progress_(options.progress && leads() ? stderr : nullptr, options.epochs,
                  Batches(data, options.batching).count()) {
    for (const Epoch& epoch : position_.epochs) verdicts_.add(epoch);
    if (position_.steps > 0 && options.progress && leads()) {
      std::fputs(sentence("going on from step ", position_.steps, " of ", options.checkpoint.path, "\n").c_str(),
                 stderr);
    }
  }
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  ~Training() {
    if (sets_rate()) optimizer_.set_lr(position_.starting_lr);
  }

  History run() {
    try {
      const Stop stop = run_epochs();
      take_best();
      return {std::move(position_.epochs), stop, verdicts_.best_epoch};
    } catch (...) {
      take_best();
      throw;
    }
  }

 private:
  void take_best() const {
    if (options_.keep_best && !position_.best.empty()) load_weights(state_, position_.best);
  }

  Stop run_epochs() {
    const double earlier_seconds = position_.epochs.empty() ? 0 : position_.epochs.back().seconds;
    const bool watches_steps = is_true_for_any(options_.team, static_cast<bool>(options_.on_step));
    Stop stop = verdicts_.has_stalled ? Stop::tolerance : Stop::epochs;
    while (std::ssize(position_.epochs) < options_.epochs && stop == Stop::epochs) {
      const bool was_stopped = !run_epoch(watches_steps);
      if (was_stopped) save();  // Before the part of an epoch is counted as one.
      const Epoch epoch = close_epoch(earlier_seconds);
      if (!was_stopped) save();
      progress_.show(epoch);
      if (is_true_for_any(options_.team, !options_.on_epoch(epoch)) || was_stopped) {
        stop = Stop::callback;
      } else if (verdicts_.has_stalled) {
        stop = Stop::tolerance;
      }
    }
    return stop;
  }

  bool leads() const { return options_.team == nullptr || options_.team->rank() == 0; }
  bool sets_rate() const { return options_.schedule || options_.plateau; }
  FileContext file() const {
    return {"fit", options_.checkpoint.path.empty() ? team_state_ : options_.checkpoint.path};
  }

  std::string checkpoint_of(const Position& position) const {
    NamedTensors entries = entries_of(state_);
    entries.merge(entries_of(position, order_));
    // As fit would leave it, so that training can go on under another schedule, or none.
    if (sets_rate()) entries["optimizer/lr"] = scalar(position.starting_lr);
    return encode_checkpoint(file(), entries);
  }

  /// From the checkpoint if there is one. A team gets rank 0's state in the same form.
  Position starting_position() const {
    Position fresh{.starting_lr = optimizer_.lr()};
    std::error_code unreadable;  // Reading the file then says why.
    const bool is_saved = !options_.checkpoint.path.empty() && leads();
    const bool resumes = is_saved && (std::filesystem::exists(options_.checkpoint.path, unreadable) || unreadable);
    // A path that cannot be written should not cost an epoch to find.
    if (is_saved && !resumes) check_writable(file());
    if (!resumes && options_.team == nullptr) return fresh;
    std::string bytes = resumes ? read_file(file()) : leads() ? checkpoint_of(fresh) : "";
    if (options_.team != nullptr) options_.team->broadcast(bytes);

    const NamedTensors entries = parse_checkpoint(file(), std::move(bytes));
    Position position = position_in(file(), entries, order_);
    if (!position.best.empty()) check_same_entries(weights_of(state_), position.best, "fit: " + file().path);
    if (options_.keep_best && position.best.empty() && !position.epochs.empty())
      file().refuse("it was saved without .keep_best, so the best weights so far are not in it");
    if (state_.generators.empty() && entries.contains("random/0"))
      file().refuse("it holds generators, but .generators is empty");
    if (state_.model == nullptr && !under(entries, "model/").empty())
      file().refuse("it holds a module, but .model is not given");
    load_entries(file(), state_, entries);
    return position;
  }

  void save() const {
    if (!options_.checkpoint.path.empty() && leads()) write_file(file(), checkpoint_of(position_));
  }

  /// An epoch's order depends on the seed and its number alone. One batch of everything needs none.
  Tensor order_for(std::int64_t epoch) const {
    if (!options_.shuffle || options_.batching.size() >= data_.size()) return {};
    Rng rng = Rng(options_.seed).split(static_cast<std::uint64_t>(epoch));
    return randperm(data_.size(), rng);
  }

  /// False if a callback stopped it.
  bool run_epoch(bool watches_steps) {
    const std::int64_t epoch = std::ssize(position_.epochs) + 1;
    const Batches batches(data_, options_.batching, order_for(epoch));
    while (position_.batches < batches.count()) {
      if (sets_rate())
        optimizer_.set_lr(
            verdicts_.lr *
            (options_.schedule ? options_.schedule(options_.schedule_by_step ? position_.steps : epoch - 1) : 1));
      Step step{++position_.steps, epoch};
      step.loss =
          guarded_step(objective_, batches.at(position_.batches, options_.team), optimizer_, step, options_, plans_);
      const std::int64_t rows = batches.rows_in(position_.batches++);
      position_.total += step.loss * static_cast<double>(rows);
      position_.rows += rows;
      progress_.show(step);
      if (watches_steps && is_true_for_any(options_.team, !options_.on_step(step))) return false;
      if (options_.checkpoint.every_steps > 0 && step.number % options_.checkpoint.every_steps == 0) save();
    }
    return true;
  }

  Epoch close_epoch(double earlier_seconds) {
    Epoch epoch{.number = std::ssize(position_.epochs) + 1,
                .loss = position_.total / static_cast<double>(position_.rows),
                .lr = optimizer_.lr()};
    if (!options_.validation.tensors().empty())
      epoch.validation_loss = mean_loss(objective_, options_.validation, options_.batching, options_.team);
    epoch.seconds = earlier_seconds + progress_.seconds();
    position_.epochs.push_back(epoch);
    position_.total = 0;
    position_.batches = position_.rows = 0;
    verdicts_.add(epoch);
    if ((options_.keep_best || !position_.best.empty()) && verdicts_.best_epoch == epoch.number)
      position_.best = weights_of(state_);
    return epoch;
  }

  const std::string team_state_ = "rank 0's state";
  const Objective& objective_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  TrainingState state_;
  BatchOrder order_;
  Position position_;
  Verdicts verdicts_;
  Progress progress_;
  PlanCache plans_{{}};
};

std::vector<const void*> state_addresses(const nn::Module* model) {
  std::vector<const void*> addresses;
  if (model == nullptr) return addresses;
  for (const auto& entry : model->named_buffers()) addresses.push_back(entry.second.address());
  for (const auto& entry : model->named_generators()) addresses.push_back(&entry.second.source());
  return addresses;
}

History checked_fit(const Objective& objective, const Dataset& data, optim::Optimizer& optimizer,
                    const FitOptions& options) {
  check_fits(objective, data, "the dataset");
  if (!options.validation.tensors().empty()) check_fits(objective, options.validation, "the validation set");
  check_not_negative("fit", "epochs", static_cast<double>(options.epochs));
  check_not_negative("fit", "tolerance", options.tolerance);
  check_positive("fit", "patience", options.patience);
  if (options.keep_best && options.validation.tensors().empty()) fail("fit", ".keep_best needs a validation set");
  if (options.checkpoint.every_steps != 0 && options.checkpoint.path.empty())
    fail("fit", "the checkpoint needs a path");

  const std::vector<const void*> known = state_addresses(options.model);
  const ModeScope scope(modes);
  if (!options.checkpoint.path.empty() || options.keep_best || options.team != nullptr) modes.known_state = &known;
  if (options.team != nullptr) modes.rank = static_cast<std::uint64_t>(options.team->rank());
  return Training(objective, data, optimizer, options).run();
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
