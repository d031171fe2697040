// An optimizer's step as part of a program.
//
// A built-in rule is one update op for each parameter, from the values in its cells to their next ones. The host works
// out its coefficients from the rate and the count of steps, with the code that an eager step uses, so the bits are the
// same. Any other step, and one that touches only some rows, is taken by the host after the program.
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/unit_axes.hpp"
#include "optim/access.hpp"

namespace pullback::detail {
namespace {

class StepOnHost final : public HostEffect {
 public:
  /// Moves the tensors of the gradients to `tensors`, two for each entry.
  StepOnHost(const OptimizerState& state, Gradients gradients, Tensors& tensors)
      : state_(state), form_(std::move(gradients)), runs_users_code_(!is_built_in(*state.owner)) {
    auto& entries = GradientTable::entries(form_);
    std::erase_if(entries, [&](const GradientTable::Entry& entry) { return !state.has(entry.identity); });
    for (GradientTable::Entry& entry : entries) {
      tensors.push_back(std::exchange(entry.gradient, {}).detach());
      tensors.push_back(entry.rows.defined() ? std::exchange(entry.rows, {}).detach() : Tensor());
    }
  }

  void run(std::span<const Tensor> values) const override {
    Gradients gradients = form_;
    auto value = values.begin();
    for (GradientTable::Entry& entry : GradientTable::entries(gradients)) {
      entry.gradient = *value++;
      entry.rows = *value++;
    }
    state_.owner->step(gradients);
  }

  void note_in(Transaction& transaction) const override {
    for (const std::shared_ptr<SlotState>& slot : state_.slots.read()) note_slot(transaction, slot);
  }

  std::uint64_t subject() const override { return state_.serial; }
  bool changes(const Node& parameter) const override { return GradientTable::find_entry(form_, parameter) != nullptr; }
  bool runs_users_code() const override { return runs_users_code_; }

 private:
  const OptimizerState& state_;
  Gradients form_;
  bool runs_users_code_;
};

bool is_made_of_ops(const optim::Optimizer& optimizer, const SlotUpdates& updates) {
  if (modes.state->is_for_device()) return is_built_in(optimizer);
  // Which rows a step takes depends on the data.
  const auto may_take_rows = [&](const SlotUpdate& update) {
    const ModeGuard past_the_first(update.slot->steps, 1);
    return update.entry.rows.defined() && OptimizerAccess::takes_rows(optimizer, *update.slot, true);
  };
  return is_fused(optimizer) && std::ranges::none_of(updates, may_take_rows);
}

/// For `SparseAdam`: the whole gradient, with selected zeros in just the rows that its step leaves alone.
Tensor with_other_rows_selected(const GradientTable::Entry& entry, const Shape& shape) {
  Tensor gradient = with_plain_zeros(entry.gradient);
  if (entry.rows.defined()) return placed(std::array{Piece{PieceKind::indices, gradient, entry.rows}}, shape, true);
  if (shape.empty()) return gradient;
  const Tensor is_used = sum_to(gradient != 0, column_of(shape[0], shape.size())) > 0;
  return where(is_used, gradient, selected_zero(gradient.dtype()));
}

/// Only neighbours are compared, since a signature says which of those have taken as many steps.
bool share_coefficients(const SlotUpdate& first, const SlotUpdate& second) {
  const SlotState& a = *first.slot;
  const SlotState& b = *second.slot;
  return &first.slot + 1 == &second.slot && a.weight_decay == b.weight_decay && a.group_lr == b.group_lr &&
         a.reference_lr == b.reference_lr && a.parameter.dtype() == b.parameter.dtype() && a.steps == b.steps;
}

/// The update that the slot will have in this many steps.
FusedUpdate update_after(const OptimizerState& state, SlotState& slot, std::int64_t steps) {
  slot.lr = state.rate_of(slot);
  const ModeGuard ahead(slot.steps, slot.steps + steps);
  return OptimizerAccess::fused(*state.owner, slot);
}

Tensor coefficients_after(const OptimizerState& state, SlotState& slot, std::int64_t steps) {
  const auto write = [&state, &slot, steps](const Node& input) {
    const FusedUpdate update = update_after(state, slot, steps);
    with_float_type(input.dtype, [&]<class T>(T) {
      std::ranges::transform(update.coefficients, input.elements<T>(), [](double c) { return static_cast<T>(c); });
    });
  };
  return modes.state->add_input("coefficients of an update", {std::tuple_size_v<Coefficients>}, slot.parameter.dtype(),
                                write);
}

void record_update(const OptimizerState& state, SlotState& slot, const Tensor& gradient, const Tensor& coefficients) {
  Tensors arrays;
  for (const std::shared_ptr<Cell>& cell : slot.cells) arrays.push_back(value_in(cell));
  PoolVector<Tensor> next = next_values(*update_after(state, slot, 1).kernels, coefficients, gradient, arrays);
  node_of(next[0]).label = retain(node_of(arrays[0]).label);
  node_of(next[0]).tracked = true;
  for (std::size_t i = 0; i < next.size(); ++i) {
    node_of(next[i]).traits = 0;
    write(slot.cells[i], std::move(next[i]));
  }
}

}  // namespace

void record_step(OptimizerState& state, const Gradients& gradients) {
  if (!modes.state->is_given(state.serial))
    fail("jit", "the function steps an optimizer that is not among its arguments. Pass it as one, by reference");
  const SlotUpdates updates = slot_updates(state, gradients);
  if (!is_made_of_ops(*state.owner, updates)) {
    Tensors tensors;
    auto step = std::make_shared<const StepOnHost>(state, gradients, tensors);
    modes.state->add_effect(std::move(step), tensors);
    return;
  }

  Tensors dense;
  const bool marks_rows = !is_fused(*state.owner);
  for (const auto& [slot, entry] : updates)
    dense.push_back(marks_rows ? with_other_rows_selected(entry, slot->parameter.shape())
                               : GradientTable::dense(entry));

  Tensor coefficients;
  std::int64_t earlier_steps = 0;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    SlotState& slot = *updates[i].slot;
    const std::int64_t steps = modes.state->advance(step_count_of(updates[i].slot));
    const bool shares_earlier = i > 0 && steps == earlier_steps && share_coefficients(updates[i - 1], updates[i]);
    if (!shares_earlier) coefficients = coefficients_after(state, slot, steps);
    earlier_steps = steps;
    record_update(state, slot, dense[i], coefficients);
  }
}

}  // namespace pullback::detail
