// Convolution and pooling in three dimensions, by the kernels for two.
//
// A convolution takes the planes that each window reaches in depth as more channels, so that it is one convolution of
// images. A pooling is that of each plane, and then one in depth.
#include "ops/network/sliding.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

Size2d in_plane(const Size3d& size) { return {size.height, size.width}; }

/// With a batch axis.
Tensor as_volumes(std::string_view caller, const Tensor& x) {
  const Node& node = node_of(x, caller);
  if (node.rank() != 4 && node.rank() != 5)
    fail(caller, "needs [batch, channels, depth, height, width], but got ", node);
  return promote(node.rank() == 4 ? unsqueeze(x, 0) : x, Domain::floats, caller);
}

Tensor with_rank_of(const Tensor& x, const Tensor& volumes) { return x.rank() == 4 ? squeeze(volumes, 0) : volumes; }

/// The checked arguments of a convolution, and its windows in depth.
struct VolumeConvolution {
  VolumeConvolution(std::string_view caller, bool transposed, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Conv3dOptions& options)
      : volumes(as_volumes(caller, x)), planar{in_plane(options.stride),         in_plane(options.padding),
                                               in_plane(options.dilation),       options.groups,
                                               in_plane(options.output_padding), options.same_padding} {
    const Node& w = node_of(weight, caller);
    if (w.rank() != 5)
      fail(caller, "needs a weight of five axes, the last of them depth, height and width, but got ", w);
    outputs = checked_outputs(caller, transposed, node_of(x), volumes.shape()[1], w, bias, options.groups);
    const SlidingCall call(caller, 1, x);
    depth = {call.setting("the kernel's size", w.extent(2), 1), call.setting("stride", options.stride.depth, 1),
             call.setting("padding", options.padding.depth, 0), call.setting("dilation", options.dilation.depth, 1), 1};
    extra = call.setting("output_padding", options.output_padding.depth, 0);
    check_paddings(caller, transposed, depth, extra, options.same_padding);
  }

  /// [windows, channels, taps]: the number of each plane that they reach, where each channel has `extent` of them.
  Tensor planes_reached(std::int64_t windows, std::int64_t channels, std::int64_t extent) const {
    const Tensor starts = reshape(arange(windows) * depth.stride[1], {windows, 1, 1});
    return starts + unsqueeze(arange(channels) * extent, 1) + arange(depth.kernel[1]) * depth.dilation[1];
  }

  Tensor volumes;
  ConvOptions planar;
  std::int64_t outputs;
  Sliding depth;  ///< As for a signal.
  Sliding::Pair extra;
};

using PlanePooling = std::function<Tensor(const Tensor& images)>;

/// `of_depths` is given images [batch, channels, depth, pixels].
Tensor pooled_volumes(std::string_view caller, const Tensor& x, const PlanePooling& of_planes,
                      const PlanePooling& of_depths) {
  const Tensor volumes = as_volumes(caller, x);
  const Shape in = volumes.shape();
  const Tensor planes = of_planes(flatten(volumes, 1, 2));
  const std::int64_t height = planes.shape()[2], width = planes.shape()[3];
  const Tensor pooled = of_depths(reshape(planes, {in[0], in[1], in[2], height * width}));
  return with_rank_of(x, reshape(pooled, {in[0], in[1], pooled.shape()[2], height, width}));
}

Tensor windows_pooled(std::string_view caller, bool takes_maxima, const Tensor& x, const Size3d& kernel,
                      const Pool3dOptions& options) {
  const Size3d stride = options.stride.value_or(kernel);
  const PoolOptions across{in_plane(stride), in_plane(options.padding), in_plane(options.dilation), options.ceil_mode};
  const PoolOptions down{
      Size2d(stride.depth, 1), {options.padding.depth, 0}, {options.dilation.depth, 1}, options.ceil_mode};
  return pooled_volumes(
      caller, x,
      [&](const Tensor& images) { return pooled_images(caller, takes_maxima, images, in_plane(kernel), across); },
      [&](const Tensor& images) {
        return pooled_images(caller, takes_maxima, images, {kernel.depth, 1}, down);
      });
}

