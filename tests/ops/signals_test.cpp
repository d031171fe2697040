// Fourier transforms against their defining sums and PyTorch, and the loss for unaligned sequences.
#include <complex>
#include <numbers>

#include "support/machine.hpp"
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

Tensor flat_parts(const Complex& z) { return flat_join({z.re, z.im}); }

/// Some bins of the transform along the middle axis, by the defining sum.
Complex bins_by_definition(const Complex& x, const Tensor& bins, std::int64_t points, int sign) {
  const Tensor turns = remainder(unsqueeze(bins, 1) * arange(x.re.shape()[1]), points).to(f64) / points;
  return matmul(polar(1, sign * 2 * std::numbers::pi * turns), Complex{x.re.to(f64), x.im.to(f64)});
}

void expect_every_form(std::int64_t outer, std::int64_t points, std::int64_t inner, DType dtype) {
  SCOPED_TRACE(detail::sentence(outer, " by ", points, " by ", inner, " in ", dtype));
  Rng rng{1};
  const Complex x{randn({outer, points, inner}, rng, dtype), randn({outer, points, inner}, rng, dtype)};
  const double tolerance = dtype == f32 ? 3e-6 : 1e-13;
  const auto expect_bins = [&](const Complex& found, const Complex& given, int sign) {
    const std::int64_t count = found.re.shape()[1];
    const Tensor bins = concat({tensor({std::int64_t{0}, count - 1}), randint(0, count, {6}, rng)}, 0);
    const Complex picked{take(found.re, bins, 1), take(found.im, bins, 1)};
    EXPECT_TRUE(near(flat_parts(picked), flat_parts(bins_by_definition(given, bins, points, sign)), tolerance));
  };
  expect_bins(fft(x, {.axis = 1}), x, -1);
  const Tensor shorter = narrow(x.re, 1, 0, points - points / 3);
  const Complex padded{shorter, zeros_like(shorter)};
  expect_bins(ifft(padded, {.length = points, .axis = 1, .norm = FftNorm::forward}), padded, 1);
  expect_bins(rfft(shorter, {.length = points, .axis = 1}), padded, -1);
  EXPECT_TRUE(near(irfft(rfft(x.re, {.axis = 1}), {.length = points, .axis = 1}), x.re, tolerance));
}

TEST(Fourier, EveryShortLengthHasItsDefiningSums) {
  on_every_simd_target([] {
    for (std::int64_t points = 1; points <= 70; ++points) expect_every_form(2, points, 1, points % 3 == 0 ? f32 : f64);
  });
}

// Powers of two, other small factors, and primes, in one signal, in many, and in columns.
TEST(Fourier, LongLengthsHaveTheirDefiningSumsInEveryLayout) {
  for (const std::int64_t points : {128, 134, 400, 1009, 2 * 3 * 7 * 61, 4096, 5000}) {
    for (const DType dtype : {f32, f64}) {
      expect_every_form(1, points, 1, dtype);
      expect_every_form(19, points, 1, dtype);
      expect_every_form(2, points, dtype == f32 ? 3 : 17, dtype);
    }
  }
  on_every_simd_target([] { expect_every_form(1, 3 << 13, 1, f32); });
}

TEST(Fourier, ThreadsChangeNoBit) {
  Rng rng{1};
  for (const Shape& shape : {Shape{1 << 15}, Shape{70, 600}, Shape{9, 4099}}) {
    const Tensor x = randn(shape, rng);
    const auto results_on = [&](int count) {
      const ThreadCount limit(count);
      return Tensors{flat_parts(fft(x)), irfft(rfft(x))};
    };
    EXPECT_TRUE(same_bits(results_on(3), results_on(1)));
  }
}

TEST(Fourier, AFaultSpoilsItsOwnSignalAndNoOther) {
  for (const std::int64_t points : {6, 9, 67, 8192}) {
    const Tensor x = where((unsqueeze(arange(3), 1) == 1) & (arange(points) == 3), infinity, ones({3, points}));
    for (const Tensor& y : {rfft(x).re, fft(x).im, irfft({x, x}, {.length = points})})
      EXPECT_TRUE(near(mean(isnan(y), 1), {0, 1, 0}));
  }
}

TEST(Fourier, ASignalThatNothingReadsStopsAnInfiniteSlope) {
  const Tensor x = variable(tensor({1.0, 4.0, 0.0, 0.0}, {2, 2}));
  EXPECT_TRUE(near(grad(sum(rfft(sqrt(x)).re[0]), x), {1, 0, 0, 0}));
}

TEST(Fourier, MatchesPyTorch) {
  expect_op("fft2", [](const Tensor& x) { return flat_parts(ifft2(fft2(x, FftNorm::ortho) * Complex{x, x * x})); });
  expect_op("irfft", [](const Tensor& x) {
    return flat_join({irfft({x[0], x[1]}), irfft({x[0], x[1]}, {.length = 5, .axis = 0, .norm = FftNorm::ortho})});
  });
  expect_op("complex", [](const Tensor& x) {
    const Complex a{x[0], x[1]}, b{x[2], x[3]};
    const Complex z = matmul(exp(a) / b, conj(a) - x[0]) + 2 / (1 - b) * polar(x[1], x[2]) + matmul(x[3], -b);
    return flat_join({flat_parts(z), abs(z), angle(z), abs_squared(z)});
  });
  expect_op("windows", [](const Tensor& x) {
    const WindowOptions periodic{.dtype = f64}, symmetric{false, f64};
    return x * stack({hann_window(6, periodic), hamming_window(6, symmetric), blackman_window(6, periodic),
                      bartlett_window(6, symmetric), kaiser_window(6, 5, periodic), fftfreq(6, 0.5, f64),
                      rfftfreq(11, 2, f64)});
  });
}

