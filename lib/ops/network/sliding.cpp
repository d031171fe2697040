#include "ops/network/sliding.hpp"

#include "core/failure.hpp"
#include "pullback/ops/shapes.hpp"

namespace pullback::detail {

kernels::Windows Sliding::over(const Shape& image, const Shape& windows) const {
  const auto slide = [&](std::size_t i) {
    return kernels::Slide{image[2 + i], windows[2 + i], kernel[i], stride[i], padding[i], dilation[i]};
  };
  return {slide(0), slide(1)};
}

Tensor SlidingCall::input_as_image(const Tensor& x) const {
  return as_image(is_unbatched_ ? unsqueeze(x, 0) : x, "batch, channels");
}

Tensor SlidingCall::as_image(const Tensor& x, std::string_view layout) const {
  const Node& node = node_of(x, caller_);
  if (node.rank() != 2 + axes_)
    fail(caller_, "needs [", layout, axes_ == 1 ? ", length" : ", height, width", "], but got ", node);
  return axes_ == 2 ? x : reshape(x, {node.extent(0), node.extent(1), 1, node.extent(2)});
}

Tensor SlidingCall::from_image(const Tensor& image) const {
  const Shape& shape = node_of(image).shape;
  const Tensor batch = axes_ == 2 ? image : reshape(image, {shape[0], shape[1], shape[3]});
  return is_unbatched_ ? squeeze(batch, 0) : Tensor(batch);
}

Sliding::Pair SlidingCall::setting(std::string_view name, Size2d size, std::int64_t least) const {
  for (const std::int64_t value : {size.height, size.width}) {
    if (value < least || value > UINT16_MAX) fail(caller_, name, " must be from ", least, " to 65535, but is ", value);
  }
  if (axes_ == 1 && size.height != size.width) fail(caller_, name, " must be one number");
  return {static_cast<std::uint16_t>(axes_ == 1 ? least : size.height), static_cast<std::uint16_t>(size.width)};
}

Shape SlidingCall::windows_in(const Tensor& x, Shape image, const Sliding& sliding, bool rounds_up) const {
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t span = sliding.span(i);
    const std::int64_t padded = image[2 + i] + 2 * std::int64_t{sliding.padding[i]};
    const std::int64_t stride = sliding.stride[i], slack = padded - span + (rounds_up ? stride - 1 : 0);
    if (slack < 0 || image[2 + i] == 0) {
      fail(caller_, "the kernel is larger than its input: it spans ", span, ", but ", node_of(x), " has ", image[2 + i],
           " on that axis, and a padding of ", sliding.padding[i]);
    }
    // A window that is added by rounding up must start before the padding at the end.
    const bool is_past_end = rounds_up && slack / stride * stride >= image[2 + i] + sliding.padding[i];
    image.set(2 + i, slack / stride + (is_past_end ? 0 : 1));
  }
  return image;
}

Shape transposed_extents(Shape image, const Sliding& sliding, const Sliding::Pair& extra, std::string_view caller) {
  for (std::size_t i = 0; i < 2; ++i) {
    if (extra[i] >= std::max(sliding.stride[i], sliding.dilation[i])) {
      fail(caller, "output_padding ", extra[i], " must be less than the stride ", sliding.stride[i],
           " or the dilation ", sliding.dilation[i]);
    }
    const std::int64_t padded = (image[2 + i] - 1) * sliding.stride[i] + sliding.span(i) + extra[i];
    if (image[2 + i] == 0 || padded <= 2 * std::int64_t{sliding.padding[i]})
      fail(caller, "a padding of ", sliding.padding[i], " leaves no output from an input of length ", image[2 + i]);
    image.set(2 + i, padded - 2 * std::int64_t{sliding.padding[i]});
  }
  return image;
}

std::int64_t checked_outputs(std::string_view caller, bool transposed, const Node& x, std::int64_t channels,
                             const Node& weight, const Tensor& bias, std::int64_t groups) {
  if (groups < 1 || groups > UINT32_MAX || weight.extent(0) % groups != 0)
    fail(caller, "groups = ", groups, " does not divide the first axis of the weight ", weight);
  if (channels != (transposed ? weight.extent(0) : weight.extent(1) * groups))
    fail(caller, "the channels of ", x, " do not fit the weight ", weight, " with groups = ", groups);
  const std::int64_t outputs = transposed ? weight.extent(1) * groups : weight.extent(0);
  if (bias.defined() && bias.shape() != Shape{outputs})
    fail(caller, "the bias must be ", Shape{outputs}, ", but is ", node_of(bias));
  return outputs;
}

void check_paddings(std::string_view caller, bool transposed, const Sliding& sliding, const Sliding::Pair& extra,
                    bool keeps_size) {
  if (!transposed && extra != Sliding::Pair{}) fail(caller, "output_padding is only for a transposed convolution");
  if (keeps_size && (transposed || sliding.stride != Sliding::Pair{1, 1} || sliding.padding != Sliding::Pair{}))
    fail(caller, "same_padding is for a plain convolution, with a stride of 1 and no other padding");
}

std::string sliding_settings(const Node& node) {
  const auto sliding = node.attributes.as<Sliding>();
  const auto pair = [](const Sliding::Pair& p) { return sentence(p[0], "x", p[1]); };
  if (sliding.kernel[0] == 0) return sentence("to ", node.shape[2], "x", node.shape[3]);
  std::string text = pair(sliding.kernel);
  if (sliding.stride != Sliding::Pair{1, 1}) text += ", stride " + pair(sliding.stride);
  if (sliding.padding != Sliding::Pair{0, 0}) text += ", padding " + pair(sliding.padding);
  if (sliding.dilation != Sliding::Pair{1, 1}) text += ", dilation " + pair(sliding.dilation);
  return sliding.groups == 1 ? text : sentence(text, ", groups ", sliding.groups);
}

OnnxWriter::Settings onnx_window(const Node& node, bool is_convolution) {
  using Integers = OnnxWriter::Integers;
  const auto [kernel, stride, padding, dilation, groups] = node.attributes.as<Sliding>();
  if (kernel[0] == 0) fail("onnx", "adaptive pooling can be exported only to a size that divides its input");
  OnnxWriter::Settings settings{{"kernel_shape", Integers{kernel[0], kernel[1]}},
                                {"strides", Integers{stride[0], stride[1]}},
                                {"pads", Integers{padding[0], padding[1], padding[0], padding[1]}}};
  if (dilation != Sliding::Pair{1, 1}) settings.emplace_back("dilations", Integers{dilation[0], dilation[1]});
  if (is_convolution) settings.emplace_back("group", std::int64_t{groups});
  return settings;
}

}  // namespace pullback::detail
