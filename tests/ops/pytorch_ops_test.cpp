// Values, gradients and second derivatives against PyTorch's. tests/data/pytorch_ops.py has the same list.
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

Tensor labels() { return tensor({2, 0, 2, 1}); }

TEST(OpsMatchPyTorch, Elementwise) {
  expect_op("asin", [](const Tensor& x) { return asin(x * 0.99); });
  expect_op("acos", [](const Tensor& x) { return acos(x * 0.99); });
  expect_op("atan", [](const Tensor& x) { return atan(x * 4); });
  expect_op("sinh", [](const Tensor& x) { return sinh(x * 4); });
  expect_op("cosh", [](const Tensor& x) { return cosh(x * 4); });
  expect_op("asinh", [](const Tensor& x) { return asinh(x * 4); });
  expect_op("atanh", [](const Tensor& x) { return atanh(x * 0.99); });
  expect_op("erfc", [](const Tensor& x) { return erfc(x * 4); });
  expect_op("erfinv", [](const Tensor& x) { return erfinv(x * 0.99); });
  expect_op("floor", [](const Tensor& x) { return floor(x * 4); });
  expect_op("ceil", [](const Tensor& x) { return ceil(x * 4); });
  expect_op("round", [](const Tensor& x) { return round(x * 4); });
  expect_op("mish", [](const Tensor& x) { return mish(x * 4); });
  expect_op("hardswish", [](const Tensor& x) { return hardswish(x * 4); });
  expect_op("acosh", [](const Tensor& x) { return acosh(3 * x + 4.1); });
  expect_op("rsqrt", [](const Tensor& x) { return rsqrt(3 * x + 4.1); });
  expect_op("log2", [](const Tensor& x) { return log2(3 * x + 4.1); });
  expect_op("log10", [](const Tensor& x) { return log10(3 * x + 4.1); });
  expect_op("cbrt", [](const Tensor& x) { return cbrt(x + 2); });
  expect_op("log_ndtr", [](const Tensor& x) { return log_ndtr(9 * x); });
  expect_op("log_sigmoid", [](const Tensor& x) { return log_sigmoid(30 * x); });
  expect_op("logit", [](const Tensor& x) { return logit(0.49 * x + 0.5); });
  expect_op("lgamma", [](const Tensor& x) { return lgamma(x + 9); });
  expect_op("polygamma", [](const Tensor& x) { return polygamma(2, 4 * x + 4.5); });
  expect_op("hypot", [](const Tensor& x) { return hypot(3 * x[0], x[1] + 0.1); });
  expect_op("logaddexp", [](const Tensor& x) { return logaddexp(3 * x[0], x[1] + 0.1); });
  expect_op("remainder", [](const Tensor& x) { return remainder(3 * x[0], x[1] + 0.1); });
  expect_op("floor_divide", [](const Tensor& x) { return x[0] * floor_divide(3 * x[0], x[1]); });
  expect_op("xlogy", [](const Tensor& x) { return xlogy(x[0], x[1] + 2); });
}

TEST(OpsMatchPyTorch, LinearAlgebra) {
  expect_op("solve", [](const Tensor& x) { return solve(slice(x, 2, 0, 5), slice(x, 2, 5, 7)); });
  expect_op("inv", [](const Tensor& x) { return inv(x)[0]; });
  expect_op("solve_triangular", [](const Tensor& x) { return solve_triangular(x[0] + 2, x[1], Triangle::lower); });
  expect_op("cholesky", [](const Tensor& x) { return cholesky(matmul(x, transpose(x))); });
  expect_op("cholesky_solve", [](const Tensor& x) { return cholesky_solve(x[1], x[0] + 2); });
  expect_op("det", [](const Tensor& x) { return det(x); });
  expect_op("slogdet", [](const Tensor& x) { return stack({slogdet(x).sign, slogdet(x).logabsdet}); });
  expect_op("qr_tall", [](const Tensor& x) { return flat_join({qr(x).q, qr(x).r}); });
  expect_op("svd_tall", [](const Tensor& x) { return square(flat_join({svd(x).u, svd(x).s, svd(x).vh})); });
  expect_op("qr_wide", [](const Tensor& x) { return flat_join({qr(x).q, qr(x).r}); });
  expect_op("svd_wide", [](const Tensor& x) { return square(flat_join({svd(x).u, svd(x).s, svd(x).vh})); });
  expect_op("lstsq_tall", [](const Tensor& x) { return lstsq(slice(x, 1, 0, 3), slice(x, 1, 3, 5)); });
  expect_op("lstsq_wide", [](const Tensor& x) { return lstsq(x, select(x, 1, 0)); });
  expect_op("eigh", [](const Tensor& x) {
    return flat_join({eigh(x + transpose(x)).values, square(eigh(x + transpose(x)).vectors)});
  });
  expect_op("diagonals", [](const Tensor& x) {
    return flat_join({diagonal(x, 2), diag(x[0], 1), tril(x, -1), triu(x, 1), trace(x)});
  });
  expect_op("vectors", [](const Tensor& x) { return flat_join({outer(x[0], x[1]), cross(x[0], x[1])}); });
  expect_op("cdist", [](const Tensor& x) { return flat_join({cdist(x[0], x[1]), cdist(x[0], x[1], 3)}); });
  expect_op("vector_norm", [](const Tensor& x) {
    return flat_join({vector_norm(x + 0.1, 0, 0), vector_norm(x + 0.1, 1, 0), vector_norm(x + 0.1, 1.5, 0),
                      vector_norm(x + 0.1, -2, 0), vector_norm(x + 0.1, infinity, 0)});
  });
}

