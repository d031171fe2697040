// An optimizer's state as named tensors.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/option_checks.hpp"
#include "io/named_tensors.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"
#include "pullback/ops/pointwise.hpp"
#include "pullback/ops/reductions.hpp"
#include "pullback/ops/shapes.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

std::vector<std::string> detail::distinct_names(const Parameters& parameters) {
  std::vector<std::size_t> by_age(parameters.size());
  std::iota(by_age.begin(), by_age.end(), 0);
  std::ranges::sort(by_age, {}, [&](std::size_t i) { return identity_of(parameters[i]); });
  std::vector<std::string> names(parameters.size());
  std::unordered_map<std::string, std::size_t> uses;
  std::unordered_set<std::string> taken;
  for (const std::size_t i : by_age) {
    const std::string own = parameters[i].name().empty() ? "unnamed" : printable(parameters[i].name());
    do {
      const std::size_t use = ++uses[own];
      names[i] = use == 1 ? own : sentence(own, "#", use);
    } while (!taken.insert(names[i]).second);
  }
  return names;
}

namespace optim {
namespace {

bool holds_only_zeros(const Tensor& buffer) {
  if (buffer.size() == 0) return true;
  Tensor elements = buffer;
  while (node_of(elements).layout == Layout::uniform && elements.rank() > 0) elements = elements[0];
  return any(elements != 0).item() == 0;
}

/// Whether its buffers are as they were made, and will stay so.
bool is_idle(const SlotState& slot) {
  const auto is_zero = [](const std::shared_ptr<Cell>& cell) { return holds_only_zeros(cell->value); };
  return slot.steps == 0 && slot.parameter.frozen() && std::ranges::all_of(std::span(slot.cells).subspan(1), is_zero);
}

/// An entry that may be absent from either side. One that a state lacks stays as it is.
bool is_optional(const State::value_type& entry) {
  const std::string& key = entry.first;
  return key == "peak_lr" || key == "epochs" || key.starts_with("place/") || key.ends_with(".group_lr") ||
         key.ends_with(".reference_lr") || key.ends_with(".earlier_peak_lr") || key.ends_with(".weight_decay");
}

double rate_in(const State& state, const std::string& key) {
  check_not_negative("load_state", key, state.at(key).item());
  return state.at(key).item();
}

std::int64_t count_in(const State& state, const std::string& key) {
  const std::int64_t value = state.at(key).to_vector<std::int64_t>().at(0);
  if (value < 0) fail("load_state", key, " is negative: ", value);
  return value;
}

/// Throws unless `given` has the entries of `present`, with each slot at its place. One with no steps needs no buffers.
void check_fits(State given, State present, const OptimizerState& own, std::span<const std::size_t> places) {
  std::erase_if(present, is_optional);
  std::erase_if(given, is_optional);
  State expected = present;
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (const std::string& name : own.buffer_names) expected.erase(sentence(i, ".", name));
  }
  for (std::size_t i = 0; i < places.size(); ++i) {
    const auto steps = given.find(sentence(places[i], ".steps"));
    const bool has_no_steps = steps != given.end() && steps->second.size() == 1 && steps->second.item() == 0;
    for (const std::string& name : own.buffer_names) {
      const std::string key = sentence(places[i], ".", name);
      if (has_no_steps && !given.contains(key)) continue;
      const auto buffer = present.find(sentence(i, ".", name));
      expected[key] = buffer != present.end() ? buffer->second : first_buffer_for(own.slots.read()[i]->parameter);
    }
  }
  check_same_entries(expected, given, "load_state");
}

/// `slot` with the entries that `state` has for this place.
Slot loaded_slot(Slot slot, const State& state, std::size_t place, std::span<const std::string> buffer_names) {
  const auto key = [&](const std::string& part) { return sentence(place, ".", part); };
  if (state.contains(key("group_lr")) && state.contains(key("reference_lr"))) {
    slot.group_lr = rate_in(state, key("group_lr"));
    slot.reference_lr = rate_in(state, key("reference_lr"));
    // Release 0.2.0 stored only the optimizer's peak.
    const std::string peak = state.contains(key("earlier_peak_lr")) ? key("earlier_peak_lr") : "peak_lr";
    if (state.contains(peak)) slot.earlier_peak_lr = rate_in(state, peak);
  }
  if (state.contains(key("weight_decay"))) slot.weight_decay = rate_in(state, key("weight_decay"));
  slot.steps = count_in(state, key("steps"));
  for (const std::string& name : buffer_names) {
    const auto saved = state.find(key(name));
    const bool is_new =
        saved == state.end() || (slot.steps == 0 && is_float(saved->second.dtype()) && holds_only_zeros(saved->second));
    slot.buffers.push_back(is_new ? first_buffer_for(slot.parameter) : saved->second.detach());
  }
  return slot;
}

}  // namespace

