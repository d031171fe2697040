/// @file
/// @ingroup topic_signals
/// Fourier transforms and spectrograms, with the conventions of NumPy and PyTorch.
///
/// Any length takes time in proportion to n log n. A signal that holds an infinity or a NaN gives nothing but NaN.
#pragma once

#include <optional>
#include <pullback/complex.hpp>
#include <pullback/ops/shapes.hpp>

namespace pullback {

/// Which of a transform and its inverse is divided by the number of points n.
enum class FftNorm {
  backward,  ///< The inverse is divided by n.
  ortho,     ///< Each is divided by √n.
  forward,   ///< The transform is divided by n.
};

/// Options of the transforms along one axis.
struct FftOptions {
  /// The number of points n. The input is cut or padded with zeros to fit. The default is its own length, or for
  /// `irfft` 2 (bins − 1).
  std::optional<std::int64_t> length{};
  std::int64_t axis = -1;            ///< The axis to transform. A negative one counts from the end.
  FftNorm norm = FftNorm::backward;  ///< Which of the transform and its inverse is divided by n.
};

/// The discrete Fourier transform X[k] = Σⱼ x[j] exp(−2πi jk / n) along an axis. Throws if there are no points.
Complex fft(const Complex& x, const FftOptions& options = {});
/// The discrete Fourier transform of a real signal, with all n bins.
Complex fft(const Tensor& x, const FftOptions& options = {});
/// The inverse of `fft`: x[j] = Σₖ X[k] exp(2πi jk / n) / n.
Complex ifft(const Complex& spectrum, const FftOptions& options = {});

/// The first n / 2 + 1 bins of the discrete Fourier transform of a real signal. The others are their conjugates.
Complex rfft(const Tensor& x, const FftOptions& options = {});
/// The inverse of `rfft`. An odd length must be given in the options. The imaginary parts that a real signal cannot
/// have are ignored.
Tensor irfft(const Complex& spectrum, const FftOptions& options = {});

/// The discrete Fourier transform along each of the last two axes.
Complex fft2(const Complex& x, FftNorm norm = FftNorm::backward);
/// The discrete Fourier transform of a real image, along each of its last two axes.
Complex fft2(const Tensor& x, FftNorm norm = FftNorm::backward);
/// The inverse of `fft2`.
Complex ifft2(const Complex& spectrum, FftNorm norm = FftNorm::backward);

/// The frequency of each bin of `fft`, for samples that lie `spacing` apart: 0, 1, …, −2, −1 over count · spacing.
Tensor fftfreq(Index count, double spacing = 1, DType dtype = default_dtype());
/// The frequency of each of the count / 2 + 1 bins of `rfft`, for samples that lie `spacing` apart.
Tensor rfftfreq(Index count, double spacing = 1, DType dtype = default_dtype());

/// Options of the window functions.
struct WindowOptions {
  bool periodic = true;           ///< One point of a symmetric window is left off its end, as `stft` wants.
  DType dtype = default_dtype();  ///< The dtype of the window.
};

/// The window ½ − ½ cos θ, of `length` points, where θ goes from 0 to 2π.
Tensor hann_window(Index length, const WindowOptions& options = {});
/// The window 0.54 − 0.46 cos θ, of `length` points, where θ goes from 0 to 2π.
Tensor hamming_window(Index length, const WindowOptions& options = {});
/// The window 0.42 − 0.5 cos θ + 0.08 cos 2θ, of `length` points, where θ goes from 0 to 2π.
Tensor blackman_window(Index length, const WindowOptions& options = {});
/// The triangular window 1 − |u|, of `length` points, where u goes from −1 to 1.
Tensor bartlett_window(Index length, const WindowOptions& options = {});
/// The window I₀(beta √(1 − u²)) / I₀(beta), of `length` points, where u goes from −1 to 1. `beta` is from 0 to 700.
Tensor kaiser_window(Index length, double beta = 12, const WindowOptions& options = {});

/// Options of `stft` and `istft`.
struct StftOptions {
  std::optional<std::int64_t> hop{};  ///< The points from one frame to the next. The default is a quarter of a frame.
  /// The vector that each frame is multiplied by. One that is shorter than a frame lies in its middle. The default is
  /// all ones.
  Tensor window{};
  bool center = true;  ///< The signal is padded by half a frame at each end, so that frame t lies around t · hop.
  std::optional<PadMode> padding = PadMode::reflect;  ///< What `center` pads with. With none, it is zeros.
  bool normalized = false;                            ///< Each spectrum is divided by the root of the frame's size.
  std::optional<std::int64_t> length{};               ///< Only for `istft`: the result is cut or padded to this.
};

/// The short-time Fourier transform of `x` [..., time], in frames of `size` points: [..., size / 2 + 1, frames].
/// Throws if the padded signal is shorter than a frame.
Complex stft(const Tensor& x, Index size, const StftOptions& options = {});

/// The signal whose `stft`, with the same size and options, is nearest to `spectrum` [..., size / 2 + 1, frames].
/// Throws if the windows leave a sample uncovered.
Tensor istft(const Complex& spectrum, Index size, const StftOptions& options = {});

}  // namespace pullback
