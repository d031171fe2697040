// Convolutions along one or two axes. A signal is an image of one row, so the ops know only images.
//
// y = conv(x, w) is linear in each input, and so are its two adjoints. The three ops are one another's derivatives.
#include "kernels/conv/convolution.hpp"
#include "core/failure.hpp"
#include "core/layout.hpp"
#include "ops/network/sliding.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/ops/shapes.hpp"
#include "pullback/pullback.hpp"
#include "stablehlo/products.hpp"

namespace pullback {

using namespace detail;

namespace {

using Rounding = kernels::Convolution::Rounding;

kernels::Convolution sizes_of(const Node& op, const Node& x, const Node& w, const Node& y, Rounding rounding) {
  const auto sliding = op.attributes.as<Sliding>();
  return {sliding.over(x.shape, y.shape), x.extent(0), sliding.groups, w.extent(1),
          w.extent(0) / sliding.groups,   rounding};
}

void convolve(const Node& result, Inputs inputs, Rounding rounding, const kernels::Epilogue* epilogue) {
  const RowMajor x(*inputs[0]), w(*inputs[1]);
  const std::optional<RowMajor> bias =
      inputs.size() == 3 ? std::optional<RowMajor>(std::in_place, *inputs[2]) : std::nullopt;
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::convolve(sizes_of(result, *inputs[0], *inputs[1], result, rounding), x.elements<T>(), w.elements<T>(),
                      bias ? bias->elements<T>() : nullptr, result.elements<T>(), epilogue);
  });
}

void conv_kernel(const Node& result, Inputs inputs, Rounding rounding) { convolve(result, inputs, rounding, nullptr); }

void conv_transpose_kernel(const Node& result, Inputs inputs, Rounding rounding) {
  const RowMajor y(*inputs[0]), w(*inputs[1]);
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::convolve_back(sizes_of(result, result, *inputs[1], *inputs[0], rounding), y.elements<T>(), w.elements<T>(),
                           result.elements<T>());
  });
}

void conv_weight_kernel(const Node& result, Inputs inputs, Rounding rounding) {
  const RowMajor y(*inputs[0]), x(*inputs[1]);
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::correlate(sizes_of(result, *inputs[1], result, *inputs[0], rounding), x.elements<T>(), y.elements<T>(),
                       result.elements<T>());
  });
}

double convolution_arithmetic(const Node& y, const Node& w) {
  return 2 * static_cast<double>(y.size) * static_cast<double>(extent_product(w, 1, 4));
}

template <void (*kernel)(const Node&, Inputs, Rounding)>
void with_selection_applied(const Node& result, Inputs inputs) {
  const Selection selection = selection_of(result);
  kernel(result, inputs, Rounding::any);
  if (may_ignore_selection(result, selection))
    apply_selection(result, inputs, selection,
                    [](const Node& made, Inputs operands) { kernel(made, operands, Rounding::direct); });
}

/// One of the three ops on the rule's gradient and its other input.
Tensor adjoint(const Op& op, const RuleInputs& r, bool gradient_first) {
  const Selection selection = selection_for(r, gradient_first);
  Node* const g = &node_of(r.g);
  Node* const other = &node_of(r.x(1 - r.wanted));
  return set_selective(run(op, gradient_first ? std::array{g, other} : std::array{other, g},
                           with_selection(r.node.attributes, selection), &r.wanted_shape()),
                       selection.marks != 0);
}

/// With weights of its own, each sample is a set of groups in one convolution.
Tensor batch_as_groups(const BatchedOp& b, bool makes_weights) {
  const auto joined = [&](Shape shape, std::size_t axis) {
    shape.set(axis, b.size * shape[axis]);
    return shape;
  };
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < b.x.size(); ++i) {
    const bool is_image = i == 0 || makes_weights;
    inputs.push_back(is_image ? reshape(moved_axis(b.full(i), 0, 1), joined(b.node.inputs()[i]->shape, 1))
                              : b.merged(i));
  }
  auto sliding = b.node.attributes.as<Sliding>();
  sliding.groups *= static_cast<std::uint32_t>(b.size);
  const Shape& y = b.node.shape;
  const Tensor all =
      b.apply(inputs, with_selection(Attributes::of(sliding), selection_of(b.node)), joined(y, makes_weights ? 0 : 1));
  return makes_weights ? reshape(all, b.shape()) : moved_axis(reshape(all, {y[0], b.size, y[1], y[2], y[3]}), 1, 0);
}

