// Windows in three dimensions, and sampling on a grid.
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

/// Weights that depend on the input, so that their derivatives are checked too.
Tensor weights_from(const Tensor& x, const Shape& shape) { return filled(shape, 4) * (1 + mean(x)); }

TEST(Volumes, ConvolutionsMatchPyTorch) {
  expect_op("conv3d", [](const Tensor& x) {
    const Conv3dOptions options{.stride = {2, 1, 2}, .padding = {1, 0, 1}, .dilation = {2, 1, 1}, .groups = 2};
    return flat_join({conv3d(x, weights_from(x, {4, 1, 2, 2, 3}), filled({4}, 3), options),
                      conv3d(x[0], weights_from(x, {1, 2, 4, 2, 1}), {}, {.same_padding = true})});
  });
  expect_op("conv_transpose3d", [](const Tensor& x) {
    const Conv3dOptions options{.stride = {2, 1, 2}, .padding = {1, 0, 1}, .groups = 2, .output_padding = {1, 0, 0}};
    return conv_transpose3d(x, weights_from(x, {2, 2, 3, 1, 2}), filled({4}, 3), options);
  });
}

TEST(Volumes, PoolingsMatchPyTorch) {
  expect_op("pool3d", [](const Tensor& x) {
    return flat_join({max_pool3d(x, 2), max_pool3d(x[0], {2, 3, 2}, {.stride = 2, .padding = 1, .dilation = {2, 1, 1}}),
                      avg_pool3d(x, {3, 2, 2}, {.stride = 2, .padding = {1, 0, 1}, .ceil_mode = true}),
                      adaptive_avg_pool3d(x, {4, 2, 3}), adaptive_max_pool3d(x, {4, 2, 3})});
  });
  const Tensor tied = variable(ones({1, 2, 2, 2}));
  EXPECT_TRUE(near(grad(sum(max_pool3d(tied, 2)), tied), {1, 0, 0, 0, 0, 0, 0, 0}));
}

TEST(Volumes, LayersHavePyTorchsShapesAndErrorsNameThem) {
  Rng rng{1};
  const nn::Sequential model(nn::Conv3d(2, 4, {3, 1, 3}, rng, {.padding = {1, 0, 1}}), nn::MaxPool3d(2),
                             nn::ConvTranspose3d(4, 1, 2, rng, {.stride = 2}), nn::AvgPool3d({1, 2, 3}));
  EXPECT_EQ(model.state().at("0.weight").shape(), (Shape{4, 2, 3, 1, 3}));
  EXPECT_EQ(model(ones({3, 2, 4, 4, 6})).shape(), (Shape{3, 1, 4, 2, 2}));
  EXPECT_EQ(model(ones({0, 2, 4, 4, 6})).shape(), (Shape{0, 1, 4, 2, 2}));
  EXPECT_REFUSED(model(ones({3, 5, 4, 4, 6})), "conv3d: the channels of [3, 5, 4, 4, 6]");
  EXPECT_REFUSED(conv3d(ones({1, 2, 4, 4}), ones({1, 1, 3, 1, 1})), "conv3d: the kernel is larger");
  EXPECT_REFUSED(max_pool3d(ones({4, 4, 4}), 2), "max_pool3d: needs [batch, channels, depth");
}

TEST(Warps, MatchPyTorchInEveryMode) {
  expect_op("grid_sample", [](const Tensor& x) {
    const Tensor grid = 1.7 * permute(narrow(x, 2, 0, 1), {0, 2, 3, 1});
    Tensors all;
    for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
      for (const GridPadding padding : {GridPadding::zeros, GridPadding::border, GridPadding::reflection}) {
        for (const bool aligns : {false, true}) all.push_back(grid_sample(x, grid, {mode, padding, aligns}));
      }
    }
    return flat_join(all);
  });
  expect_op("affine_volume", [](const Tensor& x) {
    const Tensor grid = affine_grid(x[0][0], {2, 1, 2, 2, 3});
    return flat_join({grid_sample(x, grid), affine_grid(slice(slice(x[1][0], 1, 0, 2), 2, 0, 3), {2, 1, 2, 3}, true)});
  });
}

TEST(Warps, ReadNothingFromOutsideAndPassNanOn) {
  const Tensor x = reshape(floats({not_a_number, 2, 4}), {1, 1, 3});
  const Tensor grid = reshape(floats({-infinity, -3, 1.0 / 3, 1, 1e30, not_a_number}), {1, 6, 1});
  EXPECT_TRUE(near(grid_sample(x, grid), {0, 0, 3, 2, 0, not_a_number}, 1e-6));
  EXPECT_TRUE(std::isnan(grid_sample(x, grid, {.mode = Interpolation::nearest}).at({0, 0, 5})));
  EXPECT_REFUSED(grid_sample(ones({1, 1, 2, 2}), ones({1, 2, 2, 3})), "a coordinate for each axis");
  EXPECT_REFUSED(affine_grid(ones({1, 2, 2}), {1, 1, 4, 4}), "theta [batch, n, n + 1]");
}

}  // namespace
}  // namespace pullback::test
