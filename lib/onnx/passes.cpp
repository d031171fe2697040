// What is worked out once about a graph that has been read.
#include <cmath>
#include <numbers>
#include <ranges>
#include <set>

#include "onnx/runtime/graph.hpp"
#include "onnx/runtime/packed_weight.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

/// Its inputs, and all that its branches read.
std::vector<ValueId> values_read_by(const Step& step) {
  std::vector<ValueId> read = step.inputs;
  for (const Body& branch : step.branches) {
    read.insert(read.end(), branch.outputs.begin(), branch.outputs.end());
    for (const Step& inner : branch.steps) std::ranges::copy(values_read_by(inner), std::back_inserter(read));
  }
  return read;
}

bool reads_only_shape(const Step& step) { return step.type == "Shape" || step.type == "Size"; }

/// Finds x · (erf(x / √2) + 1) · ½, with its factors in any order.
class GeluFinder {
 public:
  explicit GeluFinder(const Graph& graph) : values_(graph.values), makers_(values_.size()) {
    for (const ValueId id : graph.optional_input_ids) values_[id] = {};  // A call may give another number.
    for (const Step& step : graph.body.steps) makers_[step.outputs[0]] = &step;
  }

  /// The x, or `no_value`.
  ValueId argument_of(const Step& product) const {
    for (std::size_t i = 0; product.type == "Mul" && i < 2; ++i) {
      const Step* const inner = made_by("Mul", product.inputs[i]);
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
  const Step* made_by(std::string_view type, ValueId id) const {
    return makers_[id] != nullptr && makers_[id]->type == type ? makers_[id] : nullptr;
  }

  bool is_number(ValueId id, double number) const {
    const Tensor& value = values_[id].tensor;
    return value.defined() && value.rank() == 0 && (value.dtype() == f32 || value.dtype() == f64) &&
           value.item() == scalar(number).to(value.dtype()).item();
  }

  bool is_twice_cdf(ValueId id, ValueId x) const {
    const Step* const total = made_by("Add", id);
    const Step* const odd =
        total != nullptr && is_number(total->inputs[1], 1) ? made_by("Erf", total->inputs[0]) : nullptr;
    const Step* const scaled = odd != nullptr ? made_by("Div", odd->inputs[0]) : nullptr;
    return scaled != nullptr && scaled->inputs[0] == x && is_number(scaled->inputs[1], std::numbers::sqrt2);
  }

  std::vector<Value> values_;
  std::vector<const Step*> makers_;
};

}  // namespace

void assign_roles(Graph& graph, const std::vector<std::string>& also_parameters) {
  std::vector<bool> varies(graph.values.size()), is_setting(varies), is_statistic(varies);
  for (const ValueId id : graph.input_ids) varies[id] = true;
  const auto does_vary = [&](const Step& step) {
    return !reads_only_shape(step) && std::ranges::any_of(values_read_by(step), [&](ValueId id) { return varies[id]; });
  };
  for (const Step& step : graph.body.steps) {
    if (!does_vary(step)) continue;
    for (const ValueId id : step.outputs) varies[id] = id != no_value;
  }
  // What a setting is worked out from is a setting too, unless the model's inputs have a part in it.
  const auto mark = [&](const auto& self, const Body& body) -> void {
    for (const Step& step : std::views::reverse(body.steps)) {
      for (const Body& branch : step.branches) self(self, branch);
      if (step.row == nullptr || reads_only_shape(step)) continue;
      const auto gives = [&](const std::vector<bool>& marks) {
        return std::ranges::any_of(step.outputs, [&](ValueId id) { return id != no_value && marks[id]; }) &&
               !does_vary(step);
      };
      const bool gives_setting = gives(is_setting), gives_statistic = gives(is_statistic);
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        const unsigned bit = i < 32 ? 1U << i : 0;
        if (gives_setting || (step.row->constant_inputs & bit) != 0) is_setting[step.inputs[i]] = true;
        if (gives_statistic || (step.row->statistic_inputs & bit) != 0) is_statistic[step.inputs[i]] = true;
      }
    }
  };
  mark(mark, graph.body);

  std::set<std::string> wanted(also_parameters.begin(), also_parameters.end());
  for (auto& [name, id, role] : graph.initializers) {
    const Tensor& value = graph.values[id].tensor;
    if (!is_float(value.dtype())) continue;
    // Exporters store the numbers in formulas as scalars, and masks with infinities.
    if (value.rank() > 0 && value.size() > 0 && !is_setting[id] && all(isfinite(value)).item() != 0)
      role = is_statistic[id] ? Initializer::Role::buffer : Initializer::Role::parameter;
    if (wanted.erase(name) > 0) role = Initializer::Role::parameter;
  }
  if (!wanted.empty()) reject("no stored tensor of floats is named \"", printable(*wanted.begin()), "\"");
}

void pack_constant_weights(Graph& graph) {
  const auto offer = [&](Value& value) {
    if (value.tensor.rank() == 2 && is_float(value.tensor.dtype()))
      value.packed = graph.packed_weights.emplace_back(std::make_shared<PackedWeight>(value.tensor)).get();
  };
  for (const Initializer& stored : graph.initializers) offer(graph.values[stored.id]);
  // A table of embeddings often serves as the last layer too, through a Transpose.
  std::erase_if(graph.body.steps, [&](const Step& step) {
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
  for (Step& step : graph.body.steps) {
    const ValueId x = finder.argument_of(step);
    if (x == no_value) continue;
    NodeSettings none;
    const Operator* const row = find_operator("Gelu");
    step = {"Gelu", step.name, {x}, step.outputs, row, row->bind(none)};
  }
}

void schedule(Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  for (const ValueId id : graph.body.outputs) is_needed[id] = true;
  std::vector<Step> kept;
  for (Step& step : std::views::reverse(graph.body.steps)) {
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
