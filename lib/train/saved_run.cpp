#include "train/saved_run.hpp"

#include <zlib.h>

#include <cmath>
#include <filesystem>

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"
#include "text/escape.hpp"

namespace pullback::detail {

namespace {

constexpr const char* start_again =
    ". Delete it to start again. To start from its weights, use load_checkpoint and another path";

std::int64_t fingerprint_of(const Dataset& data) {
  uLong crc = 0;
  const auto add = [&](const void* bytes, std::size_t size) {
    if (size > 0) crc = crc32_z(crc, static_cast<const Bytef*>(bytes), size);
  };
  for (const Tensor& tensor : data.tensors()) {
    const Node& node = value_of(tensor, "fit");
    const std::string type = sentence(node.dtype, node.shape);
    add(type.data(), type.size());
    add(RowMajor(node).elements<void>(), static_cast<std::size_t>(node.size * width_of(node.dtype)));
  }
  return static_cast<std::int64_t>(crc);
}

std::int64_t rows_in_first_call(const Loss& loss, const Dataset& data, const FitOptions& options) {
  Batch first;
  Batches(data, options.batching).place(first, 0, loss.team());
  return kernels::divide_up(first.rows, options.accumulate);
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
  Position position{
      .earlier_epochs = OptimizerAccess::epochs(optimizer_), .starting_lr = lr, .lr = lr, .applied_lr = lr};
  if (is_kept_here() || loss_.team() != nullptr) start_ = Setup(state_);
  if (is_kept_here()) {
    fingerprints_ = tensor({fingerprint_of(data_), fingerprint_of(options_.validation)});
    std::error_code unreadable;  // Reading the file then says why.
    const bool resumes = std::filesystem::exists(options_.checkpoint.path, unreadable) || unreadable;
    // A path that cannot be written should not cost an epoch to find.
    if (!resumes) check_writable(file());
    if (!resumes) check_no_layer_is_left_out();
    if (resumes) position = load(parse_checkpoint(file(), read_file(file()), state_), true);
  }
  if (Team* const team = loss_.team(); team != nullptr) {
    std::string bytes = team->rank() == 0 ? encode_checkpoint(file(), entries(position)) : "";
    team->broadcast(bytes);
    if (team->rank() != 0) position = load(parse_checkpoint(file(), std::move(bytes), state_), false);
  }
  saved_lr_ = optimizer_.lr();
  return position;
}

NamedTensors SavedRun::entries(const Position& position) const {
  NamedTensors all = entries_of(state_);
  all.merge(entries_of(position, order_));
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
  NamedTensors all = entries(position);
  all["run/data"] = fingerprints_;
  all["run/loss"] = tensor({static_cast<double>(probe_rows_), loss_.probe(data_, probe_rows_)});
  write_file(file(), encode_checkpoint(file(), all));
  saved_lr_ = optimizer_.lr();
}

Position SavedRun::load(const NamedTensors& entries, bool is_own) {
  Position position = position_in(file(), entries, order_);
  const NamedTensors best = under(entries, "best/");
  if (options_.keep_best && best.empty() && !position.epochs.empty())
    file().refuse("it was saved without .keep_best, so the best weights so far are not in it");
  if (state_.generators.empty() && entries.contains("random/0"))
    file().refuse("it holds generators, but .generators is empty");
  if (state_.model == nullptr && !under(entries, "model/").empty())
    file().refuse("it holds a module, but .model is not given");
  if (is_own) check_same_data(entries);

  const Setup given(state_);
  const double given_lr = optimizer_.lr();
  const std::vector<optim::Slot> given_slots = OptimizerAccess::slots(optimizer_);
  const std::size_t given_count = given_slots.size();
  Setup setup;
  try {
    add_late_parameters(entries);
    for (const auto& [name, cell] : named_cells(state_)) {
      if (!best.contains(name)) continue;
      check_same_entries({{name, value_in(cell)}}, {{name, best.at(name)}}, "fit: " + file().path);
      position.best[cell] = best.at(name);
    }
    setup = Setup(state_, under(entries, "setup/"));
    start_ = Setup(state_, under(entries, "start/"));
    load_entries(file(), state_, entries, [&] {
      setup.apply_to_model(state_);
      if (is_own) check_same_loss(entries, position);
    });
  } catch (...) {
    OptimizerAccess::truncate(optimizer_, given_count);
    given.apply_to_model(state_);
    throw;
  }
  if (is_own) setup.take_changes(given, start_);
  if (is_own && given_lr != position.starting_lr && given_lr != position.applied_lr) {
    // The groups that the program has set up go by its new rate, as they would in a new run.
    for (std::size_t i = 0; i < given_count; ++i)
      OptimizerAccess::slots(optimizer_)[i].reference_lr = given_slots[i].reference_lr;
    position.starting_lr = position.lr = position.applied_lr = given_lr;
  }
  setup.apply_to_model(state_);

  optimizer_.set_lr(position.applied_lr);
  setup.apply_to_optimizer(optimizer_, position.starting_lr);
  return position;
}

void SavedRun::check_same_data(const NamedTensors& entries) const {
  if (!entries.contains("run/data")) return;
  const Tensor& saved = entries.at("run/data");
  check_same_entries({{"run/data", fingerprints_}}, {{"run/data", saved}}, "fit: " + file().path);
  if (saved.at({0}) != fingerprints_.at({0})) file().refuse("it was saved with other training data", start_again);
  if (saved.at({1}) != fingerprints_.at({1})) file().refuse("it was saved with another validation set", start_again);
}

void SavedRun::check_same_loss(const NamedTensors& entries, const Position& position) {
  if (!entries.contains("run/loss")) return;
  const std::vector<double> saved = entries.at("run/loss").to_vector<double>();
  if (saved.size() != 2 || !(saved[0] >= 1 && saved[0] <= static_cast<double>(order_.samples)))
    file().refuse("its run/loss is damaged");
  const double then = saved[1], now = loss_.probe(data_, static_cast<std::int64_t>(saved[0]));
  // Another processor may round differently. A loss near 0 is what is left of larger terms, and has their rounding.
  const double first = position.epochs.empty() ? 0 : std::abs(position.epochs[0].loss);
  const bool is_wide = std::ranges::count(optimizer_.parameters(), f32, &Parameter::dtype) == 0 &&
                       std::ranges::count(data_.tensors(), f32, &Tensor::dtype) == 0 && !data_.is_on_demand();
  const double allowed = (is_wide ? 1e-10 : 2e-5) * std::max(std::abs(then), std::sqrt(std::abs(then) * first));
  if (then == now || (std::isnan(then) && std::isnan(now)) || (std::isfinite(then) && std::abs(now - then) <= allowed))
    return;
  file().refuse("it was saved with another loss function. On the first rows and the saved weights, that gave ",
                to_text(then, 7), " and this gives ", to_text(now, 7),
                ". The model or the loss has changed, or reads a changing value that is not in a buffer", start_again);
}

Parameters SavedRun::parameters_outside() {
  Parameters read;
  loss_.probe(data_, probe_rows_, &read);
  std::unordered_set<const Part*> saved;
  for (const auto& entry : named_cells(state_)) saved.insert(entry.second.get());
  std::erase_if(read, [&](const Parameter& parameter) { return saved.contains(&cell_of(parameter)); });
  return read;
}

void SavedRun::check_no_layer_is_left_out() {
  if (state_.model == nullptr) return;
  for (const Parameter& parameter : parameters_outside()) {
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
  for (const Parameter& parameter : loose.empty() ? Parameters{} : parameters_outside()) {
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
