#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/optim.hpp>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "core/settings.hpp"
#include "core/type_name.hpp"
#include "kernels/float_traps.hpp"
#include "ops/views.hpp"
#include "optim/access.hpp"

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
  if (options.lr && peak_lr_ == 0)
    fail("add_group", "a group's rate is kept as a ratio to the optimizer's, which is 0");
  for (const Parameter& parameter : Parameters(parameters)) {
    const auto [place, is_new] = slot_of_.emplace(identity_of(parameter), slots_.size());
    if (is_new) {
      // A handle of its own, which takes no part in what a module lists.
      parameters_.push_back(Access::handle<Parameter>(Access::member(parameter).part()));
      // A broadcast zero takes no memory until the parameter is first updated.
      const Tensor zero = broadcast_to(zeros({}, parameter.dtype()), parameter.shape());
      slots_.push_back({.parameter = parameters_.back(), .buffers = std::vector(buffer_names_.size(), zero)});
    }
    Slot& slot = slots_[place->second];
    if (options.lr) slot.group_lr = options.lr, slot.reference_lr = lr_;
    if (options.weight_decay) slot.weight_decay = options.weight_decay;
  }
}

void Optimizer::set_lr(double lr) {
  check_not_negative("optimizer", "lr", lr);
  for (std::size_t i = 0; lr > lr_ && i < slots_.size(); ++i) {
    if (slots_[i].group_lr) slots_[i].reference_lr = std::max(slots_[i].reference_lr, std::min(lr, peak_lr_));
  }
  lr_ = lr;
  peak_lr_ = std::max(peak_lr_, lr);
}

void Optimizer::step(const Gradients& gradients) {
  const NoGrad no_grad;
  // State must never wait for an op that may not run.
  const bool defers = modes.recorder != nullptr && !modes.recorder->watches();
  if (defers) modes.recorder->flush();
  const ModeGuard at_once(modes.recorder, defers ? nullptr : modes.recorder);
  const kernels::NoFloatTraps quiet;

  // Whatever can be refused, or needs memory for good, comes before the first update.
  PoolVector<std::pair<Slot*, const Tensor*>> updates;
  updates.reserve(slots_.size());
  for (Slot& slot : slots_) {
    const Node& parameter = node_of(Access::value(slot.parameter));
    const GradientTable::Entry* entry = GradientTable::find_entry(gradients, parameter, updates.size());
    if (entry == nullptr || !parameter.tracked) continue;
    if (entry->is_outdated) refuse_outdated(parameter, "step");
    for (Tensor& buffer : slot.buffers) {
      const Node& node = node_of(buffer);
      if (is_float(node.dtype) && (node.dtype != parameter.dtype || node.layout != Layout::contiguous))
        buffer = contiguous(buffer.to(parameter.dtype));
    }
    updates.emplace_back(&slot, &entry->gradient);
  }
  if (updates.empty()) {
    fail("step", "none of the optimizer's ", slots_.size(),
         " parameters has a gradient: they are frozen, or the loss does not depend on them");
  }
  for (const auto& [slot, gradient] : updates) {
    slot->lr = !slot->group_lr           ? lr_
               : slot->reference_lr == 0 ? *slot->group_lr
                                         : lr_ * (*slot->group_lr / slot->reference_lr);
    ++slot->steps;
    try {
      update(*slot, *gradient);
    } catch (...) {
      --slot->steps;
      throw;
    }
  }
}

Tensor Optimizer::step(const Closure& closure) { return minimize(closure).detach(); }

Tensor Optimizer::minimize(const Closure& closure) {
  const Evaluation evaluation = closure();
  step(evaluation);
  return evaluation.loss;
}

std::string Optimizer::description() const { return type_name(typeid(*this)); }

}  // namespace pullback::optim
