#include "ops/support/promotion.hpp"
#include "core/failure.hpp"
#include "pullback/ops/shapes.hpp"

namespace pullback::detail {

Promotion common_dtype(std::span<const Operand* const> operands, Domain domain, std::string_view caller) {
  bool has_f64 = false;
  bool has_f32 = false;
  bool needs_float = domain == Domain::floats;
  bool has_i64 = domain == Domain::numbers;
  for (const Operand* operand : operands) {
    const Node* node = operand->tensor() == nullptr ? nullptr : &node_of(*operand->tensor(), caller);
    const DType dtype = node != nullptr ? node->dtype : operand->number().dtype;
    // Finite differences narrow nothing.
    const bool is_firm = node != nullptr && (!node->has(trait::weak) || modes.checking);
    has_f64 |= is_firm && dtype == f64;
    has_f32 |= widened(dtype) == f32;
    needs_float |= dtype == f64;
    has_i64 |= dtype == i64;
  }
  if (has_f64 || has_f32) return has_f64 ? f64 : f32;
  if (needs_float) return {f64, true};
  return has_i64 ? i64 : boolean;
}

Tensor convert(const Operand& operand, Promotion dtype) {
  const Tensor* tensor = operand.tensor();
  if (tensor != nullptr && node_of(*tensor).dtype == dtype) return *tensor;
  const auto from_number = [&] {
    return is_half(dtype) ? literal(operand.number(), f64).to(dtype) : literal(operand.number(), dtype);
  };
  Tensor converted = tensor != nullptr ? tensor->to(dtype) : from_number();
  if (dtype.is_weak) node_of(converted).add(trait::weak);
  return converted;
}

Tensor constant_like(const Tensor& like, const Shape& shape, double value) {
  return broadcast_to(convert(value, Promotion(node_of(like))), shape);
}

Promotion common_dtype(std::span<const Tensor> tensors, Domain domain, std::string_view caller) {
  if (tensors.empty()) fail(caller, "needs at least one tensor");
  const PoolVector<Operand> operands(tensors.begin(), tensors.end());
  PoolVector<const Operand*> each;
  for (const Operand& operand : operands) each.push_back(&operand);
  return common_dtype(each, domain, caller);
}

Tensor run_converted(const Op& op, std::span<const Tensor> tensors, Promotion dtype, const Attributes& attributes,
                     const Shape* shape) {
  PoolVector<Tensor> converted;
  PoolVector<Node*> nodes;
  for (const Tensor& tensor : tensors) nodes.push_back(&node_of(converted.emplace_back(convert(tensor, dtype))));
  return run(op, nodes, attributes, shape);
}

Tensor run_promoted(const Op& op, Domain domain, std::span<const Operand* const> operands,
                    const Attributes& attributes) {
  const Promotion dtype = common_dtype(operands, domain, op.name);
  std::array<Tensor, kernels::most_operands> converted;
  std::array<Node*, kernels::most_operands> nodes{};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor* tensor = operands[i]->tensor();
    if (tensor == nullptr || Access::node(*tensor)->dtype != dtype) {
      converted[i] = convert(*operands[i], dtype);
      tensor = &converted[i];
    }
    nodes[i] = Access::node(*tensor);
  }
  return run(op, {nodes.data(), operands.size()}, attributes);
}

}  // namespace pullback::detail
