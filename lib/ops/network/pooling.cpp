// Max and average pooling. The backward pass finds each maximum again, so no indices are stored.
#include <cmath>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "kernels/conv/pooling.hpp"
#include "ops/network/lowered_pooling.hpp"
#include "ops/network/sliding.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/ops/reductions.hpp"

namespace pullback {

using namespace detail;
using kernels::Pooling;

namespace {

/// The first input holds the values, and the last is the image whose maxima are followed.
template <Pooling kind>
void pool_planes(const Node& result, Inputs inputs, const void* /*packed*/, const kernels::Epilogue* epilogue) {
  constexpr bool grows = kind == Pooling::place || kind == Pooling::spread_mean;
  const kernels::Windows windows = result.attributes.as<Sliding>().over(grows ? result.shape : inputs[0]->shape,
                                                                        grows ? inputs[0]->shape : result.shape);
  const std::int64_t large = windows.input_size(), small = windows.output_size();
  const std::int64_t from = grows ? small : large, to = grows ? large : small;
  const std::int64_t planes = result.size / to, at_once = 16 * kernels::divide_up(kernels::block_elements / 4, to);
  const RowMajor values(*inputs[0]);
  const std::optional<RowMajor> image =
      inputs.size() == 2 ? std::optional<RowMajor>(std::in_place, *inputs[1]) : std::nullopt;
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::parallel_for(
        kernels::divide_up(planes, 8), 0.5 * static_cast<double>(planes * large),
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t plane = 8 * begin, stop = std::min(planes, 8 * end); plane < stop; plane += at_once) {
            const std::int64_t count = std::min(at_once, stop - plane);
            const T* source = values.elements<T>() + plane * from;
            kernels::pool(kind, windows, count, source, image ? image->elements<T>() + plane * large : source,
                          result.elements<T>() + plane * to);
            if (epilogue != nullptr) (*epilogue)({plane * to, count * to});
          }
        });
  });
}

template <Pooling kind>
constexpr PatchKernel pool_by_planes{.applies = [](const Node&, Inputs) { return true; }, .run = pool_planes<kind>};

template <Pooling kind>
constexpr Op pooling_op(std::string_view name, Form form, Tensor (*derivative)(const RuleInputs&), Reads reads,
                        OnnxExport onnx = {}) {
  return {.name = name,
          .kind = form == Form::linear ? OpKind::linear : OpKind::other,
          .batch = batch_merged,
          .notation = {.form = form, .settings = sliding_settings},
          .kernel = [](const Node& result, Inputs inputs) { pool_planes<kind>(result, inputs, nullptr, nullptr); },
          .derivative = derivative,
          .reads = {reads},
          .by_patches = &pool_by_planes<kind>,
          .selects = kind == Pooling::place || kind == Pooling::spread_mean,
          .onnx = onnx,
          .stablehlo = {.write = [](const LoweredOp& op) { return lowered_pooling(kind, op); }}};
}

OnnxWriter::Settings onnx_pooling(const Node& node, bool grows = false) {
  const Shape& input = node.inputs()[0]->shape;
  const kernels::Windows windows =
      node.attributes.as<Sliding>().over(grows ? node.shape : input, grows ? input : node.shape);
  OnnxWriter::Settings settings = onnx_window(node, false);
  const auto overruns = [](const kernels::Slide& s) { return s.reach({0, s.output}).end > s.input + s.padding; };
  if (overruns(windows.down) || overruns(windows.across)) settings.emplace_back("ceil_mode", 1);
  return settings;
}

/// ONNX's own may drop a NaN, so their places are pooled too.
OnnxWriter::Name export_max_pool(OnnxWriter& w) {
  const auto pooled = [&](const OnnxWriter::Name& x) { return w.add("MaxPool", {x}, onnx_pooling(w.node())); };
  const auto has_nan = w.cast(pooled(w.cast(w.add("IsNaN", {w.x()}), f32)), boolean);
  return w.add("Where", {has_nan, w.number(std::nan("")), pooled(w.x())});
}

OnnxWriter::Name export_avg_pool(OnnxWriter& w) {
  OnnxWriter::Settings settings = onnx_pooling(w.node());
  // Runtimes differ on whether the part of a window past the padding counts.
  const bool is_padded = w.node().attributes.as<Sliding>().padding != Sliding::Pair{};
  if (is_padded && settings.back().first == "ceil_mode")
    fail("onnx", "average pooling cannot be exported with both padding and a window that ceil_mode has added");
  settings.emplace_back("count_include_pad", is_padded ? 1 : 0);
  return w.add("AveragePool", {w.x()}, settings);
}

