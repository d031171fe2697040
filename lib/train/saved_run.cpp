// To a plain checkpoint, `fit` adds its position and history, the best weights, and the setup as it was at the start
// and is now. The entries under "run/" show whether a later process is the same run: fingerprints of the data, the rows
// in one call, and the loss on the first rows. That loss is left out once the function has been seen to change, since a
// new process could not be expected to give it.
//
// A team starts from rank 0's state, which is sent to the others as the bytes of a checkpoint.
#include "train/saved_run.hpp"

#include <cmath>
#include <filesystem>

#include "base/files.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"
#include "text/escape.hpp"
#include "train/loss_fingerprint.hpp"
#include "train/metrics.hpp"

namespace pullback::detail {

namespace {

constexpr const char* start_again =
    ". Delete it to start again. To start from its weights, use load_checkpoint and another path";

std::int64_t rows_in_first_call(const Loss& loss, const Dataset& data, const FitOptions& options) {
  Batch first;
  Batches(data, options.batching).place(first, 0, loss.team());
  return kernels::divide_up(first.rows, options.accumulate);
}

std::unordered_set<const Part*> saved_cells(const TrainingState& state) {
  std::unordered_set<const Part*> cells;
  for (const auto& entry : named_cells(state)) cells.insert(entry.second.get());
  return cells;
}

[[noreturn]] void refuse_unsaved(const Node& value) {
  fail("fit", "training changes ", value,
       ", which neither .model nor the optimizer has, so a resumed run would start it afresh. Add it, or the layer or "
       "nn::Averaged that holds it, to the module that you pass as .model");
}

}  // namespace

SavedRun::SavedRun(Loss& loss, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options)
    : loss_(loss),
      data_(data),
      optimizer_(optimizer),
      options_(options),
      state_{options.model, &optimizer, options.generators},
      order_{data.size(), std::min(options.batching.size(), data.size()), options.shuffle, options.seed,
             options.batching.drops_last()},
      probe_rows_(std::min(order_.batch_size, std::max<std::int64_t>(2, rows_in_first_call(loss, data, options)))),
      saved_lr_(optimizer.lr()) {}

bool SavedRun::is_kept_here() const {
  return !options_.checkpoint.path.empty() && (options_.team == nullptr || options_.team->rank() == 0);
}

Position SavedRun::begin() {
  const double lr = optimizer_.lr();
  Position position{.earlier_epochs = OptimizerAccess::state(optimizer_).epochs.read(),
                    .starting_lr = lr,
                    .lr = lr,
                    .applied_lr = lr};
  if (is_kept_here() || loss_.team() != nullptr) start_ = Setup(state_);
  if (is_kept_here()) {
    fingerprints_ = tensor({fingerprint_of(data_), fingerprint_of(options_.validation)});
    std::error_code unreadable;  // Reading the file then says why.
    const bool resumes = std::filesystem::exists(os::native_path(options_.checkpoint.path), unreadable) || unreadable;
    if (resumes) {
      position = load(CheckpointFile(std::make_shared<const ByteSource>(file()), state_), true);
    } else {
      check_writable(file());  // A path that cannot be written should not cost an epoch to find.
      const LossFingerprint fingerprint = fingerprint_of(loss_, probe_rows_, state_);
      check_no_layer_is_left_out(fingerprint.outside);
      note_unsaved(fingerprint.outside);
      loss_digest_ = fingerprint.digest;
    }
  }
  if (Team* const team = loss_.team(); team != nullptr) position = load_from_rank_0(*team, position);
  saved_lr_ = optimizer_.lr();
  return position;
}

Position SavedRun::load_from_rank_0(Team& team, const Position& own) {
  std::string bytes;
  if (team.rank() == 0) {
    const FileContents contents = checkpoint_contents(file(), entries(own));
    bytes.reserve(contents.size);
    contents.write_to([&](std::string_view piece) { bytes += piece; });
  }
  team.broadcast(bytes);
  if (team.rank() == 0) return own;
  return load(CheckpointFile(std::make_shared<const ByteSource>(file(), bytes), state_), false);
}

NamedTensors SavedRun::entries(const Position& position) const {
  NamedTensors all = entries_of(state_);
  all.merge(entries_of(position, order_));
  all.merge(metric_entries(position.epochs, options_.monitor));
  // As fit would leave it, for load_checkpoint.
  if (options_.schedule || options_.plateau) all["optimizer/lr"] = scalar(position.starting_lr);
  add_under(all, "start/", start_.entries(state_));
  add_under(all, "setup/", Setup(state_).entries(state_));
  for (const auto& [name, cell] : named_cells(state_)) {
    if (position.best.contains(cell)) all["best/" + name] = position.best.at(cell);
  }
  return all;
}

void SavedRun::save(const Position& position) {
  if (!is_kept_here()) return;
  check_unsaved_are_unchanged();
  NamedTensors all = entries(position);
  all["run/data"] = fingerprints_;
  all["run/batch"] = full({}, loss_.batch_size(), i64);
  if (loss_digest_ && *loss_digest_ != fingerprint_of(loss_, probe_rows_, state_).digest) loss_digest_.reset();
  if (loss_digest_) all["run/loss"] = tensor({static_cast<double>(probe_rows_), loss_.probe(probe_rows_)});
  if (loss_digest_ && data_.is_on_demand()) all["run/rows"] = fingerprint_of_first_rows();
  write_file(file(), checkpoint_contents(file(), all));
  saved_lr_ = optimizer_.lr();
}

bool SavedRun::call_checked(const std::function<bool()>& callback) const {
  if (!is_kept_here()) return callback();
  const std::uint64_t first_new_serial = new_serial();
  Transaction changes;
  changes.commit();  // It only lists them.
  const bool result = callback();
  if (changes.log().cells().empty()) return result;
  const std::unordered_set<const Part*> saved = saved_cells(state_);
  for (const auto& [cell, before] : changes.log().cells()) {
    if (cell->serial >= first_new_serial || saved.contains(cell.get())) continue;
    // To freeze or unfreeze a parameter keeps its elements.
    const bool is_same = before.dtype() == cell->value.dtype() && before.shape() == cell->value.shape() &&
                         fingerprint_of(before) == fingerprint_of(cell->value);
    if (!is_same) refuse_unsaved(node_of(cell->value));
  }
  return result;
}

void SavedRun::note_unsaved(const Parameters& outside) {
  for (const Parameter& parameter : outside) unsaved_.emplace_back(parameter, fingerprint_of(parameter.value()));
}

void SavedRun::check_unsaved_are_unchanged() const {
  const std::unordered_set<const Part*> saved = saved_cells(state_);
  for (const auto& [parameter, fingerprint] : unsaved_) {
    if (!saved.contains(&cell_of(parameter)) && fingerprint_of(parameter.value()) != fingerprint)
      refuse_unsaved(node_of(Access::value(parameter)));
  }
}

Position SavedRun::load(const CheckpointFile& checkpoint, bool is_own) {
  const NamedTensors& entries = checkpoint.entries();
  Position position = position_in(file(), entries, order_);
  load_metrics(file(), entries, options_.monitor, position.epochs);
  const NamedTensors best = under(entries, "best/");
  if (options_.keep_best && best.empty() && !position.epochs.empty())
    file().refuse("it was saved without .keep_best, so the best weights so far are not in it");
  if (state_.generators.empty() && entries.contains("random/0"))
    file().refuse("it holds generators, but .generators is empty");
  if (state_.model == nullptr && !under(entries, "model/").empty())
    file().refuse("it holds a module, but .model is not given");
  if (is_own) {
    check_same_batches(entries);
    check_same_data(entries);
  }

  const Setup given(state_);
  const double given_lr = optimizer_.lr();
  std::vector<std::pair<double, double>> given_reference_rates;
  const Slots& slots = OptimizerAccess::state(optimizer_).slots.change();
  for (const std::shared_ptr<SlotState>& slot : slots)
    given_reference_rates.emplace_back(slot->reference_lr, slot->earlier_peak_lr);
  const std::size_t given_count = given_reference_rates.size();
  const bool checks_loss = is_own && has_loss_to_check(entries) && has_same_first_rows(entries);
  Setup setup;
  try {
    add_late_parameters(entries);
    for (const auto& [name, cell] : named_cells(state_)) {
      if (!best.contains(name)) continue;
      const Tensor value = widened_for(value_in(cell), checkpoint.read(best.at(name)));
      check_same_entries({{name, value_in(cell)}}, {{name, value}}, "fit: " + file().path);
      position.best[cell] = value;
    }
    setup = Setup(state_, under(entries, "setup/"));
    start_ = Setup(state_, under(entries, "start/"));
    const std::function<void()> check_loss = [&] {
      setup.apply_to_model(state_);
      check_same_loss(entries, position);
    };
    load_entries(file(), state_, checkpoint, checks_loss ? check_loss : nullptr);
  } catch (...) {
    OptimizerAccess::truncate(optimizer_, given_count);
    given.apply_to_model(state_);
    throw;
  }
  if (is_own) setup.take_changes(given, start_);
  if (is_own && given_lr != position.starting_lr && given_lr != position.applied_lr) {
    // The groups that the program has set up go by its new rate, as they would in a new run.
    for (std::size_t i = 0; i < given_count; ++i)
      std::tie(slots[i]->reference_lr, slots[i]->earlier_peak_lr) = given_reference_rates[i];
    position.starting_lr = position.lr = position.applied_lr = given_lr;
  }
  setup.apply_to_model(state_);

  optimizer_.set_lr(position.applied_lr);
  setup.apply_to_optimizer(optimizer_, position.starting_lr);
  if (checks_loss) loss_digest_ = fingerprint_of(loss_, probe_rows_, state_).digest;
  return position;
}

// The number of rows in a step is part of the batches' order. This is the number in one call, which layers can see.
void SavedRun::check_same_batches(const NamedTensors& entries) const {
  if (!entries.contains("run/batch")) return;
  const Tensor own = full({}, loss_.batch_size(), i64);
  check_same_entries({{"run/batch", own}}, {{"run/batch", entries.at("run/batch")}}, "fit: " + file().path);
  const std::int64_t saved = entries.at("run/batch").to_vector<std::int64_t>()[0];
  if (saved == loss_.batch_size()) return;
  file().refuse("it was saved with batches of ", saved, " in each step of ", order_.batch_size,
                " rows, but this run has batches of ", loss_.batch_size(),
                ". Set .batching and .accumulate as before. To start from its weights, use load_checkpoint and another "
                "path");
}

// Version 2, which has no run/batch, saved the loss whatever the callbacks had done to it.
bool SavedRun::has_loss_to_check(const NamedTensors& entries) const {
  const bool has_callbacks = options_.on_step || options_.on_epoch;
  return entries.contains("run/loss") && (entries.contains("run/batch") || !has_callbacks);
}

void SavedRun::check_same_data(const NamedTensors& entries) const {
  if (!entries.contains("run/data")) return;
  const Tensor& saved = entries.at("run/data");
  check_same_entries({{"run/data", fingerprints_}}, {{"run/data", saved}}, "fit: " + file().path);
  if (saved.at({0}) != fingerprints_.at({0})) file().refuse("it was saved with other training data", start_again);
  if (saved.at({1}) != fingerprints_.at({1})) file().refuse("it was saved with another validation set", start_again);
}

Tensor SavedRun::fingerprint_of_first_rows() const {
  return full({}, fingerprint_of(Dataset(data_.rows(arange(probe_rows_)))), i64);
}

// Data that are made on demand may be augmented from a seed that each process picks anew.
bool SavedRun::has_same_first_rows(const NamedTensors& entries) const {
  if (!data_.is_on_demand() || !entries.contains("run/rows")) return true;
  const Tensor own = fingerprint_of_first_rows();
  check_same_entries({{"run/rows", own}}, {{"run/rows", entries.at("run/rows")}}, "fit: " + file().path);
  return own.item() == entries.at("run/rows").item();
}

void SavedRun::check_same_loss(const NamedTensors& entries, const Position& position) {
  const std::vector<double> saved = entries.at("run/loss").to_vector<double>();
  if (saved.size() != 2 || !(saved[0] >= 1 && saved[0] <= static_cast<double>(order_.samples)))
    file().refuse("its run/loss is damaged");
  const auto rows = static_cast<std::int64_t>(saved[0]);
  const double then = saved[1];
  const double now = loss_.probe(rows);
  // Another processor may round differently. A loss near 0 is what is left of larger terms, and has their rounding.
  const double first = position.epochs.empty() ? 0 : std::abs(position.epochs[0].loss);
  const bool is_wide = std::ranges::count(optimizer_.parameters(), f32, &Parameter::dtype) == 0 &&
                       std::ranges::count(data_.tensors(), f32, &Tensor::dtype) == 0 && !data_.is_on_demand();
  const double allowed = (is_wide ? 1e-10 : 2e-5) * std::max(std::abs(then), std::sqrt(std::abs(then) * first));
  const auto is_same_as_now = [now](double other) { return other == now || (std::isnan(other) && std::isnan(now)); };
  const bool is_within_rounding = std::isfinite(then) && std::abs(now - then) <= allowed;
  if (is_same_as_now(then) || is_within_rounding) return;
  // A loss that draws from a generator of its own may have repeated by chance while it was saved.
  constexpr int most_repeats = 64;
  for (int repeat = 0; repeat < most_repeats; ++repeat) {
    if (!is_same_as_now(loss_.probe(rows))) return;
  }
  file().refuse("it was saved with another loss function. On the first rows and the saved weights, that gave ",
                to_text(then, 7), " and this gives ", to_text(now, 7),
                ". Put the model and the loss back as they were, or start from its weights with load_checkpoint and "
                "another path");
}

void SavedRun::check_no_layer_is_left_out(const Parameters& outside) const {
  if (state_.model == nullptr) return;
  for (const Parameter& parameter : outside) {
    if (!cell_of(parameter).is_in_module || parameter.frozen()) continue;
    fail("fit", "the loss uses a layer with ", node_of(Access::value(parameter)),
         " that neither .model nor the optimizer has, so it would not be saved. If a lambda holds it, add it as a "
         "stage or with add_module. If it is not meant to train, freeze() it");
  }
}

// Those that a callback gave to the optimizer. They are found in the model, or else among those that the loss reads.
void SavedRun::add_late_parameters(const NamedTensors& entries) {
  const NamedTensors places = under(entries, "place/");
  if (places.size() <= optimizer_.parameters().size()) return;
  std::vector<std::string> names;
  for (const auto& entry : places) names.push_back(entry.first);
  std::ranges::sort(names, {}, [&](const std::string& name) { return places.at(name).item(); });
  const NamedTensors start = under(entries, "start/"), loose = under(entries, "parameter/");
  std::erase_if(names, [&](const std::string& name) { return Setup::lists(start, name); });
  Parameters candidates = optimizer_.parameters();
  for (const Parameter& parameter : loose.empty() ? Parameters{} : fingerprint_of(loss_, probe_rows_, state_).outside) {
    const std::string own = distinct_names({parameter})[0];
    const auto may_be = [&](const std::string& name) {
      return (name == "parameter/" + own || name.starts_with("parameter/" + own + '#')) && entries.contains(name) &&
             entries.at(name).shape() == parameter.shape();
    };
    if (std::ranges::any_of(entries, may_be, &NamedTensors::value_type::first)) candidates.push_back(parameter);
  }
  const auto cells = named_cells(state_.model, candidates);
  const std::map<std::string, std::shared_ptr<Part>> cell_named(cells.begin(), cells.end());
  for (const std::string& name : names) {
    if (cell_named.contains(name) && is_parameter(node_of(value_in(cell_named.at(name))).identity()))
      optimizer_.add_group({Access::handle<Parameter>(cell_named.at(name))});
  }
}

}  // namespace pullback::detail
