// The short-time Fourier transform, and its inverse by least squares (Griffin and Lim, 1984).
#include "core/layout.hpp"
#include "core/option_checks.hpp"
#include "ops/signals/frames.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The checked settings of either direction.
struct Framing {
  Framing(const char* caller, std::int64_t frame_size, const StftOptions& options)
      : size(frame_size),
        hop(options.hop.value_or(std::max<std::int64_t>(size / 4, 1))),
        margin(options.center ? size / 2 : 0),
        transform{.length = size, .norm = options.normalized ? FftNorm::ortho : FftNorm::backward} {
    check_positive(caller, "the size of a frame", size);
    check_positive(caller, "the hop", hop);
    if (std::max(size, hop) > INT32_MAX) fail(caller, "the size of a frame and the hop must be below 2^31");
    if (!options.window.defined()) return;
    const Node& given = node_of(options.window);
    if (given.rank() != 1 || given.size < 1 || given.size > size)
      fail(caller, "the window must be a vector of 1 to ", size, " points, but is ", given);
    const std::int64_t spare = size - given.size;
    window = spare == 0 ? options.window : pad(options.window, {{spare / 2, spare - spare / 2}});
  }

  Tensor tapered(const Tensor& frames) const { return window.defined() ? frames * window : frames; }

  std::int64_t size, hop, margin;
  FftOptions transform;
  Tensor window;
};

void refuse_if_uncovered(const Node& is_covered, const Attributes& /*none*/) {
  if (*is_covered.elements<bool>()) return;
  fail("istft", "the windows leave a sample with no weight, so it cannot be recovered. Use a shorter hop, or with ",
       "center = false a window that does not start at 0");
}

}  // namespace

Complex stft(const Tensor& x, Index size, const StftOptions& options) {
  const Framing framing("stft", size, options);
  if (options.length) fail("stft", ".length is only for istft");
  const Node& node = node_of(x, "stft");
  if (node.rank() == 0 || node.shape[-1] == 0 || node.shape[-1] + 2 * framing.margin < size)
    fail("stft", "needs [..., time] with time for a frame of ", size, ", but got ", node);
  Tensor signals =
      reshape(promote(x, Domain::floats, "stft"), {extent_product(node, 0, node.rank() - 1), node.shape[-1]});
  if (framing.margin > 0) {
    const std::vector<std::pair<Index, Index>> widths{{0, 0}, {framing.margin, framing.margin}};
    signals = options.padding ? pad(signals, widths, *options.padding) : pad(signals, widths);
  }
  const Complex spectra = rfft(framing.tapered(frames_of(signals, size, framing.hop)), framing.transform);
  const Shape shape = with_last_axes(node.shape, 1, {spectra.re.shape()[1], spectra.re.shape()[2]});
  return {transpose(reshape(spectra.re, shape)), transpose(reshape(spectra.im, shape))};
}

Tensor istft(const Complex& spectrum, Index size, const StftOptions& options) {
  const Framing framing("istft", size, options);
  const Node& node = node_of(spectrum.re, "istft");
  if (node.rank() < 2 || node.shape[-2] != size / 2 + 1 || node.shape[-1] == 0 ||
      node_of(spectrum.im, "istft").shape != node.shape) {
    fail("istft", "needs two parts [..., ", size / 2 + 1, ", frames], but got ", node, " and ",
         node_of(spectrum.im, "istft"));
  }
  const std::int64_t count = node.shape[-1], end = (count - 1) * framing.hop + size;
  const std::int64_t length = options.length.value_or(end - 2 * framing.margin);
  check_not_negative("istft", "the length", static_cast<double>(length));
  const auto joined = [&](const Tensor& frames) {
    return narrow(overlap_added(frames, framing.hop), 1, framing.margin, std::min(length, end - framing.margin));
  };
  const Tensor waves = irfft({transpose(spectrum.re), transpose(spectrum.im)}, framing.transform);
  const Tensor frames = framing.tapered(reshape(waves, {extent_product(node, 0, node.rank() - 2), count, size}));
  const Tensor squares = square(framing.tapered(constant_like(frames, {size}, 1)));
  const Tensor weights = joined(broadcast_to(squares, {1, count, size}));
  const Tensor is_covered = !any(weights <= 1e-11 * max(squares));
  check_elements<refuse_if_uncovered, lower_as_input>(node_of(is_covered), {});
  return reshape(with_length(joined(frames) / weights, length), with_last_axes(node.shape, 2, {length}));
}

}  // namespace pullback