OnnxWriter::Name export_max_unpool(OnnxWriter& w) {
  const auto flat = [&](const OnnxWriter::Name& x) { return w.add("Reshape", {x, w.integer(-1)}); };
  const auto places = w.add("MaxPoolPositions", {w.x(1)}, onnx_pooling(w.node(), true));
  return w.in_own_shape(
      w.add("ScatterAdd", {flat(w.add("Expand", {w.number(0), w.shape()})), flat(places), flat(w.x())}));
}

/// A transposed convolution of each plane with equal weights.
OnnxWriter::Name export_avg_unpool(OnnxWriter& w) {
  OnnxWriter::Settings settings = onnx_pooling(w.node(), true);
  if (settings.back().first == "ceil_mode")
    fail("onnx", "the derivative of average pooling cannot be exported with a window that ceil_mode has added");
  const auto [down, across] = w.node().attributes.as<Sliding>().over(w.node().shape, w.node().inputs()[0]->shape);
  const auto unreached = [](const kernels::Slide& s) { return s.input + s.padding - s.reach({0, s.output}).end; };
  settings.emplace_back("output_padding", OnnxWriter::Integers{unreached(down), unreached(across)});
  const auto plane = [&](std::int64_t count, std::int64_t height, std::int64_t width) {
    return w.integers([=](const Node&) { return OnnxWriter::Integers{count, 1, height, width}; });
  };
  const auto share = w.number(1 / static_cast<double>(down.kernel * across.kernel));
  return w.in_own_shape(w.add("ConvTranspose",
                              {w.add("Reshape", {w.x(), plane(-1, down.output, across.output)}),
                               w.add("Expand", {share, plane(1, down.kernel, across.kernel)})},
                              settings));
}

Tensor max_pool_rule(const RuleInputs& r);
Tensor max_unpool_rule(const RuleInputs& r);
Tensor at_maxima_rule(const RuleInputs& r);
Tensor avg_pool_rule(const RuleInputs& r);
Tensor avg_unpool_rule(const RuleInputs& r);

constexpr Op max_pool_op =
    pooling_op<Pooling::pick>("max_pool", Form::call, max_pool_rule, reads_first, {.write = export_max_pool});
constexpr Op max_unpool_op =
    pooling_op<Pooling::place>("max_unpool", Form::linear, max_unpool_rule, reads_second, {.write = export_max_unpool});
constexpr Op at_maxima_op = pooling_op<Pooling::pick>("at_maxima", Form::linear, at_maxima_rule, reads_second);
constexpr Op avg_pool_op =
    pooling_op<Pooling::mean>("avg_pool", Form::linear, avg_pool_rule, 0, {.write = export_avg_pool});
constexpr Op avg_unpool_op =
    pooling_op<Pooling::spread_mean>("avg_unpool", Form::linear, avg_unpool_rule, 0, {.write = export_avg_unpool});

// Where the maxima lie is flat in the image, so the image gets no gradient through the second input.
Tensor max_pool_rule(const RuleInputs& r) {
  return apply_as<max_unpool_op>(r.wanted_shape(), r.node.attributes, r.g, r.x(0));
}
Tensor max_unpool_rule(const RuleInputs& r) {
  return r.wanted == 0 ? apply_as<at_maxima_op>(r.wanted_shape(), r.node.attributes, r.g, r.x(1)) : Tensor();
}
Tensor at_maxima_rule(const RuleInputs& r) {
  return r.wanted == 0 ? apply_as<max_unpool_op>(r.wanted_shape(), r.node.attributes, r.g, r.x(1)) : Tensor();
}
Tensor avg_pool_rule(const RuleInputs& r) { return apply_as<avg_unpool_op>(r.wanted_shape(), r.node.attributes, r.g); }
Tensor avg_unpool_rule(const RuleInputs& r) { return apply_as<avg_pool_op>(r.wanted_shape(), r.node.attributes, r.g); }

