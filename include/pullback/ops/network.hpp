/// @file
/// @ingroup topic_network
/// Normalisation, dropout and attention. The modules in nn.hpp hold their parameters for you.
#pragma once

#include <optional>

#include "pullback/random.hpp"

namespace pullback {

/// (x − mean) / √(variance + eps) over the last axes, which must be `shape`, then times `weight` and plus `bias`.
/// Each of those has that shape, or is left out.
Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// x / √(mean of x² + eps) over the last axes, which must be `shape`, times `weight` if that is given. The default eps
/// is the machine epsilon of the dtype.
Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {}, std::optional<double> eps = {});

/// (x − mean) / √(variance + eps) · weight + bias for `x` [batch, channels, ...]. The others are [channels].
/// With undefined tensors for the mean and variance, those of the batch are used.
Tensor batch_norm(const Tensor& x, const Tensor& mean = {}, const Tensor& variance = {}, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Normalises each sample of `x` [batch, channels, ...] within each of `groups` equal runs of channels. The weight and
/// bias are [channels]. With a group for each channel, this is instance normalisation.
Tensor group_norm(const Tensor& x, Index groups, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5);

/// How a value between elements is found.
enum class Interpolation {
  nearest,  ///< The value of one neighbouring element.
  linear,   ///< A blend of the two nearest elements along each axis.
  cubic     ///< A cubic through the four nearest elements along each axis.
};

/// Options of `interpolate`. Give a size or a scale.
struct InterpolateOptions {
  Shape size{};                                 ///< The new extent of each axis after the channels.
  std::optional<double> scale{};                ///< A factor on the extents of all those axes. Sizes are rounded down.
  Interpolation mode = Interpolation::nearest;  ///< How values between elements are found.
  bool align_corners = false;  ///< The first and last elements keep their places, and not the outer edges.
};

/// Resizes [batch, channels, ...], as PyTorch does. Places are worked out in `f64`, so at a scale such as 1.1 the
/// nearest element is the one on paper, where PyTorch may take its neighbour.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// What lies outside the input of `grid_sample`.
/// @ingroup topic_signals
enum class GridPadding {
  zeros,       ///< Every element outside is 0.
  border,      ///< The nearest element.
  reflection,  ///< The input again, mirrored at each edge.
};

// A struct with an @ingroup would be listed in this file's topic as well, so that topic is closed around it.
/// @}

/// Options of `grid_sample`.
/// @ingroup topic_signals
struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;  ///< How values between elements are found.
  GridPadding padding = GridPadding::zeros;    ///< What lies outside the input.
  bool align_corners = false;  ///< −1 and 1 are the centres of the first and last elements, and not the outer edges.
};

/// @addtogroup topic_network
/// @{

/// Samples `x` [batch, channels, height, width] at the places in `grid` [batch, rows, columns, 2], which gives
/// [batch, channels, rows, columns]. A place is (across, down), each from −1 to 1, as in PyTorch. Signals and volumes
/// have one coordinate and three, with the last axis first. A place that is NaN gives NaN.
/// @ingroup topic_signals
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid for `grid_sample` that maps each place p of an output of `size` [batch, channels, ...] to theta · (p, 1).
/// `theta` is [batch, 2, 3] for images and [batch, 3, 4] for volumes.
/// @ingroup topic_signals
Tensor affine_grid(const Tensor& theta, const Shape& size, Flag align_corners = false);

/// Sets each element to 0 with probability `p`, and divides the rest by 1 − p. No mask is stored.
Tensor dropout(const Tensor& x, double p, Rng& rng);

/// Options of `rotary_embedding`.
struct RotaryOptions {
  /// The position of each vector. It broadcasts to `x` without its last axis. The default counts along the time from 0.
  Tensor positions{};
  double base = 10'000;      ///< Pair i of n turns by position / base^(i / n) radians.
  bool interleaved = false;  ///< A pair is two neighbours, as in GPT-J, and not one element of each half, as in Llama.
  std::optional<std::int64_t> width{};  ///< Only the first so many elements are turned. It must be even.
};

/// Turns pairs of elements of each vector of `x` [..., time, width] by angles in proportion to its position (Su and
/// others, 2021). The product of a query and a key then depends only on the distance between them.
Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {});

/// Options of `attention`.
struct AttentionOptions {
  bool causal = false;  ///< Query i sees only keys 0 to i.
  /// A mask that broadcasts to [..., queries, keys]. A float one is added to the scores. A boolean one is true where a
  /// key may be seen; the layers refuse it, and take `visible`, `hidden` or `key_padding`.
  Tensor mask{};
  std::optional<double> scale{};  ///< The factor on the scores. The default is 1/√width.
  /// Boolean, and true where a key may be seen. It is [queries, keys], [batch, queries, keys] or
  /// [batch, heads, queries, keys]. The batch is the first axis of the scores.
  Tensor visible{},
      /// Boolean, and true where a key may not be seen. It takes the shapes that `visible` does.
      hidden{};
  Tensor key_padding{};  ///< Boolean [batch, keys], and true where a key is padding.
  /// As `causal`, but the queries are the last of the keys, as with a cache: query i sees keys 0 to i + keys − queries.
  bool causal_from_end = false;
  /// The keys and values have fewer heads, on the axis before their last two. Each serves a run of the queries' heads.
  bool grouped = false;
};

/// softmax(scale · q kᵀ) v, for q [..., queries, width], k [..., keys, width] and v [..., keys, outputs].
///
/// Leading axes broadcast. A key that any mask hides counts for nothing, whatever it and its value hold. A query that
/// sees no key gives 0. Memory grows in line with the lengths, except for second derivatives and for a mask that is
/// itself tracked.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

}  // namespace pullback
