#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/optim.hpp>
#include <unordered_map>

#include "autodiff/gradient_table.hpp"
#include "core/named_tensors.hpp"
#include "core/settings.hpp"

namespace pullback::optim {

using namespace detail;

Optimizer::Optimizer(const Parameters& parameters, double lr, std::vector<std::string> buffer_names)
    : buffer_names_(std::move(buffer_names)) {
  if (parameters.empty()) fail("optimizer", "the list of parameters is empty");
  set_lr(lr);
  Optimizer::add_group(parameters);
}

void Optimizer::add_group(const Parameters& parameters, const GroupOptions& options) {
  check_not_negative("add_group", "lr", options.lr.value_or(0));
  check_not_negative("add_group", "weight_decay", options.weight_decay.value_or(0));
  if (options.lr && lr_ == 0) fail("add_group", "a group's rate is kept as a ratio to the optimizer's, which is 0");
  const auto identity_of = [](const Parameter& parameter) { return node_of(Access::value(parameter)).identity(); };
  std::unordered_map<std::uint64_t, std::size_t> places;
  for (const Parameter& parameter : parameters_) places.emplace(identity_of(parameter), places.size());
  for (const Parameter& parameter : Parameters(parameters)) {
    const auto [place, is_new] = places.emplace(identity_of(parameter), slots_.size());
    if (is_new) {
      parameters_.push_back(parameter);
      // A broadcast zero takes no memory until the parameter is first updated.
      const Tensor zero = broadcast_to(zeros({}, parameter.dtype()), parameter.shape());
      slots_.push_back({.parameter = parameter, .buffers = std::vector(buffer_names_.size(), zero)});
    }
    if (options.lr) slots_[place->second].lr_factor = *options.lr / lr_;
    if (options.weight_decay) slots_[place->second].weight_decay = options.weight_decay;
  }
}

void Optimizer::set_lr(double lr) {
  check_not_negative("optimizer", "lr", lr);
  lr_ = lr;
}

void Optimizer::step(const Gradients& gradients) {
  const NoGrad no_grad;
  bool updated = false;
  for (Slot& slot : slots_) {
    const Node& parameter = node_of(Access::value(slot.parameter));
    const Tensor* gradient = GradientTable::find(gradients, parameter);
    if (gradient == nullptr || !parameter.tracked) continue;
    ++slot.steps;
    slot.lr = lr_ * slot.lr_factor;
    update(slot, *gradient);
    updated = true;
  }
  if (!updated) {
    fail("step", "none of the optimizer's ", slots_.size(),
         " parameters has a gradient: they are frozen, or the loss does not depend on them");
  }
}

Tensor Optimizer::step(const Closure& closure) { return minimize(closure).detach(); }

Tensor Optimizer::minimize(const Closure& closure) {
  const Evaluation evaluation = closure();
  step(evaluation);
  return evaluation.loss;
}

State Optimizer::state() const {
  State state{{"lr", scalar(lr_)}};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    state[sentence(i, ".steps")] = full({}, slots_[i].steps, i64);
    for (std::size_t b = 0; b < buffer_names_.size(); ++b)
      state[sentence(i, ".", buffer_names_[b])] = slots_[i].buffers[b];
  }
  return state;
}

void Optimizer::load_state(const State& state) {
  check_same_entries(this->state(), state, "load_state");
  std::vector<Slot> loaded = slots_;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    loaded[i].steps = state.at(sentence(i, ".steps")).to_vector<std::int64_t>()[0];
    if (loaded[i].steps < 0) fail("load_state", i, ".steps is negative: ", loaded[i].steps);
    for (std::size_t b = 0; b < buffer_names_.size(); ++b)
      loaded[i].buffers[b] = state.at(sentence(i, ".", buffer_names_[b])).detach();
  }
  set_lr(state.at("lr").item());
  slots_ = std::move(loaded);
}

}  // namespace pullback::optim