Tensor batch_convolution(const BatchedOp& b) {
  if (b.is_batched(1) || b.is_batched(b.x.size() - 1)) return batch_as_groups(b, false);
  PoolVector<Tensor> inputs(b.x.begin(), b.x.end());
  inputs[0] = b.merged(0);
  return b.apply_merged(inputs);
}

// On a device the three ops are one convolution. They differ in which axes play which part, and in what is dilated.

hlo::Dims dims_of_pair(const Sliding::Pair& pair) { return {pair[0], pair[1]}; }

hlo::Value lowered_conv(const LoweredOp& op) {
  const auto sliding = op.node.attributes.as<Sliding>();
  const hlo::Convolution convolution{.layout = "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]",
                                     .strides = dims_of_pair(sliding.stride),
                                     .image_dilations = {1, 1},
                                     .kernel_dilations = dims_of_pair(sliding.dilation),
                                     .before = dims_of_pair(sliding.padding),
                                     .feature_groups = sliding.groups};
  const hlo::Value y = lowered_product(op, [&](hlo::Value x, hlo::Value w) {
    return hlo::convolve(x, w, op.dims(), convolution, op.context.precision);
  });
  return op.x.size() == 3 ? y + hlo::spread(op.x[2], op.dims(), {1}) : y;
}

hlo::Value lowered_conv_transpose(const LoweredOp& op) {
  const auto sliding = op.node.attributes.as<Sliding>();
  const std::int64_t groups = sliding.groups;
  const auto before = [&](std::size_t i) { return sliding.span(i) - 1 - sliding.padding[i]; };
  const hlo::Convolution convolution{.layout = "[b, f, 0, 1]x[i, o, 0, 1]->[b, f, 0, 1]",
                                     .strides = {1, 1},
                                     .image_dilations = dims_of_pair(sliding.stride),
                                     .kernel_dilations = dims_of_pair(sliding.dilation),
                                     .before = {before(0), before(1)},
                                     .feature_groups = groups};
  return lowered_product(op, [&](hlo::Value y, hlo::Value w) {
    // The groups move from the first axis of the weights to the second.
    const std::int64_t outputs = w.extent(0) / groups;
    const hlo::Value apart = hlo::reshape(w, {groups, outputs, w.extent(1), w.extent(2), w.extent(3)});
    const hlo::Value regrouped =
        hlo::reshape(hlo::permute(apart, {1, 0, 2, 3, 4}), {outputs, groups * w.extent(1), w.extent(2), w.extent(3)});
    return hlo::plain_zeros(
        hlo::convolve(y, hlo::reverse(regrouped, {2, 3}), op.dims(), convolution, op.context.precision));
  });
}

hlo::Value lowered_conv_weight(const LoweredOp& op) {
  const auto sliding = op.node.attributes.as<Sliding>();
  const hlo::Convolution convolution{.layout = "[f, b, 0, 1]x[i, o, 0, 1]->[f, b, 0, 1]",
                                     .strides = dims_of_pair(sliding.dilation),
                                     .image_dilations = {1, 1},
                                     .kernel_dilations = dims_of_pair(sliding.stride),
                                     .before = dims_of_pair(sliding.padding),
                                     .batch_groups = sliding.groups};
  return lowered_product(op, [&](hlo::Value y, hlo::Value x) {
    return hlo::convolve(x, y, op.dims(), convolution, op.context.precision);
  });
}

