#include "onnx/passes.hpp"

#include <numbers>
#include <ranges>

#include "onnx/data_flow.hpp"
#include "onnx/runtime/packed_weight.hpp"

namespace pullback::detail::importing {

namespace {

/// Finds x · (erf(x / √2) + 1) · ½, with its factors in any order.
class GeluFinder {
 public:
  explicit GeluFinder(const Graph& graph) : values_(graph.values), makers_(values_.size()) {
    for (const ValueId id : graph.optional_input_ids) values_[id] = {};  // A call may give another number.
    for (const GraphNode& step : graph.body.steps) makers_[step.outputs[0]] = &step;
  }

  /// The x, or `no_value`.
  ValueId argument_of(const GraphNode& product) const {
    for (std::size_t i = 0; product.type == "Mul" && i < 2; ++i) {
      const GraphNode* const inner = made_by("Mul", product.inputs[i]);
      if (inner == nullptr) continue;
      std::array factors{inner->inputs[0], inner->inputs[1], product.inputs[1 - i]};
      std::ranges::sort(factors);
      do {
        if (is_number(factors[0], 0.5) && is_twice_cdf(factors[1], factors[2])) return factors[2];
      } while (std::ranges::next_permutation(factors).found);
    }
    return no_value;
  }

 private:
  const GraphNode* made_by(std::string_view type, ValueId id) const {
    return makers_[id] != nullptr && makers_[id]->type == type ? makers_[id] : nullptr;
  }

  bool is_number(ValueId id, double number) const {
    const Tensor& value = values_[id].tensor;
    return value.defined() && value.rank() == 0 && (value.dtype() == f32 || value.dtype() == f64) &&
           value.item() == scalar(number).to(value.dtype()).item();
  }

  bool is_twice_cdf(ValueId id, ValueId x) const {
    const GraphNode* const total = made_by("Add", id);
    const GraphNode* const odd =
        total != nullptr && is_number(total->inputs[1], 1) ? made_by("Erf", total->inputs[0]) : nullptr;
    const GraphNode* const scaled = odd != nullptr ? made_by("Div", odd->inputs[0]) : nullptr;
    return scaled != nullptr && scaled->inputs[0] == x && is_number(scaled->inputs[1], std::numbers::sqrt2);
  }

  std::vector<Value> values_;
  std::vector<const GraphNode*> makers_;
};

}  // namespace

void pack_constant_weights(Graph& graph) {
  const auto offer = [&](Value& value) {
    if (value.tensor.rank() == 2 && is_float(value.tensor.dtype()))
      value.packed = graph.packed_weights.emplace_back(std::make_shared<PackedWeight>(value.tensor)).get();
  };
  for (const Initializer& stored : graph.initializers) offer(graph.values[stored.id]);
  // A table of embeddings often serves as the last layer too, through a Transpose.
  std::erase_if(graph.body.steps, [&](const GraphNode& step) {
    if ((step.type != "Transpose" && step.type != "Identity") || graph.values[step.inputs[0]].packed == nullptr)
      return false;
    if (std::ranges::count(graph.optional_input_ids, step.inputs[0]) > 0) return false;
    run_steps({{step}, {}}, graph.values);
    offer(graph.values[step.outputs[0]]);
    return true;
  });
}

void fuse_gelus(Graph& graph) {
  const GeluFinder finder(graph);
  for (GraphNode& step : graph.body.steps) {
    const ValueId x = finder.argument_of(step);
    if (x == no_value) continue;
    NodeSettings none;
    const Operator* const row = find_operator("Gelu");
    step = {"Gelu", step.name, {x}, step.outputs, row, row->bind(none)};
  }
}

void schedule(Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  is_needed[no_value] = true;
  for (const ValueId id : graph.body.outputs) is_needed[id] = true;
  std::vector<GraphNode> kept;
  for (GraphNode& step : std::views::reverse(graph.body.steps)) {
    if (std::ranges::none_of(step.outputs, [&](ValueId id) { return id != no_value && is_needed[id]; })) continue;
    std::vector<ValueId> touched = values_read_by(step);
    touched.insert(touched.end(), step.outputs.begin(), step.outputs.end());
    for (const ValueId id : touched) {
      if (!is_needed[id]) step.expiring.push_back(id);
      is_needed[id] = true;
    }
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  graph.body.steps = std::move(kept);
}

}  // namespace pullback::detail::importing
