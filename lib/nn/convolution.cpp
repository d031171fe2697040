#include "pullback/nn/convolution.hpp"
#include "core/option_checks.hpp"
#include "nn/weights.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Tensor first_weight(std::size_t axes, bool transposed, Index inputs, Index outputs, Size2d kernel, Rng& rng,
                    const ConvOptions& options) {
  const std::string name = sentence(transposed ? "ConvTranspose" : "Conv", axes, "d");
  check_positive(name, "inputs", inputs);
  check_positive(name, "outputs", outputs);
  check_positive(name, "the kernel's size", std::min(kernel.height, kernel.width));
  check_positive(name, "groups", options.groups);
  if (axes == 1 && kernel.height != kernel.width) fail(name, "the kernel's size must be one number");
  if (inputs % options.groups != 0 || outputs % options.groups != 0) {
    fail(name, "groups = ", options.groups, " must divide both the inputs, ", inputs, ", and the outputs, ", outputs);
  }
  Shape shape{transposed ? inputs : outputs, (transposed ? outputs : inputs) / options.groups, kernel.height};
  if (axes == 2) shape.push_back(kernel.width);
  return default_weights(shape, checked_size(shape, name) / shape[0], rng, options.dtype);
}

}  // namespace

template <std::size_t axes, bool transposed>
Convolution<axes, transposed>::Convolution(Index inputs, Index outputs, Size2d kernel, Rng& rng,
                                           const ConvOptions& options)
    : weight(add_parameter("weight", first_weight(axes, transposed, inputs, outputs, kernel, rng, options))),
      bias(options.bias ? add_parameter(
                              "bias", default_weights({outputs}, weight.size() / weight.shape()[0], rng, options.dtype))
                        : Parameter()),
      options_{options.stride, options.padding,        options.dilation,
               options.groups, options.output_padding, options.same_padding} {}

template <std::size_t axes, bool transposed>
Tensor Convolution<axes, transposed>::forward(const Tensor& x) const {
  const auto op = axes == 1 ? (transposed ? conv_transpose1d : conv1d) : (transposed ? conv_transpose2d : conv2d);
  return op(x, weight, if_present(bias), options_);
}

template class Convolution<1, false>;
template class Convolution<2, false>;
template class Convolution<1, true>;
template class Convolution<2, true>;

}  // namespace pullback::nn