/// ONNX Runtime refuses an `output_padding` that is not below the stride. Such a one is taken off the padding at the
/// end, and what is left of it is zeros.
OnnxWriter::Name export_conv_transpose(OnnxWriter& w) {
  const auto sliding = w.node().attributes.as<Sliding>();
  const Shape least = transposed_extents(w.node().inputs()[0]->shape, sliding, {}, "onnx");
  OnnxWriter::Settings settings = onnx_window(w.node(), true);
  auto& pads = std::get<OnnxWriter::Integers>(
      std::ranges::find(settings, "pads", &OnnxWriter::Settings::value_type::first)->second);
  OnnxWriter::Integers output_padding(2);
  OnnxWriter::Integers zeros(8);
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t extra = w.node().shape[2 + i] - least[2 + i];
    if (extra < sliding.stride[i]) {
      output_padding[i] = extra;
      continue;
    }
    const std::int64_t uncropped = std::min(extra, pads[2 + i]);
    pads[2 + i] -= uncropped;
    zeros[6 + i] = extra - uncropped;
  }
  settings.emplace_back("output_padding", output_padding);
  OnnxWriter::Name result = w.add("ConvTranspose", w.inputs(), settings);
  if (zeros[6] == 0 && zeros[7] == 0) return result;
  return w.add("Pad", {result, w.integers([&](const Node&) { return zeros; })});
}

Tensor conv_rule(const RuleInputs& r);
Tensor conv_transpose_rule(const RuleInputs& r);
Tensor conv_weight_rule(const RuleInputs& r);

constexpr Op conv_weight_op{
    .name = "conv_weight",
    .kind = OpKind::bilinear,
    .batch = [](const BatchedOp& b) { return batch_as_groups(b, true); },
    .notation = {.form = Form::linear,
                 .text = "correlate(#0, #1, @)",
                 .latex = "\\operatorname{correlate}(#0, #1, @)",
                 .settings = sliding_settings},
    .kernel = with_selection_applied<conv_weight_kernel>,
    .derivative = conv_weight_rule,
    .reads = {reads_second, reads_first},
    .arithmetic = [](const Node& result, Inputs inputs) { return convolution_arithmetic(*inputs[0], result); },
    .stablehlo = {.write = lowered_conv_weight},
};

constexpr Op conv_transpose_op{
    .name = "conv_transpose",
    .kind = OpKind::bilinear,
    .batch = batch_convolution,
    .notation = {.form = Form::linear, .settings = sliding_settings},
    .kernel = with_selection_applied<conv_transpose_kernel>,
    .derivative = conv_transpose_rule,
    .reads = {reads_second, reads_first},
    .arithmetic = [](const Node&, Inputs inputs) { return convolution_arithmetic(*inputs[0], *inputs[1]); },
    .onnx = {.write = export_conv_transpose},
    .stablehlo = {.write = lowered_conv_transpose},
};

constexpr PatchKernel conv_by_images{
    .applies = [](const Node& result, Inputs) { return selection_of(result).is_plain(); },
    .run = [](const Node& result, Inputs inputs, const void*,
              const kernels::Epilogue* epilogue) { convolve(result, inputs, Rounding::any, epilogue); },
};

/// As the derivative of a transposed convolution with a long output_padding, it leaves out the last windows.
OnnxWriter::Name export_conv(OnnxWriter& w) {
  const auto [down, across] = w.node().attributes.as<Sliding>().over(w.node().inputs()[0]->shape, w.node().shape);
  const auto is_whole = [](const kernels::Slide& s) { return s.reach({0, s.output + 1}).end > s.input + s.padding; };
  OnnxWriter::Name all = w.add("Conv", w.inputs(), onnx_window(w.node(), true));
  if (is_whole(down) && is_whole(across)) return all;
  return w.add("Slice", {all, w.integers([](const Node&) { return OnnxWriter::Integers(4); }), w.shape()});
}

