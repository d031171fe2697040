// What convolution and pooling share: the settings of a sliding window, and the checks on them.
#pragma once

#include "core/op.hpp"
#include "kernels/conv/windows.hpp"
#include "pullback/ops/convolution.hpp"

namespace pullback::detail {

/// The attributes of an op on [batch, channels, height, width]. Each pair is {down, across}.
struct Sliding {
  using Pair = std::array<std::uint16_t, 2>;

  Pair kernel, stride, padding, dilation;
  std::uint32_t groups;

  /// How many elements a window spans along axis `i` of the two, with the gaps that dilation puts in.
  std::int64_t span(std::size_t i) const { return std::int64_t{dilation[i]} * (kernel[i] - 1) + 1; }

  /// Between an image of shape `image`, and its windows, of shape `windows`.
  kernels::Windows over(const Shape& image, const Shape& windows) const;
};

/// Checks a call on `x` with `axes` spatial axes. One axis is treated as the width of an image of height 1, and an `x`
/// with no batch axis as a batch of one.
class SlidingCall {
 public:
  SlidingCall(std::string_view caller, std::size_t axes, const Tensor& x)
      : caller_(caller), axes_(axes), is_unbatched_(node_of(x, caller).rank() == 1 + axes) {}

  Tensor input_as_image(const Tensor& x) const;
  /// Throws unless `x` has the right rank. `layout` names its first two axes.
  Tensor as_image(const Tensor& x, std::string_view layout) const;
  Tensor from_image(const Tensor& image) const;

  /// Throws outside [least, 65535].
  Sliding::Pair setting(std::string_view name, Size2d size, std::int64_t least) const;

  /// `image` with the number of windows for its height and width. Throws if there are none.
  Shape windows_in(const Tensor& x, Shape image, const Sliding& sliding, bool rounds_up = false) const;

 private:
  std::string_view caller_;
  std::size_t axes_;
  bool is_unbatched_;
};

/// `image` with the height and width that a transposed convolution gives it. `extra` is the output padding.
Shape transposed_extents(Shape image, const Sliding& sliding, const Sliding::Pair& extra, std::string_view caller);

/// The channels of a convolution's result. Throws unless those of `x`, the weight, the bias and the groups fit.
std::int64_t checked_outputs(std::string_view caller, bool transposed, const Node& x, std::int64_t channels,
                             const Node& weight, const Tensor& bias, std::int64_t groups);

/// Throws if the convolution cannot have an output padding of `extra`, or cannot keep the size.
void check_paddings(std::string_view caller, bool transposed, const Sliding& sliding, const Sliding::Pair& extra,
                    bool keeps_size);

/// The public ops on two axes, with errors that name another caller.
Tensor convolved_images(std::string_view caller, bool transposed, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const ConvOptions& options);
Tensor pooled_images(std::string_view caller, bool takes_maxima, const Tensor& x, Size2d kernel,
                     const PoolOptions& options);
Tensor adaptively_pooled_images(std::string_view caller, bool takes_maxima, const Tensor& x, Size2d size);

/// The settings that are not the defaults.
std::string sliding_settings(const Node& node);

/// The kernel, strides, padding and any dilation, and for a convolution also the groups.
OnnxWriter::Settings onnx_window(const Node& node, bool is_convolution);

}  // namespace pullback::detail
