// An optimizer's step, while a call is traced.
#include "jit/trace_recorder.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/unit_axes.hpp"
#include "optim/access.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {
namespace {

/// Which rows those are depends on the data.
bool may_take_rows(optim::Optimizer& optimizer, optim::Slot& slot, const GradientTable::Entry& entry) {
  const ModeGuard past_the_first(slot.steps, 1);
  return entry.rows.defined() && OptimizerAccess::updates_rows(optimizer, slot);
}

/// For `SparseAdam`: the whole gradient, with selected zeros in just the rows that its step leaves alone.
Tensor with_other_rows_selected(const GradientTable::Entry& entry, const Shape& shape) {
  Tensor gradient = with_plain_zeros(entry.gradient);
  if (entry.rows.defined()) return placed(std::array{Piece{Piece::Kind::indices, gradient, entry.rows}}, shape, true);
  if (shape.empty()) return gradient;
  const Tensor is_used = sum_to(gradient != 0, column_of(shape[0], shape.size())) > 0;
  return where(is_used, gradient, selected_zero(gradient.dtype()));
}

bool have_same_settings(const optim::Slot& a, const optim::Slot& b) {
  return a.weight_decay == b.weight_decay && a.group_lr == b.group_lr && a.reference_lr == b.reference_lr &&
         a.parameter.dtype() == b.parameter.dtype() && a.steps == b.steps;
}

}  // namespace

void TraceRecorder::check_no_custom_step() {
  if (has_custom_step_) give_up("uses a parameter, buffer or generator after the step of a custom optimizer");
}

void TraceRecorder::check_is_stepped(const Node& parameter) {
  check_no_custom_step();
  for (const Trace::LaterStep& later : trace_.later_steps) {
    if (GradientTable::find_entry(later.form, parameter) != nullptr &&
        OptimizerAccess::has(*arguments_.optimizers.items()[later.optimizer], parameter.identity()))
      give_up("uses a parameter after a sparse step");
  }
}

void TraceRecorder::step(optim::Optimizer& optimizer, const Gradients& gradients) {
  const std::span given = arguments_.optimizers.items();
  const auto number = static_cast<std::uint32_t>(std::ranges::find(given, &optimizer) - given.begin());
  if (number == given.size())
    fail("jit", "the function steps an optimizer that is not among its arguments. Pass it as one, by reference");
  const OptimizerAccess::Updates updates = OptimizerAccess::updates(optimizer, gradients);
  const auto takes_rows = [&](const auto& update) { return may_take_rows(optimizer, *update.first, *update.second); };
  const bool is_made_of_ops = options_.is_for_device
                                  ? OptimizerAccess::is_fused_on_device(optimizer)
                                  : OptimizerAccess::is_fused(optimizer) && std::ranges::none_of(updates, takes_rows);
  if (!is_made_of_ops) {
    Trace::LaterStep later{number, gradients};
    std::erase_if(GradientTable::entries(later.form),
                  [&](const auto& entry) { return !OptimizerAccess::has(optimizer, entry.identity); });
    auto take = [&]<class Part>(Part&& part) {
      if constexpr (std::same_as<Part, Tensor&>)
        later_gradients_.push_back(part.defined() ? std::exchange(part, {}).detach() : part);
    };
    for_each_part(later.form, take);
    has_custom_step_ |= !OptimizerAccess::is_fused(optimizer) && typeid(optimizer) != typeid(optim::SparseAdam);
    return trace_.later_steps.push_back(std::move(later));
  }

  check_no_custom_step();

  std::vector<Tensor> dense;
  const bool marks_rows = !OptimizerAccess::is_fused(optimizer);
  for (const auto& [slot, entry] : updates)
    dense.push_back(marks_rows ? with_other_rows_selected(*entry, slot->parameter.shape())
                               : GradientTable::dense(*entry));
  Tensor coefficients;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    optim::Slot& slot = *updates[i].first;
    const auto place = static_cast<std::uint32_t>(&slot - OptimizerAccess::slots(optimizer).data());
    const auto [known, is_new] = stepped_.try_emplace(&slot, trace_.steps.size());
    if (is_new) trace_.steps.push_back({number, place, 0});
    const std::int64_t steps = ++trace_.steps[known->second].count;
    // The signature says which neighbours have taken as many steps.
    if (i == 0 || updates[i - 1].first + 1 != &slot || !have_same_settings(*updates[i - 1].first, slot) ||
        trace_.rates.back().steps != steps) {
      coefficients = new_leaf({std::tuple_size_v<Coefficients>}, slot.parameter.dtype());
      trace_.rates.push_back({number, place, steps, id_of(node_of(coefficients))});
    }
    update(number, slot, dense[i], coefficients);
  }
}

void TraceRecorder::update(std::uint32_t optimizer, optim::Slot& slot, const Tensor& gradient,
                           const Tensor& coefficients) {
  optim::Optimizer& owner = *arguments_.optimizers.items()[optimizer];
  const std::shared_ptr<Part>& cell = Access::member(slot.parameter).part();
  std::vector<std::size_t> variables{variable_of(cell)};
  std::vector<Tensor> arrays{slot.parameter}, output_buffers;
  for (std::uint32_t buffer = 0; buffer < slot.buffers.size(); ++buffer) {
    const Node& value = node_of(slot.buffers[buffer]);
    const auto [known, is_new] = variables_.try_emplace(&slot.buffers[buffer]);
    if (is_new) {
      known->second =
          add_variable({.optimizer = optimizer, .slot = trace_.steps[stepped_[&slot]].slot, .buffer = buffer}, value,
                       new_leaf(value));
      held_.back().latest = held_.back().first;
    }
    arrays.push_back(held_[variables.emplace_back(known->second)].latest);
  }
  for (const Tensor& array : arrays) {
    trace_.output_buffers.push_back(recorded_.program.size());
    output_buffers.push_back(new_leaf(array.shape(), array.dtype()));
  }
  const Tensor done =
      update_as_op(*OptimizerAccess::fused_in(owner, slot, 1).kernels, coefficients, gradient, arrays, output_buffers);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    Trace::Variable& variable = trace_.variables[variables[i]];
    variable.update = variable.output_buffer == no_id ? id_of(node_of(done)) : no_id;
    variable.output_buffer = static_cast<std::uint32_t>(trace_.output_buffers.size() - arrays.size() + i);
    Tensor next = depend(output_buffers[i], done);
    node_of(next).traits = 0;
    if (i > 0) {
      held_[variables[i]].latest = std::move(next);
      continue;
    }
    node_of(next).label = retain(node_of(arrays[0]).label);
    node_of(next).tracked = true;
    modes.transaction->note(std::static_pointer_cast<Cell>(cell));
    put(cell_of(slot.parameter), std::move(next));
  }
}

}  // namespace pullback::detail
