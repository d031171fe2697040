#include "ops/promotion.hpp"
#include "core/failure.hpp"

namespace pullback::detail {

DType common_dtype(std::span<const Operand* const> operands, Domain domain, std::string_view caller) {
  std::array<bool, 4> tensors{};
  std::array<bool, 4> numbers{};
  for (const Operand* operand : operands) {
    if (operand->tensor() != nullptr) {
      tensors[static_cast<std::size_t>(node_of(*operand->tensor(), caller).dtype)] = true;
    } else {
      numbers[static_cast<std::size_t>(operand->number().dtype)] = true;
    }
  }
  const auto has = [](const std::array<bool, 4>& seen, DType dtype) { return seen[static_cast<std::size_t>(dtype)]; };
  if (has(tensors, f64)) return f64;
  if (has(tensors, f32)) return f32;
  // f32 would round integers past 2²⁴, but holds booleans exactly.
  if (domain == Domain::floats || has(numbers, f64)) return has(tensors, i64) ? f64 : f32;
  return domain == Domain::numbers || has(tensors, i64) || has(numbers, i64) ? i64 : boolean;
}

DType common_dtype(std::span<const Tensor> tensors, Domain domain, std::string_view caller) {
  if (tensors.empty()) fail(caller, "needs at least one tensor");
  const PoolVector<Operand> operands(tensors.begin(), tensors.end());
  PoolVector<const Operand*> each;
  for (const Operand& operand : operands) each.push_back(&operand);
  return common_dtype(each, domain, caller);
}

Tensor run_converted(const Op& op, std::span<const Tensor> tensors, DType dtype, const Attributes& attributes,
                     const Shape* shape) {
  PoolVector<Tensor> converted;
  PoolVector<Node*> nodes;
  for (const Tensor& tensor : tensors) nodes.push_back(&node_of(converted.emplace_back(tensor.to(dtype))));
  return run(op, nodes, attributes, shape);
}

Tensor run_promoted(const Op& op, Domain domain, std::span<const Operand* const> operands,
                    const Attributes& attributes) {
  const DType dtype = common_dtype(operands, domain, op.name);
  std::array<Tensor, Node::inline_inputs> converted;
  std::array<Node*, Node::inline_inputs> nodes{};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor* tensor = operands[i]->tensor();
    if (tensor == nullptr || Access::node(*tensor)->dtype != dtype)
      tensor = &(converted[i] = convert(*operands[i], dtype));
    nodes[i] = Access::node(*tensor);
  }
  return run(op, {nodes.data(), operands.size()}, attributes);
}

}  // namespace pullback::detail