TEST(Complexes, DivideWithoutOverflow) {
  const Complex large{floats({3e30}), floats({4e30})};
  EXPECT_TRUE(near(flat_parts(large / conj(large)), {-7.0 / 25, 24.0 / 25}, 1e-6));
  EXPECT_EQ((large + ones({2, 1}, f64)).im.shape(), (Shape{2, 1}));
}

TEST(Stft, MatchesPyTorch) {
  expect_op("stft",
            [](const Tensor& x) { return flat_parts(stft(x, 8, {.hop = 3, .window = narrow(x[0], 0, 0, 5)})); });
  expect_op("stft_uncentred", [](const Tensor& x) {
    return flat_join({flat_parts(stft(x, 5, {.hop = 7, .center = false, .normalized = true})),
                      flat_parts(stft(x, 4, {.padding = std::nullopt}))});
  });
  expect_op("istft", [](const Tensor& x) {
    const Tensor window = hann_window(8, {.dtype = f64});
    return flat_join({istft({x[0], x[1]}, 8, {.hop = 3, .window = window}),
                      istft({x[0], x[1]}, 9, {.hop = 2, .center = false, .normalized = true, .length = 13})});
  });
}

TEST(Stft, IsUndoneEagerlyJittedAndInABatch) {
  Rng rng{1};
  const Tensor x = randn({2, 3, 1000}, rng);
  const auto round_trip = [](const Tensor& signal) {
    StftOptions options{.hop = 50, .window = hann_window(120)};
    const Complex spectrum = stft(signal, 128, options);
    options.length = 1000;
    return istft(spectrum, 128, options);
  };
  EXPECT_TRUE(near(round_trip(x), x, 1e-5));
  EXPECT_TRUE(near(vmap(round_trip)(x), x, 1e-5));
  const auto jitted = jit(round_trip);
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(jitted(x), round_trip(x)));
}

TEST(Signals, RefuseBadArguments) {
  const Tensor x = ones({2, 16});
  EXPECT_REFUSED(fft(zeros({2, 0})), "nothing along axis 1");
  EXPECT_REFUSED(fft(x, {.length = 0}), "the length must be from 1");
  EXPECT_REFUSED(fft(Complex{x, x[0]}), "the parts differ in shape");
  EXPECT_REFUSED(fft2(x[0]), "fft2");
  EXPECT_REFUSED(stft(x, 32, {.center = false}), "time for a frame of 32");
  EXPECT_REFUSED(stft(x, 8, {.window = ones({9})}), "1 to 8 points");
  EXPECT_REFUSED(istft(stft(x, 8), 12), "[..., 7, frames]");
  EXPECT_REFUSED(istft(stft(x, 4), 4, {.hop = 4, .window = hann_window(4)}), "no weight");
}

Tensor ctc_of(const Tensor& log_chances, const CtcOptions& options) {
  const Tensor targets = tensor({1, 1, 3, 3, 4, -100, 4, 4, 4}, {3, 3});
  return ctc_loss(log_chances, targets, tensor({6, 4, 5}), tensor({3, 2, 0}), options);
}

TEST(CtcLoss, MatchesPyTorch) {
  expect_op("ctc_loss", [](const Tensor& x) {
    return flat_join({ctc_of(log_softmax(x, 2), {}), ctc_of(log_softmax(x, 2), {2, Reduce::none})});
  });
}

// With two frames, "a" is spelled by aa, a- and -a.
TEST(CtcLoss, IgnoresPaddingAndMaskedClasses) {
  const Tensor x = variable(log(tensor({0.25, 0.75, 0.0, 0.5, 0.5, 0.0, not_a_number, 1.0, 1.0}, {3, 1, 3})));
  const Tensor loss = ctc_loss(x, tensor({1}, {1, 1}), tensor({2}), tensor({1}));
  EXPECT_TRUE(near(loss, {-std::log(0.875)}, 1e-14));
  EXPECT_TRUE(near(grad(loss, x), {-1.0 / 7, -6.0 / 7, 0, -3.0 / 7, -4.0 / 7, 0, 0, 0, 0}, 1e-14));
}

TEST(CtcLoss, IsInfiniteOrDroppedForTooFewFrames) {
  const Tensor x = variable(zeros({2, 1, 2})), twice = tensor({1, 1}, {1, 2}), two = tensor({2});
  EXPECT_EQ(ctc_loss(x, twice, two, two).item(), infinity);
  const Tensor dropped = ctc_loss(x, twice, two, two, {.zero_infinity = true});
  EXPECT_EQ(dropped.item(), 0);
  EXPECT_TRUE(near(grad(dropped, x), {0, 0, 0, 0}));
  EXPECT_REFUSED(ctc_loss(x, twice, two, two, {.blank = 1}), "holds the blank");
  EXPECT_REFUSED(ctc_loss(x, 2 * twice, two, two), "label 2");
  EXPECT_REFUSED(ctc_loss(x, twice, two + 1, two), "length 3");
}

}  // namespace
}  // namespace pullback::test
