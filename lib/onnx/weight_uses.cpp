// A pass from the inputs onwards follows what each value is, such as the result of a layer or the spread of an
// activation, and notes the uses of operands that do not vary. A pass back then hands each use to whatever the operand
// was made from, since exporters transpose, slice and cast their weights. Last, a few tensors that are used as weights
// are known by their values to be none.
#include "onnx/weight_uses.hpp"

#include <cmath>
#include <ranges>

namespace pullback::detail::importing {

namespace {

/// The ways in which a value is used, as bits.
using Uses = unsigned;
constexpr Uses as_weight = 1;  ///< Whatever its shape.
constexpr Uses as_table = 2;
constexpr Uses as_bias = 4;
constexpr Uses as_scale = 8;
constexpr Uses as_factor = 16;  ///< It is multiplied into the value that has one of the other uses.

/// What a value is, so far as that says what may be applied to it next. Older opsets spell out a normalisation.
enum class Stage {
  other,
  statistic,   ///< A mean or a sum of an activation.
  spread,      ///< The root of one.
  centred,     ///< An activation less a statistic, which may be scaled.
  normalised,  ///< An activation over its spread, which may be scaled or given a bias.
  weighted,    ///< The result of a layer, which may be given a bias.
};

bool only_moves_elements(const GraphNode& step) {
  return std::ranges::count(element_moving_operators, step.type) > 0 ||
         is_any_of(step.type, {"CastLike", "QuantizeLinear", "DequantizeLinear"});
}

class UseFinder {
 public:
  UseFinder(const Graph& graph, const DataFlow& flow)
      : graph_(graph), flow_(flow), uses_(graph.values.size()), stages_(graph.values.size()) {}

  std::vector<Uses> find() && {
    for (const GraphNode* step : flow_.steps) {
      const Stage stage = visit(*step);
      if (step->outputs[0] != no_value) stages_[step->outputs[0]] = stage;
    }
    for (const GraphNode* step : std::views::reverse(flow_.steps)) hand_back(*step);
    return std::move(uses_);
  }

 private:
  void note(const GraphNode& step, std::initializer_list<std::size_t> inputs, Uses use) {
    for (const std::size_t i : inputs) {
      if (has_input(step, i) && !flow_.varies[step.inputs[i]]) uses_[step.inputs[i]] |= use;
    }
  }

  static bool has_input(const GraphNode& step, std::size_t i) {
    return i < step.inputs.size() && step.inputs[i] != no_value;
  }
  Stage stage_of(const GraphNode& step, std::size_t i) const { return stages_[step.inputs[i]]; }
  bool varies(const GraphNode& step, std::size_t i) const { return flow_.varies[step.inputs[i]]; }

  Stage visit(const GraphNode& step) {
    const std::string& type = step.type;
    if (only_moves_elements(step)) return stage_of(step, 0);
    if (is_any_of(type, {"MatMul", "Gemm", "Einsum"})) return visit_product(step);
    if (is_any_of(type, {"Conv", "ConvTranspose"})) {
      note(step, {1, 2}, as_weight);
      return has_input(step, 2) ? Stage::other : Stage::weighted;
    }
    if (type.ends_with("Normalization")) {
      note(step, {1, 2}, as_weight);
      return Stage::normalised;
    }
    if (is_any_of(type, {"RNN", "GRU", "LSTM"})) note(step, {1, 2, 3, 7}, as_weight);
    if (type == "PRelu") note(step, {1}, as_weight);
    if (type.starts_with("Gather") && !is_stored_scalar(step.inputs[1])) note(step, {0}, as_table);
    if (!flow_.varies[step.outputs[0]] && type != "Add") return Stage::other;
    if (type == "ReduceL2") return Stage::spread;
    if (type.starts_with("Reduce") || type == "GlobalAveragePool") return Stage::statistic;
    return visit_arithmetic(step);
  }

  bool is_stored_scalar(ValueId id) const {
    const Tensor& value = graph_.values[id].tensor;
    return value.defined() && value.rank() == 0;
  }

  Stage visit_product(const GraphNode& step) {
    if (gives_angles(step.outputs[0])) return Stage::other;
    const std::size_t factors = step.type == "Gemm" ? 2 : step.inputs.size();
    bool has_weight = false;
    for (std::size_t i = 0; i < factors; ++i) {
      // Where nothing varies, a layer is being applied to a table, and by custom the table comes first.
      const bool is_table = i == 0 && !flow_.varies[step.outputs[0]];
      if (varies(step, i) || is_table) continue;
      note(step, {i}, as_weight);
      has_weight = true;
    }
    if (!has_weight) return Stage::other;
    if (!has_input(step, factors)) return Stage::weighted;
    note(step, {factors}, as_bias);
    return Stage::other;
  }

  /// Whether both the sine and the cosine of a value are taken, as of positions times RoPE's frequencies.
  bool gives_angles(ValueId product) const {
    constexpr std::size_t farthest = 16;
    std::vector<ValueId> reached{product};
    bool has_sine = false;
    bool has_cosine = false;
    for (std::size_t i = 0; i < std::min(reached.size(), farthest); ++i) {
      for (const GraphNode* reader : flow_.readers[reached[i]]) {
        has_sine = has_sine || reader->type == "Sin";
        has_cosine = has_cosine || reader->type == "Cos";
        if (only_moves_elements(*reader) || is_any_of(reader->type, {"Concat", "Tile"}))
          reached.push_back(reader->outputs[0]);
      }
    }
    return has_sine && has_cosine;
  }

  bool is_of_statistics(const GraphNode& step) const {
    return flow_.varies[step.outputs[0]] && std::ranges::all_of(step.inputs, [&](ValueId id) {
             return !flow_.varies[id] || stages_[id] == Stage::statistic || stages_[id] == Stage::spread;
           });
  }