Tensor adaptively_pooled(std::string_view caller, bool takes_maxima, const Tensor& x, const Size3d& size) {
  const auto of_planes = [&](const Tensor& images) {
    return adaptively_pooled_images(caller, takes_maxima, images, in_plane(size));
  };
  const auto of_depths = [&](const Tensor& images) {
    const Shape shape = images.shape();
    const Tensor lines = reshape(transpose(images), {shape[0], shape[1] * shape[3], 1, shape[2]});
    const Tensor pooled = adaptively_pooled_images(caller, takes_maxima, lines, {1, size.depth});
    return transpose(reshape(pooled, {shape[0], shape[1], shape[3], size.depth}));
  };
  return pooled_volumes(caller, x, of_planes, of_depths);
}

}  // namespace

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  const char* const caller = "conv3d";
  const VolumeConvolution call(caller, false, x, weight, bias, options);
  const Shape in = call.volumes.shape();
  const std::int64_t lost = call.depth.span(1) - 1;
  const std::int64_t before = options.same_padding ? lost / 2 : call.depth.padding[1];
  const std::int64_t after = options.same_padding ? lost - before : before;
  const std::int64_t extent = before + in[2] + after;
  const std::int64_t windows =
      options.same_padding ? in[2] : SlidingCall(caller, 1, x).windows_in(x, {1, 1, 1, in[2]}, call.depth)[3];
  const Tensor padded =
      extent == in[2] ? call.volumes : pad(call.volumes, {{0, 0}, {0, 0}, {before, after}, {0, 0}, {0, 0}});
  const Tensor planes = take_unchecked(flatten(padded, 1, 2), call.planes_reached(windows, in[1], extent), 1);
  const Tensor images = reshape(planes, {in[0] * windows, in[1] * call.depth.kernel[1], in[3], in[4]});
  const Tensor y = convolved_images(caller, false, images, flatten(weight, 1, 2), bias, call.planar);
  return with_rank_of(x, transpose(reshape(y, {in[0], windows, call.outputs, y.shape()[2], y.shape()[3]}), 1, 2));
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  const char* const caller = "conv_transpose3d";
  const VolumeConvolution call(caller, true, x, weight, bias, options);
  const Shape in = call.volumes.shape();
  const std::int64_t depth = transposed_extents({1, 1, 1, in[2]}, call.depth, call.extra, caller)[3];
  const std::int64_t margin = call.depth.padding[1], extent = depth + 2 * margin;
  const Tensor images = flatten(transpose(call.volumes, 1, 2), 0, 1);
  const Tensor planes = convolved_images(caller, true, images, flatten(weight, 1, 2), {}, call.planar);
  const std::int64_t height = planes.shape()[2], width = planes.shape()[3];
  const Tensor places = flatten(call.planes_reached(in[2], call.outputs, extent));
  const Tensor sums = index_add(constant_like(planes, {in[0], call.outputs * extent, height, width}, 0), 1, places,
                                reshape(planes, {in[0], places.size(), height, width}));
  const Tensor y = narrow(reshape(sums, {in[0], call.outputs, extent, height, width}), 2, margin, depth);
  return with_rank_of(x, bias.defined() ? y + reshape(bias, {call.outputs, 1, 1, 1}) : y);
}

Tensor max_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options) {
  return windows_pooled("max_pool3d", true, x, kernel, options);
}
Tensor avg_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options) {
  return windows_pooled("avg_pool3d", false, x, kernel, options);
}
Tensor adaptive_max_pool3d(const Tensor& x, Size3d size) {
  return adaptively_pooled("adaptive_max_pool3d", true, x, size);
}
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d size) {
  return adaptively_pooled("adaptive_avg_pool3d", false, x, size);
}

}  // namespace pullback
