#include "pullback/nn/convolution.hpp"
#include "core/option_checks.hpp"
#include "nn/weights.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Shape kernel_extents(const Size2d& kernel) { return {kernel.height, kernel.width}; }
Shape kernel_extents(const Size3d& kernel) { return {kernel.depth, kernel.height, kernel.width}; }

Tensor first_weight(std::size_t axes, bool transposed, Index inputs, Index outputs, const Shape& kernel,
                    std::int64_t groups, Rng& rng, DType dtype) {
  const std::string name = sentence(transposed ? "ConvTranspose" : "Conv", axes, "d");
  check_positive(name, "inputs", inputs);
  check_positive(name, "outputs", outputs);
  check_positive(name, "the kernel's size", std::ranges::min(kernel));
  check_positive(name, "groups", groups);
  if (axes == 1 && kernel[0] != kernel[1]) fail(name, "the kernel's size must be one number");
  if (inputs % groups != 0 || outputs % groups != 0) {
    fail(name, "groups = ", groups, " must divide both the inputs, ", inputs, ", and the outputs, ", outputs);
  }
  Shape shape{transposed ? inputs : outputs, (transposed ? outputs : inputs) / groups};
  for (std::size_t axis = 0; axis < axes; ++axis) shape.push_back(kernel[axis]);
  return default_weights(shape, checked_size(shape, name) / shape[0], rng, dtype);
}

}  // namespace

template <std::size_t axes, bool transposed>
Convolution<axes, transposed>::Convolution(Index inputs, Index outputs, Size kernel, Rng& rng,
                                           const ConvOptionsOf<Size>& options)
    : weight(add_parameter("weight", first_weight(axes, transposed, inputs, outputs, kernel_extents(kernel),
                                                  options.groups, rng, options.dtype))),
      bias(options.bias ? add_parameter(
                              "bias", default_weights({outputs}, weight.size() / weight.shape()[0], rng, options.dtype))
                        : Parameter()),
      options_{options.stride, options.padding,        options.dilation,
               options.groups, options.output_padding, options.same_padding} {}

template <std::size_t axes, bool transposed>
Tensor Convolution<axes, transposed>::forward(const Tensor& x) const {
  constexpr auto op =
      std::get<axes - 1>(transposed ? std::tuple(&conv_transpose1d, &conv_transpose2d, &conv_transpose3d)
                                    : std::tuple(&conv1d, &conv2d, &conv3d));
  return op(x, weight, if_present(bias), options_);
}

template class Convolution<1, false>;
template class Convolution<2, false>;
template class Convolution<3, false>;
template class Convolution<1, true>;
template class Convolution<2, true>;
template class Convolution<3, true>;

}  // namespace pullback::nn
