#include "core/op.hpp"

#include <algorithm>

#include "base/float_traps.hpp"
#include "core/layout.hpp"

namespace pullback::detail {
namespace {

/// A smaller result is transposed within the first cache, and machine code writes only row-major ones.
constexpr std::int64_t least_to_keep_layout = 1 << 13;

Traits ages_from(Traits found) {
  return (found | found >> 2) & (trait::made_from_differentiated | trait::made_from_spent);
}

[[gnu::noinline]] void pass_traits_on(Node& result, Inputs inputs, Traits found) {
  Traits traits = is_float(result.dtype) ? found & trait::selective : 0;
  const auto is_firm = [](const Node* input) { return is_float(input->dtype) && !input->has(trait::weak); };
  if ((found & trait::weak) != 0 && result.dtype == f64 && std::ranges::none_of(inputs, is_firm)) traits |= trait::weak;
  if (result.tracked) traits |= ages_from(found);
  result.traits.store(traits, std::memory_order_relaxed);
}

}  // namespace

bool RuleInputs::wants_selection() const {
  const Node* under = node.inputs()[wanted];
  for (int views = 0; views < 4 && under->input_count > 0 && under->op->view != nullptr && !is_custom(*under); ++views)
    under = under->inputs()[0];
  return under->depth > 0;
}

const Tensor& RuleInputs::value(std::size_t slot, bool declared) const {
  if (!declared) fail(node.op->name, "its derivative rule reads a value that its definition does not declare");
  return *values_[slot];
}

Tensor RuleInputs::any_input(std::size_t i) const {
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

bool add_to_all_ops(const Op& op) {
  all_ops().push_back(&op);
  return true;
}

std::int64_t lay_out_view(Node& result, const Node& input) {
  const std::int64_t offset = result.op->view(result, input);
  classify_layout(result);
  return offset;
}

namespace {

[[gnu::noinline]] void run_without_traps(const Node& result, Inputs inputs) {
  const kernels::NoFloatTraps quiet;
  result.op->kernel(result, inputs);
}

[[gnu::always_inline]] inline void compute_in_place(Node& result, Inputs inputs, bool traps_are_masked) {
  const Op& op = *result.op;
  if (op.view != nullptr) return share_value(result, *inputs[0], lay_out_view(result, *inputs[0]));
  allocate_value(result);
  if (result.size == 0) return;
  // Plain arithmetic on one element raises only what C++ would, and is too short to pay for the guard.
  const bool is_safe =
      traps_are_masked || op.needs_no_trap_guard || (result.size == 1 && is_pointwise(op) && op.element_cost < 0.3);
  if (is_safe) {
    op.kernel(result, inputs);
  } else {
    run_without_traps(result, inputs);
  }
}

}  // namespace

void compute(Node& result, Inputs inputs) { compute_in_place(result, inputs, modes.traps_are_masked); }

void evaluate(Node& result, Inputs inputs) {
  for (const Node* input : inputs) ensure_value(*input);
  compute(result, inputs);
}

Tensor run(const Op& op, Inputs inputs, const Attributes& attributes, const Shape* shape) {
  const Node& first = *inputs.front();
  Tensor tensor = new_node(&op, shape != nullptr ? *shape : first.shape, first.dtype);
  Node& result = *Access::node(tensor);
  result.attributes = attributes;

  // One pass over the inputs finds all that is needed of them.
  const bool is_elementwise = is_pointwise(op);
  Traits found = op.selects ? trait::selective : 0;
  Reads saved = 0;
  bool has_tracked = false, is_waiting = false, are_alike = is_elementwise;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Node& input = *inputs[i];
    found |= input.traits.load(std::memory_order_relaxed);
    is_waiting |= !input.is(ValueState::ready);
    has_tracked |= input.tracked;
    saved |= input.tracked ? op.reads[std::min<std::size_t>(i, 2)] : 0;
    are_alike = are_alike && (i == 0 || input.rank() == 0 || input.shape == first.shape);
  }
  if (is_elementwise) result.dtype = op.result_dtype.value_or(inputs.back()->dtype);
  if (!are_alike && op.shape != nullptr) op.shape(result, inputs);
  result.size = are_alike ? first.size : checked_size(result.shape, op.name);
  if (is_elementwise && result.size >= least_to_keep_layout) follow_layout_of_operands(result, inputs);

  const Modes& own = modes;
  if (has_tracked && own.tracking && op.derivative != nullptr && is_float(result.dtype)) {
    result.tracked = true;
    link(result, inputs, saved);
  }
  if (found != 0) pass_traits_on(result, inputs, found);
  if (own.recorder != nullptr) {
    own.recorder->record(result, inputs);
  } else if (is_waiting) {
    evaluate(result, inputs);
  } else {
    compute_in_place(result, inputs, own.traps_are_masked);
  }
  return tensor;
}

void pass_ages_on(Node& result, Inputs inputs) {
  for (const Node* input : inputs) {
    if (const Traits ages = ages_from(input->traits.load(std::memory_order_relaxed))) result.traits |= ages;
  }
}

void hold_definition(Node& result, std::shared_ptr<const void> definition) {
  result.label = new Label{1, 0, "", std::move(definition)};
}

Tensor run_again(const Node& node, Inputs inputs) {
  Tensor result = run(*node.op, inputs, node.attributes, &node.shape);
  Node& own = node_of(result);
  set_chosen_traits(own, node.traits);
  if (node.identity() == 0) own.label = retain(node.label);
  return result;
}

}  // namespace pullback::detail

namespace pullback {

NoGrad::NoGrad() : was_tracking_(std::exchange(detail::modes.tracking, false)) {}

NoGrad::~NoGrad() { detail::modes.tracking = was_tracking_; }

DType default_dtype() { return detail::modes.default_dtype; }

DefaultDType::DefaultDType(DType dtype) : outer_(default_dtype()) {
  if (dtype != f32 && dtype != f64) detail::fail("DefaultDType", "the dtype must be f32 or f64, not ", dtype);
  detail::modes.default_dtype = dtype;
}

DefaultDType::~DefaultDType() { detail::modes.default_dtype = outer_; }

}  // namespace pullback
