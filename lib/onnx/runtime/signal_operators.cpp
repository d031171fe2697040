// Fourier transforms, and the windows and filters that go with them. The last axis holds a number's one or two parts.
#include <cmath>
#include <numbers>

#include "onnx/runtime/operators.hpp"
#include "ops/signals/frames.hpp"

namespace pullback::detail::importing {

namespace {

/// A real signal has an undefined `im`.
Complex parts_of(const Tensor& x) {
  if (x.rank() < 2 || x.shape()[-1] < 1 || x.shape()[-1] > 2)
    reject("the last axis of ", x.shape(), " must hold one or two parts");
  return {select(x, -1, 0), x.shape()[-1] == 2 ? select(x, -1, 1) : Tensor()};
}

Tensor transformed(Complex z, const FftOptions& options, bool is_inverse, bool is_one_sided) {
  const bool is_real = !z.im.defined();
  if (is_inverse && is_real) z.im = zeros_like(z.re);
  if (is_inverse && is_one_sided) return unsqueeze(irfft(z, options), -1);
  if (is_one_sided && !is_real) reject("a one-sided transform of a complex signal is not supported");
  Complex y;
  if (is_inverse || !is_real) {
    y = is_inverse ? ifft(z, options) : fft(z, options);
  } else {
    y = is_one_sided ? rfft(z.re, options) : fft(z.re, options);
  }
  return stack({y.re, y.im}, -1);
}

Kernel bind_dft(NodeSettings& a) {
  return [usual_axis = a.opset < 20 ? a.integer("axis", 1) : -2, is_inverse = a.flag("inverse"),
          is_one_sided = a.flag("onesided")](const NodeInputs& x) {
    FftOptions options{.axis = x.axis(x.has(2) ? x.integer(2) : usual_axis)};
    if (x.has(1)) options.length = x.integer(1);
    return transformed(parts_of(x[0]), options, is_inverse, is_one_sided);
  };
}

Kernel bind_stft(NodeSettings& a) {
  return [is_one_sided = a.flag("onesided", true)](const NodeInputs& x) {
    if (!x.has(2) && !x.has(3)) reject("it needs a window or a frame_length");
    const std::int64_t hop = x.integer(1), size = x.has(3) ? x.integer(3) : x[2].size();
    Complex z = x[0].rank() == 2 ? Complex{x[0], {}} : parts_of(x[0]);
    if (z.re.rank() != 2 || hop < 1 || size < 1 || size > z.re.shape()[1] || (x.has(2) && x[2].shape() != Shape{size}))
      reject("frames of ", size, " every ", hop, " do not fit the signal ", x[0].shape(), " or the window");
    for (Tensor* part : {&z.re, &z.im}) {
      if (!part->defined()) continue;
      *part = frames_of(*part, size, hop);
      if (x.has(2)) *part = *part * x[2];
    }
    return transformed(z, {}, false, is_one_sided);
  };
}

ElementType made_type(NodeSettings& a) { return element_type_numbered(a.integer("output_datatype", 1)); }

Kernel bind_window(NodeSettings& a, Tensor (*window)(Index, const WindowOptions&)) {
  return [window, type = made_type(a), periodic = a.flag("periodic", true)](const NodeInputs& x) {
    // Ours make a lone point 1, as PyTorch's do, where ONNX's formula gives a periodic window's first value.
    const std::int64_t length = x.integer(0);
    const Tensor values =
        periodic && length == 1 ? narrow(window(2, {true, f64}), 0, 0, 1) : window(length, {periodic, f64});
    return Value{cast_to(values, type), type};
  };
}

/// ONNX's has 25/46 where ours has 0.54.
Tensor exact_hamming_window(Index length, const WindowOptions& options) {
  return (4 + 42 * hann_window(length, options)) / 46;
}

/// A triangle for each band, between bins that are evenly spaced in mels.
Kernel bind_mel_weights(NodeSettings& a) {
  return [type = made_type(a)](const NodeInputs& x) {
    const std::int64_t bands = x.integer(0), points = x.integer(1), rate = x.integer(2);
    if (bands < 1 || points < 1 || rate < 1 || std::max(bands, points) > INT32_MAX)
      reject("the counts of bands and points, and the rate, must be positive and below 2^31");
    const auto in_mels = [](const Tensor& hertz) { return log1p(hertz.to(f64) / 700); };
    const Tensor mels = in_mels(x[3]) + (in_mels(x[4]) - in_mels(x[3])) * arange(bands + 2) / (bands + 2);
    const Tensor corners = floor((points + 1) * 700 * expm1(mels) / rate), bins = unsqueeze(arange(points / 2 + 1), 1);
    const Tensor low = narrow(corners, 0, 0, bands), peak = narrow(corners, 0, 1, bands);
    const Tensor high = narrow(corners, 0, 2, bands);
    const Tensor sides = where(bins < peak, (bins - low) / (peak - low), (high - bins) / (high - peak));
    return Value{cast_to(where(bins == peak, 1, where((bins > low) & (bins < high), sides, 0)), type), type};
  };
}

}  // namespace

Operators signal_operators() {
  return {
      {"DFT", 1, 3, bind_dft},
      {.name = "STFT", .least_inputs = 2, .most_inputs = 4, .bind = bind_stft, .constant_inputs = 0b100},
      {"HannWindow", 1, 1, [](NodeSettings& a) { return bind_window(a, hann_window); }},
      {"HammingWindow", 1, 1, [](NodeSettings& a) { return bind_window(a, exact_hamming_window); }},
      {"BlackmanWindow", 1, 1, [](NodeSettings& a) { return bind_window(a, blackman_window); }},
      {"MelWeightMatrix", 5, 5, bind_mel_weights},
  };
}

}  // namespace pullback::detail::importing
