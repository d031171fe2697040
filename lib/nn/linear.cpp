#include <cmath>
#include <pullback/nn.hpp>
#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "core/node.hpp"
#include "core/option_checks.hpp"
#include "nn/weights.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

Linear::Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options)
    : weight(add_parameter(
          "weight", default_weights({positive("Linear", "outputs", outputs), positive("Linear", "inputs", inputs)},
                                    inputs, rng, options.dtype))),
      bias(options.bias ? add_parameter("bias", default_weights({outputs}, inputs, rng, options.dtype)) : Parameter()) {
}

Tensor Linear::forward(const Tensor& x) const { return affine_map(x, weight, bias, "Linear"); }

Sequential::Sequential(const std::vector<Activation>& stages) {
  for (const Activation& stage : stages) append(stage);
}

void Sequential::append(const Activation& stage) {
  if (!stage) fail("Sequential", "stage ", stages_.size(), " holds no function");
  stages_.push_back(add_module(std::to_string(stages_.size()), Activation(stage)));
}

std::size_t Sequential::checked(Index position) const {
  const std::int64_t count = std::ssize(stages_);
  if (position < -count || position >= count) fail("Sequential", "there is no stage ", position, " among ", count);
  return static_cast<std::size_t>(position < 0 ? position + count : position.value);
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = stages_.empty() ? unchanged(x) : x;
  for (const Activation& stage : stages_) value = stage(value);
  return value;
}

Mlp::Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options) {
  if (widths.empty()) fail("Mlp", "the list of widths is empty");
  for (std::size_t layer = 0; layer < widths.size(); ++layer) {
    append(Linear(layer == 0 ? inputs.value : widths[layer - 1], widths[layer], rng, {.dtype = options.dtype}));
    const Activation& activation = layer + 1 < widths.size() ? options.activation : options.output_activation;
    if (activation) append(activation);
  }
}

Tensor flatten(const Tensor& x) {
  const Node& node = node_of(x, "flatten");
  if (node.rank() == 0) fail("flatten", "needs a first axis to keep, but got ", node);
  return reshape(x, {node.extent(0), extent_product(node, 1, node.rank())});
}

PRelu::PRelu(Index channels, double slope, DType dtype)
    : weight(add_parameter("weight", full({positive("PRelu", "channels", channels)}, slope, dtype))) {}

Tensor PRelu::forward(const Tensor& x) const {
  const Node& node = node_of(x, "PRelu");
  Shape column;
  if (weight.size() > 1) {
    if (node.rank() < 2 || node.extent(1) != weight.size())
      fail("PRelu", "needs [batch, ", weight.size(), ", ...], but got ", node);
    column = column_of(weight.size(), node.rank() - 1);
  }
  return prelu(x, reshape(weight, column));
}

}  // namespace pullback::nn
