#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/optim.hpp>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "base/float_traps.hpp"
#include "core/leaf.hpp"
#include "core/option_checks.hpp"
#include "ops/shapes/views.hpp"
#include "optim/access.hpp"
#include "text/type_name.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

std::shared_ptr<SlotState> new_slot(const Parameter& parameter, std::size_t buffers) {
  auto slot = std::allocate_shared<SlotState>(PoolAllocator<SlotState>());
  slot->cells.reserve(1 + buffers);
  slot->parameter = parameter;
  slot->cells.push_back(std::static_pointer_cast<Cell>(Access::member(parameter).part()));
  const Tensor zero = first_buffer_for(parameter);
  for (std::size_t i = 0; i < buffers; ++i)
    slot->cells.emplace_back(std::allocate_shared<Cell>(PoolAllocator<Cell>()))->value = zero;
  return slot;
}

}  // namespace

Optimizer::Optimizer(const Parameters& parameters, double lr, std::vector<std::string> buffer_names)
    : state_(new OptimizerState{.owner = this, .buffer_names = std::move(buffer_names)}) {
  if (parameters.empty()) fail("optimizer", "the list of parameters is empty");
  set_lr(lr);
  Optimizer::add_group(parameters);
}

Optimizer::Optimizer(Optimizer&& other) noexcept
    : parameters_(std::move(other.parameters_)), state_(std::move(other.state_)) {
  if (state_ != nullptr) state_->owner = this;
}

Optimizer::~Optimizer() = default;

void Optimizer::add_group(const Parameters& parameters, const GroupOptions& options) {
  OptimizerState& state = OptimizerAccess::state(*this);
  Slots& slots = state.slots.change();
  check_not_negative("add_group", "lr", options.lr.value_or(0));
  check_not_negative("add_group", "weight_decay", options.weight_decay.value_or(0));
  if (options.lr && state.peak_lr.read() == 0)
    fail("add_group", "a group's rate is kept as a ratio to the optimizer's, which is 0");
  state.serial = new_serial();
  for (const Parameter& parameter : Parameters(parameters)) {
    const auto [place, is_new] = state.slot_of.emplace(identity_of(parameter), slots.size());
    if (is_new) {
      // A handle of its own, which takes no part in what a module lists.
      parameters_.push_back(Access::handle<Parameter>(Access::member(parameter).part()));
      slots.push_back(new_slot(parameters_.back(), state.buffer_names.size()));
    }
    Slot& slot = *slots[place->second];
    if (options.lr) {
      slot.group_lr = options.lr;
      slot.reference_lr = lr();
      slot.earlier_peak_lr = state.peak_lr.read();
    }
    if (options.weight_decay) slot.weight_decay = options.weight_decay;
  }
}

double Optimizer::lr() const { return OptimizerAccess::state(*this).lr.read(); }

void Optimizer::set_lr(double lr) {
  OptimizerState& state = OptimizerAccess::state(*this);
  double& rate = state.lr.change();
  double& peak = state.peak_lr.change();
  check_not_negative("optimizer", "lr", lr);
  if (lr > rate) {
    for (const std::shared_ptr<SlotState>& slot : state.slots.change()) {
      if (slot->group_lr) slot->reference_lr = std::max(slot->reference_lr, std::min(lr, slot->earlier_peak_lr));
    }
  }
  rate = lr;
  peak = std::max(peak, lr);
}

void Optimizer::step(const Gradients& gradients) {
  const NoGrad no_grad;
  OptimizerState& state = OptimizerAccess::state(*this);
  if (is_for_replay()) return record_step(state, gradients);
  // State must never wait for an op that may not run.
  const bool defers = modes.recorder != nullptr && !modes.recorder->watches();
  if (defers) modes.recorder->flush();
  const ModeGuard at_once(modes.recorder, defers ? nullptr : modes.recorder);
  const kernels::NoFloatTraps quiet;

  take_step(state, slot_updates(state, gradients));
}

FusedUpdate Optimizer::fused(const Slot& /*slot*/) const { return {}; }

Tensor Optimizer::step(const Closure& closure) {
  if (is_for_replay() && !is_fused(*this)) note_side_effect("gives a closure to an optimizer that may search");
  return minimize(closure).detach();
}

Tensor Optimizer::minimize(const Closure& closure) {
  const Evaluation evaluation = closure();
  step(evaluation);
  return evaluation.loss;
}

std::string Optimizer::description() const { return type_name(typeid(*this)); }

}  // namespace pullback::optim

namespace pullback::detail {

Tensor first_buffer_for(const Parameter& parameter) {
  return broadcast_to(zeros({}, parameter.dtype()), parameter.shape());
}

// Whatever can be refused, or needs memory for good, comes before the first update.
SlotUpdates slot_updates(const OptimizerState& state, const Gradients& gradients) {
  const Slots& slots = state.slots.declared();
  SlotUpdates updates;
  updates.reserve(slots.size());
  for (const std::shared_ptr<SlotState>& slot : slots) {
    const Node& parameter = node_of(Access::value(slot->parameter));
    const GradientTable::Entry* entry = GradientTable::find_entry(gradients, parameter, updates.size());
    if (entry == nullptr || !parameter.tracked) continue;
    if (entry->is_outdated) refuse_outdated(parameter, "step");
    if (is_half(parameter.dtype))
      fail("step", parameter, " is ", parameter.dtype,
           ", in which most updates would be rounded away. Freeze it, or convert it to f32");
    for (const std::shared_ptr<Cell>& cell : std::span(slot->cells).subspan(1)) {
      Tensor& buffer = cell->value;
      const Node& node = node_of(buffer);
      if (!is_float(node.dtype) || (node.dtype == parameter.dtype && node.layout == Layout::contiguous)) continue;
      // A trace would hold the new array, which could then not be updated in place.
      const ModeGuard outside_trace(modes.recorder, is_for_replay() && !is_symbolic(node) ? nullptr : modes.recorder);
      buffer = contiguous(buffer.to(parameter.dtype));
    }
    updates.push_back({slot, *entry});
  }
  if (updates.empty()) {
    fail("step", "none of the optimizer's ", slots.size(),
         " parameters has a gradient: they are frozen, or the loss does not depend on them");
  }
  return updates;
}

void OptimizerAccess::refuse_moved_from() { fail("optimizer", "it was moved from"); }

void OptimizerAccess::truncate(optim::Optimizer& optimizer, std::size_t count) {
  OptimizerState& own = state(optimizer);
  own.slots.change().resize(count);
  std::erase_if(own.slot_of, [&](const auto& entry) { return entry.second >= count; });
  optimizer.parameters_.resize(count);
  own.serial = new_serial();
}

bool is_fused(const optim::Optimizer& optimizer) {
  const std::type_info& kind = typeid(optimizer);
  return kind == typeid(optim::Sgd) || kind == typeid(optim::Adam) || kind == typeid(optim::AdamW) ||
         kind == typeid(optim::RmsProp) || kind == typeid(optim::Adagrad);
}

}  // namespace pullback::detail
