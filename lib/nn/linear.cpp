#include <cmath>
#include <pullback/nn.hpp>
#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/node.hpp"
#include "core/settings.hpp"

namespace pullback::nn {

using namespace detail;

Linear::Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options) {
  check_positive("Linear", "inputs", inputs);
  check_positive("Linear", "outputs", outputs);
  const double bound = 1 / std::sqrt(static_cast<double>(inputs.value));
  weight = add_parameter("weight", (2 * rand({outputs, inputs}, rng, options.dtype) - 1) * bound);
  if (options.bias) bias = add_parameter("bias", (2 * rand({outputs}, rng, options.dtype) - 1) * bound);
}

Tensor Linear::forward(const Tensor& x) const {
  const Node& input = node_of(x, "Linear");
  const Tensor& weights = Access::value(weight);
  if (input.rank() == 0 || input.shape[-1] != node_of(weights).extent(1)) {
    fail("Linear", "the input's last axis must match the weight's: ", input, " against ", node_of(weights));
  }
  const Tensor product = matmul(x, transpose(weights));
  return bias.defined() ? product + bias : product;
}

Mlp::Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options) {
  if (widths.empty()) fail("Mlp", "the list of widths is empty");
  for (std::size_t layer = 0; layer < widths.size(); ++layer) {
    append(Linear(layer == 0 ? inputs.value : widths[layer - 1], widths[layer], rng, {.dtype = options.dtype}));
    const Activation& activation = layer + 1 < widths.size() ? options.activation : options.output_activation;
    if (activation) append(activation);
  }
}

}  // namespace pullback::nn
