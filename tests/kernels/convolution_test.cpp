// Each method of convolution, at sizes that cross its vectors, bands and blocks.
#include <cmath>

#include "kernels/conv/convolution.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

struct Setting {
  Shape x, w;
  ConvOptions options;
};

/// y, and the gradients of x and w for a gradient g of y, by plain loops.
Tensors by_definition(const Tensor& x, const Tensor& w, const Tensor& g, const ConvOptions& o) {
  const Values inputs = x.to_vector<double>(), weights = w.to_vector<double>(), slopes = g.to_vector<double>();
  Values y(slopes.size()), of_x(inputs.size()), of_w(weights.size());
  const Shape in = x.shape(), out = g.shape(), kernel = w.shape();
  const std::int64_t height = in[2], width = in[3], channels = kernel[1], down = kernel[2], across = kernel[3],
                     places = out[2] * out[3];
  const double *const xs = inputs.data(), *const ws = weights.data(), *const gs = slopes.data();
  double *const ys = y.data(), *const dxs = of_x.data(), *const dws = of_w.data();
  for (std::int64_t at = 0; at < g.size(); ++at) {
    const std::int64_t filter = at / places % out[1],
                       plane = at / places / out[1] * in[1] + filter / (out[1] / o.groups) * channels;
    const std::int64_t top = at % places / out[3] * o.stride.height - o.padding.height,
                       left = at % out[3] * o.stride.width - o.padding.width;
    for (std::int64_t tap = 0; tap < down * across; ++tap) {
      const std::int64_t row = top + tap / across * o.dilation.height, column = left + tap % across * o.dilation.width;
      for (std::int64_t c = 0; row >= 0 && row < height && column >= 0 && column < width && c < channels; ++c) {
        const std::int64_t i = ((plane + c) * height + row) * width + column,
                           k = (filter * channels + c) * down * across + tap;
        ys[at] += xs[i] * ws[k];
        dxs[i] += gs[at] * ws[k];
        dws[k] += gs[at] * xs[i];
      }
    }
  }
  return {tensor(y, out), tensor(of_x, in), tensor(of_w, kernel)};
}

Tensors by_library(const Tensor& x, const Tensor& w, const Tensor& g, const ConvOptions& options) {
  const Tensors inputs{variable(x), variable(w)};
  const Tensor y = conv2d(inputs[0], inputs[1], {}, options);
  const Tensors slopes = grad(y, inputs, g);
  return {y, slopes[0], slopes[1]};
}

class Convolutions : public testing::TestWithParam<Setting> {};