State Optimizer::state() const {
  const OptimizerState& own = OptimizerAccess::state(*this);
  const Slots& slots = own.slots.read();
  State state{
      {"lr", scalar(lr())}, {"peak_lr", scalar(own.peak_lr.read())}, {"epochs", full({}, own.epochs.read(), i64)}};
  const std::vector<std::string> names = distinct_names(parameters_);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const SlotState& slot = *slots[i];
    state["place/" + names[i]] = full({}, i, i64);
    if (slot.group_lr) {
      state[sentence(i, ".group_lr")] = scalar(*slot.group_lr);
      state[sentence(i, ".reference_lr")] = scalar(slot.reference_lr);
      state[sentence(i, ".earlier_peak_lr")] = scalar(slot.earlier_peak_lr);
    }
    if (slot.weight_decay) state[sentence(i, ".weight_decay")] = scalar(*slot.weight_decay);
    state[sentence(i, ".steps")] = full({}, slot.steps, i64);
    if (is_idle(slot)) continue;
    for (std::size_t b = 0; b < own.buffer_names.size(); ++b) {
      const Tensor& buffer = slot.cells[1 + b]->value;
      const bool lags = is_float(buffer.dtype()) && buffer.dtype() != slot.parameter.dtype();
      state[sentence(i, ".", own.buffer_names[b])] = lags ? buffer.to(slot.parameter.dtype()) : buffer;
    }
  }
  return state;
}

std::vector<std::size_t> Optimizer::places_in(const State& state) const {
  std::vector<std::size_t> in_order(parameters_.size()), places;
  std::iota(in_order.begin(), in_order.end(), 0);
  const NamedTensors saved = under(state, "place/");
  if (saved.empty()) return in_order;  // The first release stored no names.
  if (saved.size() != parameters_.size())
    fail("load_state", "the state is of ", saved.size(), " parameters, not ", parameters_.size(),
         ", so nothing was changed");
  for (const std::string& name : distinct_names(parameters_)) {
    if (!saved.contains(name))
      fail("load_state", "the state has no parameter named ", name, ", so nothing was changed");
    saved.at(name).copy_to(std::span(&places.emplace_back(), 1));
  }
  std::vector<std::size_t> sorted = places;
  std::ranges::sort(sorted);
  if (sorted != in_order) fail("load_state", "the state does not give each parameter a place of its own");
  return places;
}

void Optimizer::load_state(const State& state) {
  OptimizerState& own = OptimizerAccess::state(*this);
  const Slots& slots = own.slots.change();
  const std::vector<std::size_t> places = places_in(state);
  check_fits(state, this->state(), own, places);

  std::vector<Slot> loaded;
  for (std::size_t i = 0; i < slots.size(); ++i)
    loaded.push_back(loaded_slot(*slots[i], state, places[i], own.buffer_names));
  const double lr = rate_in(state, "lr");
  const double peak = state.contains("peak_lr") ? rate_in(state, "peak_lr") : own.peak_lr.read();
  if (state.contains("epochs") && state.at("epochs").size() == 1) own.epochs.change() = count_in(state, "epochs");

  // Nothing below throws.
  own.lr.change() = lr;
  own.peak_lr.change() = std::max(peak, lr);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    std::vector<Tensor> buffers = std::exchange(loaded[i].buffers, {});
    for (std::size_t b = 0; b < buffers.size(); ++b) put(*slots[i]->cells[1 + b], std::move(buffers[b]));
    static_cast<Slot&>(*slots[i]) = std::move(loaded[i]);
  }
  own.serial = new_serial();
}

}  // namespace optim

}  // namespace pullback