template <const Op& op>
Tensor any_pooling(std::string_view caller, std::size_t axes, const Tensor& x, Size2d kernel,
                   const PoolOptions& options) {
  const SlidingCall call(caller, axes, x);
  const Tensor image = promote(call.input_as_image(x), Domain::floats, caller);
  const Sliding sliding{call.setting("the kernel's size", kernel, 1),
                        call.setting("stride", options.stride.value_or(kernel), 1),
                        call.setting("padding", options.padding, 0), call.setting("dilation", options.dilation, 1), 1};
  if (&op == &avg_pool_op && sliding.dilation != Sliding::Pair{1, 1}) fail(caller, "dilation is only for max pooling");
  for (std::size_t i = 0; i < 2; ++i) {
    if (2 * sliding.padding[i] > sliding.kernel[i])
      fail(caller, "a padding of ", sliding.padding[i], " is more than half the kernel's ", sliding.kernel[i]);
    if (sliding.padding[i] > 0 && sliding.dilation[i] > std::max<std::int64_t>(image.shape()[2 + i], 1))
      fail(caller, "with a dilation of ", sliding.dilation[i], ", a window could hold only the padding of ",
           node_of(x));
  }
  return call.from_image(
      apply_as<op>(call.windows_in(x, image.shape(), sliding, options.ceil_mode), Attributes::of(sliding), image));
}

/// Where the size divides the input, these are plain windows, which an export knows.
template <const Op& op>
Tensor adaptive_pooling(std::string_view caller, std::size_t axes, const Tensor& x, Size2d size) {
  const SlidingCall call(caller, axes, x);
  const Tensor image = promote(call.input_as_image(x), Domain::floats, caller);
  const Sliding::Pair wanted = call.setting("the output's size", size, 1);
  Shape shape = image.shape();
  const std::int64_t height = shape[2], width = shape[3];
  if (height == 0 || width == 0) fail(caller, "there is nothing to pool in ", node_of(x));
  if (wanted == Sliding::Pair{1, 1} && &op == &avg_pool_op) return call.from_image(mean(image, {2, 3}, true));
  const bool divides = height % wanted[0] == 0 && width % wanted[1] == 0 && std::max(height, width) <= UINT16_MAX;
  const Sliding::Pair kernel = divides ? Sliding::Pair{static_cast<std::uint16_t>(height / wanted[0]),
                                                       static_cast<std::uint16_t>(width / wanted[1])}
                                       : Sliding::Pair{};
  shape.set(2, wanted[0]);
  shape.set(3, wanted[1]);
  return call.from_image(apply_as<op>(
      shape, Attributes::of(Sliding{kernel, divides ? kernel : Sliding::Pair{1, 1}, {}, {1, 1}, 1}), image));
}

}  // namespace

Tensor detail::pooled_images(std::string_view caller, bool takes_maxima, const Tensor& x, Size2d kernel,
                             const PoolOptions& options) {
  return (takes_maxima ? any_pooling<max_pool_op> : any_pooling<avg_pool_op>)(caller, 2, x, kernel, options);
}

Tensor detail::adaptively_pooled_images(std::string_view caller, bool takes_maxima, const Tensor& x, Size2d size) {
  return (takes_maxima ? adaptive_pooling<max_pool_op> : adaptive_pooling<avg_pool_op>)(caller, 2, x, size);
}

Tensor adaptive_avg_pool1d(const Tensor& x, Size2d size) {
  return adaptive_pooling<avg_pool_op>("adaptive_avg_pool1d", 1, x, size);
}
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size) {
  return adaptive_pooling<avg_pool_op>("adaptive_avg_pool2d", 2, x, size);
}
Tensor adaptive_max_pool1d(const Tensor& x, Size2d size) {
  return adaptive_pooling<max_pool_op>("adaptive_max_pool1d", 1, x, size);
}
Tensor adaptive_max_pool2d(const Tensor& x, Size2d size) {
  return adaptive_pooling<max_pool_op>("adaptive_max_pool2d", 2, x, size);
}

Tensor max_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options) {
  return any_pooling<max_pool_op>("max_pool1d", 1, x, kernel, options);
}
Tensor max_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options) {
  return any_pooling<max_pool_op>("max_pool2d", 2, x, kernel, options);
}
Tensor avg_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options) {
  return any_pooling<avg_pool_op>("avg_pool1d", 1, x, kernel, options);
}
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options) {
  return any_pooling<avg_pool_op>("avg_pool2d", 2, x, kernel, options);
}

}  // namespace pullback