TEST_P(Convolutions, FollowTheirDefinitionWithTheSameBitsOnAnyThreadsCompiledOrNot) {
  const Setting& setting = GetParam();
  Rng rng{1};
  const Tensor x = randn(setting.x, rng), w = randn(setting.w, rng), bias = randn({setting.w[0]}, rng),
               g = randn(conv2d(x, w, {}, setting.options).shape(), rng);
  const Tensors expected = by_definition(x, w, g, setting.options);
  on_every_simd_target([&] {
    for (const DType dtype : {f32, f64}) {
      const ThreadCount one(1);
      const Tensors found = by_library(x.to(dtype), w.to(dtype), g, setting.options);
      for (std::size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(near(found[i], expected[i], dtype == f32 ? 4e-6 : 2e-14)) << i;
      set_threads(dtype == f32 ? 7 : 2);
      EXPECT_TRUE(same_bits(by_library(x.to(dtype), w.to(dtype), g, setting.options), found));
    }
    const auto fused = [&] { return conv2d(x, w, bias, setting.options) * reshape(bias, {-1, 1, 1}) + g; };
    const auto planned = compile(fused, {.least_elements = 0});
    planned();
    EXPECT_TRUE(same_bits(planned(), fused()));
    EXPECT_TRUE(near(fused(), (expected[0] + reshape(bias, {-1, 1, 1})) * reshape(bias, {-1, 1, 1}) + g, 4e-6));
  });
}

INSTANTIATE_TEST_SUITE_P(
    , Convolutions,
    testing::Values(
        // Direct: several images to a block, bands, strips, long sums, each kind of stride, and padding past the
        // kernel.
        Setting{{19, 2, 5, 5}, {4, 2, 3, 3}, {.padding = 1}},
        Setting{{3, 3, 50, 37}, {9, 3, 5, 5}, {.stride = 2, .padding = 2}},
        Setting{{2, 2, 1, 2100}, {3, 2, 1, 4}, {.dilation = {1, 300}}},
        Setting{{1, 70, 6, 7}, {13, 70, 3, 3}, {.stride = 2, .padding = 1}},
        Setting{{2, 4, 17, 19}, {6, 2, 2, 3}, {.stride = {3, 4}, .padding = 4, .dilation = {2, 3}, .groups = 2}},
        Setting{{5, 50, 7, 7}, {140, 50, 1, 1}, {}}, Setting{{2, 9, 8, 9}, {5, 9, 1, 1}, {.stride = 2}},
        Setting{{1, 1, 9, 800}, {1, 1, 3, 3}, {}},
        // By unfolded windows: all three passes, with padding and groups, in several blocks, and only backward.
        Setting{
            {2, 4, 9, 130}, {18, 2, 3, 20}, {.stride = {2, 9}, .padding = {2, 25}, .dilation = {2, 1}, .groups = 2}},
        Setting{{2, 1, 1, 4000}, {9, 1, 1, 200}, {.stride = {1, 8}}},
        Setting{{2, 2, 12, 13}, {33, 2, 4, 5}, {.padding = 2}},
        // Depthwise.
        Setting{{3, 7, 9, 13}, {7, 1, 3, 3}, {.padding = 1, .groups = 7}},
        Setting{{1, 9, 60, 70}, {9, 1, 5, 4}, {.stride = {2, 3}, .padding = {3, 0}, .dilation = {1, 2}, .groups = 9}},
        Setting{{8, 1, 90, 41}, {1, 1, 2, 2}, {.stride = 4}},
        // Winograd's, with channels and tiles to spare, several blocks, and groups.
        Setting{{2, 37, 11, 14}, {21, 37, 3, 3}, {.padding = 1}},
        Setting{{3, 16, 30, 26}, {16, 16, 3, 3}, {.padding = {0, 2}}},
        Setting{{1, 48, 12, 12}, {48, 24, 3, 3}, {.padding = 1, .groups = 2}}));

TEST(Winograd, RoundsWithinFourTimesTheDirectForm) {
  Rng rng{1};
  for (const std::int64_t channels : {24, 64, 256}) {
    const Tensor x = relu(randn({1, channels, 12, 12}, rng)), w = randn({32, channels, 3, 3}, rng);
    const Tensor exact = conv2d(x.to(f64), w.to(f64), {}, {.padding = 1});
    const kernels::Slide slide{12, 12, 3, 1, 1, 1};
    const auto error_of = [&](const kernels::ConvolutionMethod<float>& method) {
      std::vector<float> y(static_cast<std::size_t>(exact.size()));
      method.forward({{slide, slide}, 1, 1, channels, 32, {}}, x.to_vector<float>().data(), w.to_vector<float>().data(),
                     nullptr, y.data(), nullptr);
      return norm(tensor(y, exact.shape()) - exact).item();
    };
    EXPECT_LT(error_of(kernels::winograd_method<float>()), 4 * error_of(kernels::direct_method<float>())) << channels;
  }
}

TEST(Winograd, LetsNoOutlierReachOtherWindows) {
  Rng rng{1};
  const Tensor x = randn({1, 32, 16, 16}, rng), w = randn({32, 32, 3, 3}, rng),
               is_odd = reshape(arange(256) == 0, {16, 16});
  const auto rest = [&](const Tensor& input) { return slice(conv2d(input, w), 2, 1, 14); };
  for (const double outlier : {1e6, 1e37, infinity, not_a_number})
    EXPECT_TRUE(near(rest(where(is_odd, outlier, x)), rest(x), 1e-5)) << outlier;
}

TEST(Winograd, JudgesEachChannelByItsWeights) {
  Rng rng{1};
  const Tensor channel = reshape(arange(64), {64, 1, 1}), row = reshape(arange(24), {24, 1});
  const Tensor x = randn({2, 64, 24, 24}, rng), w = randn({64, 64, 3, 3}, rng);
  const auto expect_as_in_f64 = [](const Tensor& input, const Tensor& weight) {
    const Tensor found = slice(conv2d(input, weight), 2, 9, 12),
                 exact = slice(conv2d(input.to(f64), weight.to(f64)), 2, 9, 12);
    EXPECT_LT(max(abs(found - exact)).item(), 1e-5 * max(abs(exact)).item());
  };
  expect_as_in_f64(where((channel == 0) | ((channel == 1) & (row == 8)), 1e6 * x, x), where(channel == 0, w / 1e6, w));
  expect_as_in_f64(2e18 * x, 1e18 * w);
}

TEST(Winograd, GivesZeroForAWindowOfZeros) {
  Rng rng{1};
  const Tensor x = randn({2, 64, 24, 24}, rng), w = randn({64, 64, 3, 3}, rng);
  EXPECT_EQ(max(abs(slice(conv2d(where(arange(24) < 10, x, 0), w), 3, 10, 22))).item(), 0);
  const Tensor slope = slope_of([&](const Tensor& v) { return slice(slice(conv2d(v, w), 2, 3, 4), 3, 2, 3); }, x);
  EXPECT_EQ(sum(slope != 0).item(), 2 * 64 * 9);
}

TEST(Winograd, KeepsTheSelectedZerosOfACrop) {
  Rng rng{1};
  const Tensor w = randn({32, 32, 3, 3}, rng), is_far = arange(16) >= 15;
  const Tensor slope =
      slope_of([&](const Tensor& x) { return slice(conv2d(sqrt(x), w, {}, {.padding = 1}), 3, 0, 14); },
               where(is_far, 0, ones({1, 32, 16, 16})));
  EXPECT_EQ(sum(abs(slice(slope, 3, 15, 16))).item(), 0);
}

TEST(Memory, ConvolutionDoesNotUnfoldTheBatch) {
  const ThreadCount two(2);
  const Tensor x = ones({64, 8, 32, 32});
  const auto step = [&] { slope_of([&](const Tensor& w) { return conv2d(x, w); }, ones({1, 8, 7, 7})); };
  EXPECT_LT(peak_bytes_of(step), 64 * 8 * 49 * 26 * 26 * 4 / 10);
}

}  // namespace
}  // namespace pullback::test
