#include "optim/fused_update.hpp"

#include "base/parallel.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "ops/support/results.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {
namespace {

/// Threads share elements in groups of this many.
constexpr std::int64_t update_group = 64;

double nanoseconds_for(const Node& gradient, std::size_t arrays) {
  return 0.15 * static_cast<double>(gradient.size) * static_cast<double>(arrays);
}

/// Any groups past the end are ignored.
void update_groups(const FusedUpdate& update, const UpdateArrays& arrays, const Node& gradient,
                   kernels::Interval groups) {
  const auto [begin, end] =
      kernels::Interval{groups.begin * update_group, groups.end * update_group}.within({0, gradient.size});
  if (begin < end)
    kernels::for_this_processor(update.kernels->loops)(update.coefficients, arrays, gradient.dtype, begin, end);
}

void check_fits(const Node& gradient, const Node& array) {
  if (array.size != gradient.size || array.dtype != gradient.dtype)
    fail("step", "the gradient ", gradient.dtype, " ", gradient, " does not fit ", array.dtype, " ", array);
}

// The op's inputs are the coefficients, the gradient, and then the arrays.
constexpr std::size_t first_array = 2;

PoolVector<TensorType> types_of_arrays(const Attributes& /*rule*/, Inputs inputs) {
  PoolVector<TensorType> types;
  for (const Node* array : inputs.subspan(first_array)) types.push_back({array->shape, array->dtype});
  return types;
}

void update_kernel(const Node& result, Inputs inputs, std::span<void* const> next) {
  FusedUpdate update{result.attributes.as<const UpdateKernels*>()};
  with_float_type(result.dtype, [&]<class T>(T) {
    std::copy_n(inputs[0]->elements<T>(), update.coefficients.size(), update.coefficients.begin());
  });
  const RowMajor gradient(*inputs[1]);
  UpdateArrays arrays{.gradient = gradient.elements<void>(), .before = {}, .after = {}};
  for (std::size_t i = 0; i < next.size(); ++i) {
    arrays.before[i] = inputs[first_array + i]->data;
    arrays.after[i] = next[i];
  }
  kernels::parallel_for(kernels::divide_up(inputs[1]->size, update_group), nanoseconds_for(*inputs[1], next.size()),
                        [&](std::int64_t begin, std::int64_t end) {
                          update_groups(update, arrays, *inputs[1], {begin, end});
                        });
}

bool update_code(CodeWriter& w, const Node& result, Inputs inputs) {
  const std::size_t count = inputs.size() - first_array;
  const auto size = static_cast<std::size_t>(inputs[1]->size);
  if (size * count > w.budget) return false;
  PoolVector<kernels::Elements> operands;
  for (const kernels::Element& coefficient : w.read(0, inputs[0]->shape)) operands.emplace_back(size, coefficient);
  for (std::size_t i = 1; i < first_array + count; ++i) operands.push_back(w.read(i, inputs[i]->shape));
  std::array<kernels::Elements, most_next_values> next;
  const auto update = [&](std::span<kernels::Bundle> x) {
    result.attributes.as<const UpdateKernels*>()->formula(x, result.dtype == f64);
    for (std::size_t i = 0; i < count; ++i) x[0].group->append_to(next[i], x.last(count)[i]);
  };
  kernels::for_each_group(w.code, result.dtype == f64, operands, kernels::Body<std::span<kernels::Bundle>>(update));
  for (std::size_t i = 0; i < count; ++i) w.write_next_value(i, std::move(next[i]));
  return true;
}

hlo::Values lowered_update(const LoweredOp& op) {
  hlo::Values operands;
  for (std::int64_t k = 0; k < op.x[0].extent(0); ++k)
    operands.push_back(hlo::broadcast(hlo::reshape(hlo::slice(op.x[0], 0, k, 1), {}), op.x[1].dims()));
  operands.insert(operands.end(), op.x.begin() + 1, op.x.end());
  op.node.attributes.as<const UpdateKernels*>()->stablehlo(operands, op.node.dtype == f64);
  const std::span next = std::span(operands).last(op.x.size() - first_array);
  return {next.begin(), next.end()};
}

constexpr Update update_of_arrays{.first_replaced = first_array, .kernel = update_kernel};
constexpr SeveralResults update_results{
    .types = types_of_arrays, .stablehlo = lowered_update, .update = &update_of_arrays};
constexpr Op update_op{.name = "update", .several = &update_results, .code = update_code};

}  // namespace

PreparedUpdate::PreparedUpdate(const FusedUpdate& update, const SlotTensors& tensors, const Tensor& gradient)
    : update_(update), gradient_(&value_of(gradient, "step")), next_(tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) check_fits(*gradient_, node_of(tensors[i]));
  if (gradient_->layout == Layout::contiguous) return;
  row_major_ = leaf(gradient, nullptr, false);
  gradient_ = &node_of(row_major_);
}

inline UpdateArrays PreparedUpdate::arrays() const {
  UpdateArrays arrays{.gradient = gradient_->data, .before = {}, .after = {}};
  for (std::size_t i = 0; i < next_.size(); ++i) {
    arrays.before[i] = next_.before(i).data;
    arrays.after[i] = next_.after(i);
  }
  return arrays;
}

void PreparedUpdate::apply_all(std::span<PreparedUpdate> updates) {
  std::int64_t groups = 0;
  double nanoseconds = 0;
  for (const PreparedUpdate& update : updates) {
    groups += kernels::divide_up(update.gradient_->size, update_group);
    nanoseconds += nanoseconds_for(*update.gradient_, update.next_.size());
  }
  kernels::parallel_for(groups, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t first = 0;
    for (const PreparedUpdate& update : updates) {
      update_groups(update.update_, update.arrays(), *update.gradient_, {begin - first, end - first});
      first += kernels::divide_up(update.gradient_->size, update_group);
    }
  });
  for (PreparedUpdate& update : updates) update.next_.commit();
}

void fused_update(const FusedUpdate& update, optim::Slot& slot, const Tensor& gradient) {
  PreparedUpdate prepared(update, SlotTensors::as_shown(slot), gradient);
  PreparedUpdate::apply_all({&prepared, 1});
}

PoolVector<Tensor> next_values(const UpdateKernels& kernels, const Tensor& coefficients, const Tensor& gradient,
                               std::span<const Tensor> arrays) {
  PoolVector<Node*> inputs{&node_of(coefficients), &node_of(gradient)};
  for (const Tensor& array : arrays) check_fits(node_of(gradient), *inputs.emplace_back(&node_of(array)));
  const Shape holds_nothing;
  return results_of(run(use<update_op>(), inputs, Attributes::of(&kernels), &holds_nothing), inputs);
}

}  // namespace pullback::detail
