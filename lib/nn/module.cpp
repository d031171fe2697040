#include <algorithm>
#include <pullback/nn.hpp>
#include <unordered_set>

#include "core/failure.hpp"
#include "core/leaf.hpp"
#include "core/named_tensors.hpp"
#include "core/op.hpp"
#include "core/sample_task.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

void check_known(const void* state, std::string_view kind) {
  if (modes.known_state == nullptr || std::ranges::count(*modes.known_state, state) > 0) return;
  fail("fit", "the loss uses a module's ", kind,
       ", which a checkpoint, .keep_best or a team must cover. Pass the whole module as .model");
}

}  // namespace

Parameters Module::parameters() const {
  Parameters distinct;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [name, parameter] : parameters_) {
    if (seen.insert(node_of(Access::value(parameter)).identity()).second) distinct.push_back(parameter);
  }
  return distinct;
}

void Module::freeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.freeze();
}

void Module::unfreeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.unfreeze();
}

Parameter Module::add_parameter(const std::string& name, const Tensor& value) {
  return add_parameter(name, parameter(value, name));
}

void Module::check_unused(const std::string& name) const {
  const auto has_name = [&](const auto& entry) { return entry.first == name; };
  if (std::ranges::any_of(parameters_, has_name) || std::ranges::any_of(buffers_, has_name) ||
      std::ranges::any_of(generators_, has_name)) {
    fail("module", "two of its parts are named \"", name, "\"");
  }
}

Parameter Module::add_parameter(const std::string& name, const Parameter& parameter) {
  check_unused(name);
  return parameters_.emplace_back(name, parameter).second;
}

nn::Buffer Module::add_buffer(const std::string& name, const Tensor& value) {
  check_unused(name);
  return buffers_.emplace_back(name, value).second;
}

Generator Module::add_generator(const std::string& name, Rng& seed) {
  check_unused(name);
  return generators_.emplace_back(name, seed).second;
}

void Module::adopt(const std::string& name, const Module& child) {
  const auto list = [&](auto& own, const auto& inherited) {
    for (const auto& [inner_name, part] : inherited) {
      check_unused(sentence(name, ".", inner_name));
      own.emplace_back(sentence(name, ".", inner_name), part);
    }
  };
  list(parameters_, child.parameters_);
  list(buffers_, child.buffers_);
  list(generators_, child.generators_);
  modes_.insert(modes_.end(), child.modes_.begin(), child.modes_.end());
  // Errors and equations then tell one layer's "weight" from another's.
  for (const auto& [inner_name, parameter] : child.parameters_) {
    if (parameter.name() == inner_name) rename(parameter, sentence(name, ".", inner_name));
  }
}

void Module::train(bool training) const {
  for (const auto& mode : modes_) *mode = training;
}

bool Module::training() const { return *modes_.front() && !modes.evaluating; }

State Module::state() const {
  State state;
  for (const auto& [name, parameter] : parameters_) state[name] = parameter.value().detach();
  for (const auto& [name, buffer] : buffers_) state[name] = buffer;
  return state;
}

void Module::load_state(const State& state) const {
  const State own = this->state();
  State given = state;
  for (auto& [name, value] : given) {
    const auto match = own.find(name);
    if (match != own.end() && is_float(value.dtype()) && is_float(match->second.dtype()))
      value = value.to(match->second.dtype());
  }
  check_same_entries(own, given, "load_state");
  for (const auto& [name, parameter] : parameters_) parameter.assign(given.at(name));
  for (const auto& [name, buffer] : buffers_) buffer.assign(given.at(name));
}

void nn::Buffer::assign(const Tensor& value) const {
  const Node& old = node_of(*value_, "assign");
  const Node& fresh = node_of(value, "assign");
  if (fresh.shape != old.shape || fresh.dtype != old.dtype) {
    fail("assign", "a buffer's shape and dtype must stay the same: ", old.dtype, " ", old, " was given ", fresh.dtype,
         " ", fresh);
  }
  check_known(address(), "buffer");
  *value_ = value.detach();
}

Rng Generator::next() const {
  check_known(rng_.get(), "random generator");
  return (modes.sample != nullptr ? modes.sample->split_from(rng_) : Rng((*rng_)())).split(modes.rank);
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (const Activation& stage : stages_) value = stage(value);
  return value;
}

}  // namespace pullback::nn
