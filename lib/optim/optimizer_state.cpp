// An optimizer's state as named tensors.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/settings.hpp"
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
      names[i] = ++uses[own] == 1 ? own : sentence(own, "#", uses[own]);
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
bool is_idle(const Slot& slot) {
  return slot.steps == 0 && slot.parameter.frozen() && std::ranges::all_of(slot.buffers, holds_only_zeros);
}

}  // namespace

State Optimizer::state() const {
  give_up_any_trace("reads or loads an optimizer's state");
  State state{{"lr", scalar(lr_)}, {"peak_lr", scalar(peak_lr_)}, {"epochs", full({}, epochs_, i64)}};
  const std::vector<std::string> names = distinct_names(parameters_);
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    state["place/" + names[i]] = full({}, i, i64);
    if (slot.group_lr) state[sentence(i, ".group_lr")] = scalar(*slot.group_lr);
    if (slot.group_lr) state[sentence(i, ".reference_lr")] = scalar(slot.reference_lr);
    if (slot.weight_decay) state[sentence(i, ".weight_decay")] = scalar(*slot.weight_decay);
    state[sentence(i, ".steps")] = full({}, slot.steps, i64);
    if (is_idle(slot)) continue;
    for (std::size_t b = 0; b < buffer_names_.size(); ++b) {
      const bool lags = is_float(slot.buffers[b].dtype()) && slot.buffers[b].dtype() != slot.parameter.dtype();
      state[sentence(i, ".", buffer_names_[b])] = lags ? slot.buffers[b].to(slot.parameter.dtype()) : slot.buffers[b];
    }
  }
  return state;
}

std::vector<std::size_t> Optimizer::places_in(const State& state) const {
  std::vector<std::size_t> in_order(slots_.size()), places;
  std::iota(in_order.begin(), in_order.end(), 0);
  const NamedTensors saved = under(state, "place/");
  if (saved.empty()) return in_order;  // The first release stored no names.
  if (saved.size() != slots_.size())
    fail("load_state", "the state is of ", saved.size(), " parameters, not ", slots_.size(),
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
  const std::vector<std::size_t> places = places_in(state);
  State expected = this->state(), given = state;
  const auto rate = [&](const std::string& key) {
    check_not_negative("load_state", key, state.at(key).item());
    return state.at(key).item();
  };
  const auto count = [&](const std::string& key) {
    const std::int64_t value = state.at(key).to_vector<std::int64_t>().at(0);
    if (value < 0) fail("load_state", key, " is negative: ", value);
    return value;
  };
  // These may be absent from either side. One that the state lacks stays as it is.
  const auto is_optional = [](const auto& entry) {
    const std::string& key = entry.first;
    return key == "peak_lr" || key == "epochs" || key.starts_with("place/") || key.ends_with(".group_lr") ||
           key.ends_with(".reference_lr") || key.ends_with(".weight_decay");
  };
  std::erase_if(expected, is_optional);
  std::erase_if(given, is_optional);
  const State own = expected;
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (const std::string& name : buffer_names_) expected.erase(sentence(i, ".", name));
  }
  for (std::size_t i = 0; i < places.size(); ++i) {
    const auto steps = given.find(sentence(places[i], ".steps"));
    const bool has_no_steps = steps != given.end() && steps->second.size() == 1 && steps->second.item() == 0;
    for (const std::string& name : buffer_names_) {
      const std::string key = sentence(places[i], ".", name);
      if (has_no_steps && !given.contains(key)) continue;
      const auto present = own.find(sentence(i, ".", name));
      expected[key] = present != own.end() ? present->second : first_buffer_for(slots_[i].parameter);
    }
  }
  check_same_entries(expected, given, "load_state");

  std::vector<Slot> loaded = slots_;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const auto key = [&](const std::string& part) { return sentence(places[i], ".", part); };
    if (state.contains(key("group_lr")) && state.contains(key("reference_lr"))) {
      loaded[i].group_lr = rate(key("group_lr"));
      loaded[i].reference_lr = rate(key("reference_lr"));
    }
    if (state.contains(key("weight_decay"))) loaded[i].weight_decay = rate(key("weight_decay"));
    loaded[i].steps = count(key("steps"));
    for (std::size_t b = 0; b < buffer_names_.size(); ++b) {
      const auto saved = state.find(key(buffer_names_[b]));
      const bool is_new = saved == state.end() ||
                          (loaded[i].steps == 0 && is_float(saved->second.dtype()) && holds_only_zeros(saved->second));
      loaded[i].buffers[b] = is_new ? first_buffer_for(loaded[i].parameter) : saved->second.detach();
    }
  }
  const double lr = rate("lr"), peak = state.contains("peak_lr") ? rate("peak_lr") : peak_lr_;
  if (state.contains("epochs") && state.at("epochs").size() == 1) epochs_ = count("epochs");
  lr_ = lr;
  peak_lr_ = std::max(peak, lr);
  slots_ = std::move(loaded);
  serial_ = new_serial();
}

}  // namespace optim

}  // namespace pullback