TEST(OpsMatchPyTorch, ShapesAndIndices) {
  expect_op("moves", [](const Tensor& x) {
    return flat_join({flip(x, {0, 1}), roll(x, 2, 1), tile(x, {2, 1, 2}), repeat(x, 2, 0), diff(x, 1, 0)});
  });
  expect_op("pad", [](const Tensor& x) {
    return pad(x, {{0, 0}, {1, 2}, {2, 1}}, PadMode::reflect) * pad(x, {{0, 0}, {1, 2}, {2, 1}}, PadMode::edge);
  });
  expect_op("circular_pad", [](const Tensor& x) { return pad(x, {{0, 0}, {1, 2}, {2, 4}}, PadMode::circular); });
  expect_op("masks", [](const Tensor& x) {
    return flat_join(
        {x[x > 0], x[select(x, 1, 0) > 0], masked_select(x, x[1] < 0), nonzero(x > 0)[0], nonzero(x > 0)[1]});
  });
  expect_op("sort", [](const Tensor& x) {
    return flat_join({sort(x, 0, true), argsort(x, 0), searchsorted(sort(select(x, 1, 0)), x, Side::right)});
  });
  expect_op("cumprod", [](const Tensor& x) { return cumprod(x, 1); });
  expect_op("scatter", [](const Tensor& x) {
    return scatter(x[0], 1, tensor({3, 0, 1, 2}, {2, 2}), slice(slice(x[1], 0, 0, 2), 1, 0, 2));
  });
  expect_op("scatter_sum", [](const Tensor& x) {
    return flat_join({scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::sum),
                      scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::sum, false)});
  });
  expect_op("scatter_mean", [](const Tensor& x) {
    return flat_join({scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::mean),
                      scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::mean, false)});
  });
  expect_op("scatter_prod", [](const Tensor& x) {
    return flat_join({scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::prod),
                      scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::prod, false)});
  });
  expect_op("scatter_max", [](const Tensor& x) {
    return flat_join({scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::max),
                      scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::max, false)});
  });
  expect_op("scatter_min", [](const Tensor& x) {
    return flat_join({scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::min),
                      scatter_reduce(x[0] + 2, 0, labels(), x[1] + 2, Combine::min, false)});
  });
}

TEST(OpsMatchPyTorch, Losses) {
  expect_op("cross_entropy_labels", [](const Tensor& x) {
    return cross_entropy(x, reshape(labels(), {2, 2}), {filled({3}, 4) + 2, 1, 0.2});
  });
  expect_op("cross_entropy_chances", [](const Tensor& x) {
    return cross_entropy(x, softmax(2 * x, 1), {filled({3}, 4) + 2, {}, 0.2});
  });
  expect_op("nll_loss", [](const Tensor& x) { return nll_loss(x, labels(), {filled({3}, 4) + 2, 0, 0, Reduce::sum}); });
  expect_op("bce", [](const Tensor& x) {
    return bce_with_logits(5 * x, square(filled({2, 3}, 3)), {filled({2, 1}, 4) + 2, filled({3}, 5) + 2});
  });
  expect_op("kl_div", [](const Tensor& x) {
    return kl_div(x[0], x[1] + 2, {Reduce::batch_mean}) + kl_div(x[0], x[1], {Reduce::none, true});
  });
  expect_op("reductions", [](const Tensor& x) {
    return l1_loss(x[0], x[1], {Reduce::none}) + huber_loss(x[0], x[1], 0.5, {Reduce::sum});
  });
  expect_op("cosine_similarity", [](const Tensor& x) { return cosine_similarity(x, x[0] + 1); });
}

TEST(OpsMatchPyTorch, RotaryEmbeddings) {
  expect_op("rotary", [](const Tensor& x) { return rotary_embedding(x); });
  expect_op("rotary_interleaved", [](const Tensor& x) {
    return rotary_embedding(x, {.positions = tensor({7, 900}, {2, 1}), .base = 50, .interleaved = true, .width = 4});
  });
  // An f32 keeps its digits far along a sequence.
  const Tensor far = rotary_embedding(ones({4}), {.positions = full({}, 10'000'001, i64)});
  EXPECT_EQ(far.dtype(), f32);
  EXPECT_TRUE(near(far[1], {std::cos(100'000.01) - std::sin(100'000.01)}, 1e-6));
  EXPECT_REFUSED(rotary_embedding(ones({2, 3})), "even width");
  EXPECT_REFUSED(rotary_embedding(ones({2, 4}), {.positions = arange(3)}), "must broadcast");
}

TEST(OpsMatchPyTorch, Images) {
  expect_op("nearest", [](const Tensor& x) { return interpolate(x, {.size = {7, 3}}); });
  expect_op("bilinear", [](const Tensor& x) { return interpolate(x, {.scale = 1.7, .mode = Interpolation::linear}); });
  expect_op("bilinear_corners", [](const Tensor& x) {
    return interpolate(x, {.size = {5, 2}, .mode = Interpolation::linear, .align_corners = true});
  });
  expect_op("bicubic", [](const Tensor& x) { return interpolate(x, {.size = {5, 4}, .mode = Interpolation::cubic}); });
  expect_op("max_pool", [](const Tensor& x) {
    return max_pool2d(x, 3, {.stride = 2, .padding = 1, .dilation = {2, 1}, .ceil_mode = true});
  });
  expect_op("avg_pool", [](const Tensor& x) {
    return avg_pool2d(x, {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true});
  });
  expect_op("same_padding", [](const Tensor& x) {
    return conv2d(x, filled({1, 2, 2, 3}, 4), {}, {.dilation = {1, 2}, .same_padding = true});
  });
  expect_op("grouped_attention",
            [](const Tensor& x) { return attention(x, slice(x, 0, 0, 2), slice(x, 0, 2, 4), {.grouped = true}); });
}

}  // namespace
}  // namespace pullback::test
