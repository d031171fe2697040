#include "core/op.hpp"

#include <algorithm>

#include "core/layout.hpp"

namespace pullback::detail {
namespace {

void track(Node& result, Inputs inputs) {
  const Op& op = *result.op;
  if (op.derivative == nullptr || !is_float(result.dtype)) return;
  Reads saved = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]->tracked) continue;
    result.tracked = true;
    saved |= op.reads[std::min<std::size_t>(i, 2)];
  }
  if (result.tracked) link(result, inputs, saved);
}

}  // namespace

const Tensor& Rule::value(std::size_t slot, bool declared) const {
  if (!declared) fail(node.op->name, "its derivative rule reads a value that its definition does not declare");
  return *values_[slot];
}

Tensor Rule::any_input(std::size_t i) const {
  value(0, saves_input(node.saved, i));
  return *Borrowed(input(i));
}

Cost cost_of(const Node& result, Inputs inputs) {
  if (result.op->view != nullptr) return {};
  const auto bytes_of = [](const Node& node) {
    return static_cast<double>((node.layout == Layout::uniform ? 1 : node.size) * width_of(node.dtype));
  };
  Cost cost{static_cast<double>(std::max(result.size, inputs[0]->size)), bytes_of(result)};
  for (const Node* input : inputs) cost.bytes += bytes_of(*input);
  if (result.op->arithmetic != nullptr) cost.arithmetic = result.op->arithmetic(result, inputs);
  return cost;
}

std::vector<const Op*>& all_ops() {
  static std::vector<const Op*> ops;
  return ops;
}

std::int64_t lay_out_view(Node& result, const Node& input) {
  const std::int64_t offset = result.op->view(result, input);
  classify_layout(result);
  return offset;
}

void compute(Node& result, Inputs inputs) {
  if (result.op->view != nullptr) return share_value(result, *inputs[0], lay_out_view(result, *inputs[0]));
  allocate_value(result);
  if (result.size > 0) result.op->kernel(result, inputs);
}

void evaluate(Node& result, Inputs inputs) {
  for (const Node* input : inputs) settle(*input);
  compute(result, inputs);
}

Tensor run(const Op& op, Inputs inputs, const Attributes& attributes, const Shape* shape) {
  const Node& first = *inputs.front();
  Tensor tensor = new_node(&op, shape != nullptr ? *shape : first.shape, first.dtype);
  Node& result = *Access::node(tensor);
  result.attributes = attributes;
  if (op.shape != nullptr) op.shape(result, inputs);
  result.size = result.shape == first.shape ? first.size : checked_size(result.shape, op.name);

  if (modes.tracking) track(result, inputs);
  if (modes.recorder != nullptr) {
    modes.recorder->record(result, inputs);
  } else {
    evaluate(result, inputs);
  }
  return tensor;
}

}  // namespace pullback::detail

namespace pullback {

NoGrad::NoGrad() : was_tracking_(std::exchange(detail::modes.tracking, false)) {}

NoGrad::~NoGrad() { detail::modes.tracking = was_tracking_; }

}  // namespace pullback
