#include "optim/fused_update.hpp"

#include "base/parallel.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {
namespace {

/// `count` is the number of arrays, which are shaped like `like`.
[[gnu::always_inline]] inline void update_arrays(const FusedUpdate& update, const UpdateArrays& arrays,
                                                 std::size_t count, const Node& like) {
  constexpr std::int64_t group = 64;
  const auto& loop = kernels::for_this_processor(update.kernels->loops);
  if (like.size <= group) return loop(update.coefficients, arrays, like.dtype, 0, like.size);
  kernels::parallel_for(
      kernels::divide_up(like.size, group), 0.15 * static_cast<double>(like.size) * static_cast<double>(count),
      [&](std::int64_t begin, std::int64_t end) {
        loop(update.coefficients, arrays, like.dtype, begin * group, std::min(end * group, like.size));
      });
}

void check_fits(const Node& gradient, const Node& array) {
  if (array.size != gradient.size || array.dtype != gradient.dtype)
    fail("step", "the gradient ", gradient.dtype, " ", gradient, " does not fit ", array.dtype, " ", array);
}

// The op's inputs are the coefficients, the gradient, the arrays and then their rooms.
constexpr std::size_t first_array = 2;

void update_kernel(const Node& result, Inputs inputs) {
  FusedUpdate update{result.attributes.as<const UpdateKernels*>()};
  with_float_type(result.dtype, [&]<class T>(T) {
    std::copy_n(inputs[0]->elements<T>(), update.coefficients.size(), update.coefficients.begin());
  });
  const RowMajor gradient(*inputs[1]);
  UpdateArrays arrays{.gradient = gradient.elements<void>(), .before = {}, .after = {}};
  const std::size_t count = (inputs.size() - first_array) / 2;
  for (std::size_t i = 0; i < count; ++i) {
    arrays.before[i] = inputs[first_array + i]->data;
    arrays.after[i] = inputs[first_array + count + i]->data;
  }
  update_arrays(update, arrays, count, *inputs[1]);
}

bool update_code(CodeWriter& w, const Node& result, Inputs inputs) {
  const std::size_t count = (inputs.size() - first_array) / 2, size = static_cast<std::size_t>(inputs[1]->size);
  if (size * count > w.budget) return false;
  PoolVector<kernels::Elements> operands;
  for (const kernels::Element& coefficient : w.read(0, inputs[0]->shape)) operands.emplace_back(size, coefficient);
  for (std::size_t i = 1; i < first_array + count; ++i) operands.push_back(w.read(i, inputs[i]->shape));
  std::array<kernels::Elements, most_updated> next;
  const auto update = [&](std::span<kernels::Bundle> x) {
    result.attributes.as<const UpdateKernels*>()->formula(x, result.dtype == f64);
    for (std::size_t i = 0; i < count; ++i) x[0].group->append_to(next[i], x.last(count)[i]);
  };
  kernels::for_each_group(w.code, result.dtype == f64, operands, kernels::Body<std::span<kernels::Bundle>>(update));
  for (std::size_t i = 0; i < count; ++i) w.fill(first_array + count + i, std::move(next[i]));
  return true;
}

hlo::Value lowered_update(const LoweredOp& op) {
  const std::size_t count = (op.x.size() - first_array) / 2;
  hlo::Values operands;
  for (std::int64_t k = 0; k < op.x[0].extent(0); ++k)
    operands.push_back(hlo::broadcast(hlo::reshape(hlo::slice(op.x[0], 0, k, 1), {}), op.x[1].dims()));
  for (std::size_t i = 1; i < first_array + count; ++i) operands.push_back(op.x[i]);
  op.node.attributes.as<const UpdateKernels*>()->stablehlo(operands, op.node.dtype == f64);
  for (std::size_t i = 0; i < count; ++i)
    op.context.fill(*op.inputs[first_array + count + i], std::span(operands).last(count)[i]);
  return op.number(0);
}

constexpr Op update_op{
    .name = "update", .kernel = update_kernel, .code = update_code, .stablehlo = {.write = lowered_update}};

}  // namespace

PreparedUpdate::PreparedUpdate(const FusedUpdate& update, optim::Slot& slot, const Tensor& gradient)
    : update_(update), slot_(slot), gradient_(&value_of(gradient, "step")), next_(slot) {
  for (std::size_t i = 0; i <= slot.buffers.size(); ++i) check_fits(*gradient_, node_of(array_of(slot, i)));
  if (gradient_->layout == Layout::contiguous) return;
  row_major_ = leaf(gradient, nullptr, false);
  gradient_ = &node_of(row_major_);
}

void PreparedUpdate::apply() {
  UpdateArrays arrays{.gradient = gradient_->data, .before = {}, .after = {}};
  const std::size_t count = 1 + slot_.buffers.size();
  for (std::size_t i = 0; i < count; ++i) {
    arrays.before[i] = node_of(array_of(slot_, i)).data;
    arrays.after[i] = next_.after(i);
  }
  update_arrays(update_, arrays, count, *gradient_);
  next_.commit();
}

void fused_update(const FusedUpdate& update, optim::Slot& slot, const Tensor& gradient) {
  PreparedUpdate(update, slot, gradient).apply();
}

Tensor update_as_op(const UpdateKernels& kernels, const Tensor& coefficients, const Tensor& gradient,
                    std::span<const Tensor> arrays, std::span<const Tensor> rooms) {
  PoolVector<Node*> inputs{&node_of(coefficients), &node_of(gradient)};
  for (const Tensor& array : arrays) check_fits(node_of(gradient), *inputs.emplace_back(&node_of(array)));
  for (const Tensor& room : rooms) inputs.push_back(&node_of(room));
  const Shape scalar;
  return run(use<update_op>(), inputs, Attributes::of(&kernels), &scalar);
}

}  // namespace pullback::detail
