#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/optim.hpp>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "base/float_traps.hpp"
#include "core/leaf.hpp"
#include "core/settings.hpp"
#include "ops/shapes/views.hpp"
#include "optim/access.hpp"
#include "text/type_name.hpp"

namespace pullback::optim {

using namespace detail;

Optimizer::Optimizer(const Parameters& parameters, double lr, std::vector<std::string> buffer_names)
    : buffer_names_(std::move(buffer_names)) {
  if (parameters.empty()) fail("optimizer", "the list of parameters is empty");
  set_lr(lr);
  Optimizer::add_group(parameters);
}

void Optimizer::add_group(const Parameters& parameters, const GroupOptions& options) {
  give_up_any_trace("adds parameters to an optimizer");
  check_not_negative("add_group", "lr", options.lr.value_or(0));
  check_not_negative("add_group", "weight_decay", options.weight_decay.value_or(0));
  if (options.lr && peak_lr_ == 0)
    fail("add_group", "a group's rate is kept as a ratio to the optimizer's, which is 0");
  serial_ = new_serial();
  for (const Parameter& parameter : Parameters(parameters)) {
    const auto [place, is_new] = slot_of_.emplace(identity_of(parameter), slots_.size());
    if (is_new) {
      // A handle of its own, which takes no part in what a module lists.
      parameters_.push_back(Access::handle<Parameter>(Access::member(parameter).part()));
      const Tensor zero = first_buffer_for(parameter);
      slots_.push_back({.parameter = parameters_.back(), .buffers = std::vector(buffer_names_.size(), zero)});
    }
    Slot& slot = slots_[place->second];
    if (options.lr) {
      slot.group_lr = options.lr;
      slot.reference_lr = lr_;
    }
    if (options.weight_decay) slot.weight_decay = options.weight_decay;
  }
}

double Optimizer::lr() const {
  give_up_any_trace("reads an optimizer's rate");
  return lr_;
}

void Optimizer::set_lr(double lr) {
  give_up_any_trace("makes an optimizer or sets its rate");
  check_not_negative("optimizer", "lr", lr);
  for (std::size_t i = 0; lr > lr_ && i < slots_.size(); ++i) {
    if (slots_[i].group_lr) slots_[i].reference_lr = std::max(slots_[i].reference_lr, std::min(lr, peak_lr_));
  }
  lr_ = lr;
  peak_lr_ = std::max(peak_lr_, lr);
}

void Optimizer::step(const Gradients& gradients) {
  const NoGrad no_grad;
  if (modes.tracing != nullptr) return modes.tracing->step(*this, gradients);
  // State must never wait for an op that may not run.
  const bool defers = modes.recorder != nullptr && !modes.recorder->watches();
  if (defers) modes.recorder->flush();
  const ModeGuard at_once(modes.recorder, defers ? nullptr : modes.recorder);
  const kernels::NoFloatTraps quiet;

  OptimizerAccess::apply(*this, OptimizerAccess::updates(*this, gradients));
}

FusedUpdate Optimizer::fused(const Slot& /*slot*/) const { return {}; }

Tensor Optimizer::step(const Closure& closure) {
  if (modes.tracing != nullptr && !OptimizerAccess::is_fused(*this))
    modes.tracing->give_up("gives a closure to an optimizer that may search");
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
OptimizerAccess::Updates OptimizerAccess::updates(optim::Optimizer& optimizer, const Gradients& gradients) {
  Updates updates;
  updates.reserve(optimizer.slots_.size());
  for (optim::Slot& slot : optimizer.slots_) {
    const Node& parameter = node_of(Access::value(slot.parameter));
    const GradientTable::Entry* entry = GradientTable::find_entry(gradients, parameter, updates.size());
    if (entry == nullptr || !parameter.tracked) continue;
    if (entry->is_outdated) refuse_outdated(parameter, "step");
    if (is_half(parameter.dtype))
      fail("step", parameter, " is ", parameter.dtype,
           ", in which most updates would be rounded away. Freeze it, or convert it to f32");
    for (Tensor& buffer : slot.buffers) {
      const Node& node = node_of(buffer);
      if (is_float(node.dtype) && (node.dtype != parameter.dtype || node.layout != Layout::contiguous))
        buffer = contiguous(buffer.to(parameter.dtype));
    }
    updates.emplace_back(&slot, entry);
  }
  if (updates.empty()) {
    fail("step", "none of the optimizer's ", optimizer.slots_.size(),
         " parameters has a gradient: they are frozen, or the loss does not depend on them");
  }
  return updates;
}

bool OptimizerAccess::is_fused(const optim::Optimizer& optimizer) {
  const std::type_info& kind = typeid(optimizer);
  return kind == typeid(optim::Sgd) || kind == typeid(optim::Adam) || kind == typeid(optim::AdamW) ||
         kind == typeid(optim::RmsProp) || kind == typeid(optim::Adagrad);
}

}  // namespace pullback::detail