// A third input is the bias, which is added while each image is in cache.
constexpr Op conv_op{
    .name = "conv",
    .kind = OpKind::bilinear,
    .batch = batch_convolution,
    .notation = {.settings = sliding_settings},
    .kernel = with_selection_applied<conv_kernel>,
    .derivative = conv_rule,
    .reads = {reads_second, reads_first},
    .arithmetic = [](const Node& result, Inputs inputs) { return convolution_arithmetic(result, *inputs[1]); },
    .by_patches = &conv_by_images,
    .onnx = {.write = export_conv},
    .stablehlo = {.write = lowered_conv},
};

Tensor conv_rule(const RuleInputs& r) {
  if (r.wanted == 2) return sum(r.g, {0, 2, 3});
  return adjoint(r.wanted == 0 ? use<conv_transpose_op>() : use<conv_weight_op>(), r, true);
}

Tensor conv_transpose_rule(const RuleInputs& r) {
  return r.wanted == 0 ? adjoint(use<conv_op>(), r, true) : adjoint(use<conv_weight_op>(), r, false);
}

Tensor conv_weight_rule(const RuleInputs& r) {
  return adjoint(r.wanted == 0 ? use<conv_op>() : use<conv_transpose_op>(), r, false);
}

Tensor any_convolution(std::string_view caller, std::size_t axes, bool transposed, const Tensor& x,
                       const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const SlidingCall call(caller, axes, x);
  const std::array parts{
      call.input_as_image(x),
      call.as_image(weight, transposed ? "channels, outputs / groups" : "outputs, channels / groups"), bias};
  const std::span given(parts.data(), bias.defined() ? 3 : 2);
  const Promotion dtype = common_dtype(given, Domain::floats, caller);
  const Shape image = parts[0].shape(), w = parts[1].shape();
  const std::int64_t groups = options.groups;
  const std::int64_t outputs = checked_outputs(caller, transposed, node_of(x), image[1], node_of(weight), bias, groups);
  const Sliding sliding{call.setting("the kernel's size", {axes == 1 ? w[3] : w[2], w[3]}, 1),
                        call.setting("stride", options.stride, 1), call.setting("padding", options.padding, 0),
                        call.setting("dilation", options.dilation, 1), static_cast<std::uint32_t>(groups)};
  const Sliding::Pair extra = call.setting("output_padding", options.output_padding, 0);
  check_paddings(caller, transposed, sliding, extra, options.same_padding);

  if (options.same_padding) {
    // An odd element of padding goes at the end, as in PyTorch.
    const auto lost = [&](std::size_t i) { return sliding.span(i) - 1; };
    const Tensor longer =
        lost(0) % 2 + lost(1) % 2 == 0 ? parts[0] : pad(parts[0], {{0, 0}, {0, 0}, {0, lost(0) % 2}, {0, lost(1) % 2}});
    return call.from_image(
        any_convolution(caller, 2, false, longer, parts[1], bias,
                        {1, {lost(0) / 2, lost(1) / 2}, {sliding.dilation[0], sliding.dilation[1]}, groups}));
  }

  Shape shape = transposed ? transposed_extents(image, sliding, extra, caller) : call.windows_in(x, image, sliding);
  shape.set(1, outputs);
  if (!transposed) return call.from_image(run_converted(use<conv_op>(), given, dtype, Attributes::of(sliding), &shape));
  const Tensor y = run_converted(use<conv_transpose_op>(), given.first(2), dtype, Attributes::of(sliding), &shape);
  return call.from_image(bias.defined() ? y + reshape(bias, {outputs, 1, 1}) : y);
}

}  // namespace

Tensor detail::convolved_images(std::string_view caller, bool transposed, const Tensor& x, const Tensor& weight,
                                const Tensor& bias, const ConvOptions& options) {
  return any_convolution(caller, 2, transposed, x, weight, bias, options);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return any_convolution("conv1d", 1, false, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return any_convolution("conv2d", 2, false, x, weight, bias, options);
}
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return any_convolution("conv_transpose1d", 1, true, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return any_convolution("conv_transpose2d", 2, true, x, weight, bias, options);
}

}  // namespace pullback