  Stage visit_arithmetic(const GraphNode& step) {
    if (!is_any_of(step.type, {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Max", "Clip"}))
      return Stage::other;
    if (is_of_statistics(step)) return visit_statistics(step);
    if (step.type == "Sub") return stage_of(step, 1) == Stage::statistic ? Stage::centred : Stage::other;
    if (step.type == "Div") return stage_of(step, 1) == Stage::spread ? Stage::normalised : Stage::other;
    if (step.type == "Mul") return visit_scaling(step);
    return step.type == "Add" ? visit_sum(step) : Stage::other;
  }

  /// TensorFlow writes a normalisation as x · s + (bias − mean · s), where s is scale / spread.
  Stage visit_statistics(const GraphNode& step) {
    const bool has_spread = std::ranges::any_of(step.inputs, [&](ValueId id) { return stages_[id] == Stage::spread; });
    if (has_spread && step.type == "Mul") note(step, {0, 1}, as_scale);
    if (has_spread && step.type == "Sub") note(step, {0}, as_bias);
    return has_spread || is_any_of(step.type, {"Sqrt", "Pow"}) ? Stage::spread : Stage::statistic;
  }

  Stage visit_scaling(const GraphNode& step) {
    for (std::size_t i = 0; i < 2; ++i) {
      const Stage stage = stage_of(step, i);
      if (stage == Stage::spread) return Stage::normalised;
      if ((stage == Stage::normalised || stage == Stage::centred) && !varies(step, 1 - i)) {
        note(step, {1 - i}, as_scale);
        return Stage::weighted;
      }
    }
    return Stage::other;
  }

  Stage visit_sum(const GraphNode& step) {
    // A recurrent cell adds two products before their bias.
    if (stage_of(step, 0) == Stage::weighted && stage_of(step, 1) == Stage::weighted) return Stage::weighted;
    for (std::size_t i = 0; i < 2; ++i) {
      const Stage stage = stage_of(step, i);
      if (stage == Stage::weighted || stage == Stage::normalised) note(step, {1 - i}, as_bias);
    }
    return Stage::other;
  }

  void hand_back(const GraphNode& step) {
    if (reads_only_shape(step) || is_any_of(step.type, {"Sin", "Cos"})) return;
    Uses uses = 0;
    for (const ValueId id : step.outputs) uses |= id != no_value ? uses_[id] : 0;
    if (uses == 0) return;
    if (is_any_of(step.type, {"Mul", "Div"})) uses |= as_factor;
    for (const ValueId id : step.inputs) uses_[id] |= uses;
  }

  const Graph& graph_;
  const DataFlow& flow_;
  std::vector<Uses> uses_;
  std::vector<Stage> stages_;
};

bool holds_zeros_and_ones(const Tensor& value) {
  return all((value == 0) | (value == 1)).item() != 0 && max(value).item() != min(value).item();
}

/// As a causal mask is, or a matrix that averages over the past.
bool is_triangular(const Tensor& value) {
  const Shape shape = value.shape();
  if (shape.size() < 2 || shape[-1] < 3 || shape[-1] != shape[-2]) return false;
  const Tensor first = reshape(value, {-1, shape[-1], shape[-1]})[0];
  if (first.at({0, -1}) != 0 && first.at({-1, 0}) != 0) return false;
  const Tensor lower = tril(ones(first.shape(), f32)) != 0;
  return all((value != 0) == lower).item() != 0 || all((value != 0) == transpose(lower)).item() != 0;
}

/// The first column of a table of sinusoids has a frequency of 1, so it holds sin p or cos p at position p.
bool is_table_of_sinusoids(const Tensor& value) {
  if (value.rank() < 2) return false;
  const Tensor rows = reshape(value, {-1, value.shape()[-1]});
  const std::int64_t count = std::min<std::int64_t>(rows.shape()[0], 8);
  if (count < 3) return false;
  const Tensor column = slice(select(rows, 1, 0), 0, 0, count);
  const Tensor positions = arange(count).to(f32);
  constexpr double rounding_of_bf16 = 4e-3;
  const auto is_near = [&](const Tensor& wave) { return max(abs(column - wave)).item() < rounding_of_bf16; };
  return is_near(sin(positions)) || is_near(cos(positions));
}

bool suits(Uses uses, const Tensor& value) {
  const Shape shape = value.shape();
  const bool is_vector = std::ranges::count_if(shape, [](std::int64_t extent) { return extent > 1; }) <= 1;
  const bool is_weight = (uses & as_weight) != 0;
  const bool is_table = (uses & as_table) != 0 && value.rank() > 1;
  const bool is_bias = (uses & as_bias) != 0 && is_vector;
  const bool is_scale = (uses & as_scale) != 0 && is_vector && value.size() > 1;
  if (!is_weight && !is_table && !is_bias && !is_scale) return false;
  if ((uses & as_factor) != 0 && (value.size() == 1 || holds_zeros_and_ones(value))) return false;
  return !is_triangular(value) && !is_table_of_sinusoids(value);
}

}  // namespace

std::vector<bool> used_as_weights(const Graph& graph, const DataFlow& flow) {
  const std::vector<Uses> uses = UseFinder(graph, flow).find();
  std::vector<bool> is_weight(uses.size());
  for (const Initializer& stored : graph.initializers) {
    const Tensor& value = graph.values[stored.id].tensor;
    is_weight[stored.id] = is_float(value.dtype()) && value.size() > 0 && suits(uses[stored.id], value);
  }
  return is_weight;
}

}  // namespace pullback::detail::importing
