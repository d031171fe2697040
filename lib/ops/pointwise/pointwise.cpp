#include "ops/pointwise/pointwise.hpp"

#include "base/parallel.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"

namespace pullback::detail {

void pointwise_shape(Node& result, Inputs inputs) {
  for (const Node* input : inputs.subspan(1)) {
    if (input->shape == result.shape || broadcast_into(result.shape, input->shape)) continue;
    std::string shapes;
    for (const Node* each : inputs) shapes += (shapes.empty() ? "" : " and ") + describe(*each);
    fail(result.op->name, "shapes do not broadcast: ", shapes);
  }
}

namespace {

/// A scattered block that repeats throughout, as a transposed mask does, is gathered once. It is then one row.
void gather_repeated_block(kernels::Source& source, std::optional<kernels::Scratch<std::byte>>& copy) {
  const kernels::Strided whole = source.layout;
  if (whole.rank < 2 || whole.strides[0] != 0 || whole.extents[0] < 8) return;
  const std::size_t last = whole.rank - 1;
  const bool has_long_rows = whole.strides[last] <= 1 && whole.extents[last] >= kernels::least_common_row;
  if (has_long_rows || (whole.rank == 2 && whole.strides[1] == 1)) return;
  kernels::Strided block;
  for (std::size_t axis = 1; axis < whole.rank; ++axis) block.append(whole.extents[axis], whole.strides[axis]);
  kernels::gather_all({source.data, source.width, block}, copy.emplace(block.size() * source.width).data());
  source.data = copy->data();
  source.layout = {};
  source.layout.append(whole.extents[0], 0);
  source.layout.append(block.size(), 1);
}

[[gnu::noinline]] void map_any_layout(kernels::Loop loop, const Node& result, Inputs inputs) {
  std::array<kernels::Source, kernels::most_operands> sources;
  std::array<std::optional<kernels::Scratch<std::byte>>, kernels::most_operands> copies;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    new (&sources[i])
        kernels::Source{inputs[i]->elements<std::byte>(), width_of(inputs[i]->dtype), in_order_of(result, *inputs[i])};
    gather_repeated_block(sources[i], copies[i]);
  }
  kernels::map_elements(loop, {sources.data(), inputs.size()}, result.data, width_of(result.dtype), result.size,
                        result.op->element_cost);
}

template <std::size_t count>
void map_operands(const Node& result, std::span<Node* const, count> inputs) {
  const kernels::Loop loop = loop_of(*result.op, inputs.back()->dtype);
  std::array<const void*, kernels::most_operands> operands{};
  unsigned uniform = 0;
  bool direct = static_cast<double>(result.size) * result.op->element_cost < kernels::least_parallel_nanoseconds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Node& input = *inputs[i];
    operands[i] = input.data;
    if (input.size == 1 || input.layout == Layout::uniform) {
      uniform |= 1U << i;
    } else if (input.size != result.size || input.layout != Layout::contiguous) {
      direct = false;
    }
  }
  if (direct) return loop(operands.data(), uniform, result.data, result.size);
  map_any_layout(loop, result, inputs);
}

}  // namespace

bool pointwise_code(CodeWriter& w, const Node& result, Inputs inputs) {
  if (!is_coded(result.dtype)) return false;
  std::array<kernels::Elements, kernels::most_operands> operands;
  for (std::size_t i = 0; i < inputs.size(); ++i) operands[i] = w.read(i, result.shape);
  const bool is_double = result.dtype == f64;
  w.write(kernels::mapped(w.code, is_double, std::span(operands).first(inputs.size()),
                          [&](std::span<kernels::Bundle> x) { return result.op->formula(x, is_double); }));
  return true;
}

void pointwise_kernel(const Node& result, Inputs inputs) {
  if (inputs.size() == 2) return map_operands(result, inputs.first<2>());
  if (inputs.size() == 1) return map_operands(result, inputs.first<1>());
  if (inputs.size() == 3) {
    map_operands(result, inputs.first<3>());
  } else {
    map_operands(result, inputs.first<4>());
  }
}

hlo::Value lowered_in_f64(const LoweredOp& op, std::string_view name) {
  hlo::Values wide;
  for (const hlo::Value x : op.x) wide.push_back(hlo::convert(x, hlo::Scalar::f64));
  return hlo::convert(hlo::apply(name, wide, wide[0].type()), op.scalar());
}

}  // namespace pullback::detail
