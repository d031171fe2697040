// Products along axes.
#include <cmath>
#include <numeric>

#include "core/finite.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/reductions/scaled.hpp"
#include "ops/support/batching.hpp"
#include "pullback/creation.hpp"

namespace pullback {

using namespace detail;

namespace {

/// NaN if a part of it is 0 or leaves the range.
template <class T>
T quick_product(const T* row, std::int64_t length) {
  T product = 0;
  kernels::fold(kernels::Fold::product, row, {1, length, 1}, &product);
  return product;
}

/// Calls `visit(row, number, length)` for each row along the last axis.
template <class T, class Visit>
void for_each_last_row(const Node& x, Visit visit) {
  const RowMajor values(x);
  const std::int64_t length = x.shape[-1];
  kernels::parallel_for(x.size / length, static_cast<double>(x.size) * (0.4 + 20 / static_cast<double>(length)),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t row = begin; row < end; ++row)
                            visit(values.elements<T>() + row * length, row, length);
                        });
}

/// A product of some of the factors may leave the range of `f32`, though the result does not.
Tensor in_widest_range(const Tensor& factors) { return convert(factors, f64); }

/// In plain products of halves, which have the right derivatives at zeros, to any order, with no special case.
Tensor others_by_halves(const Tensor& x) {
  const std::int64_t length = x.shape()[-1], half = length / 2;
  if (length == 1) return ones_like(x);
  const Tensor first = slice(x, -1, 0, half), second = slice(x, -1, half, 2 * half);
  const Tensor of_pairs = others_by_halves(concat({first * second, slice(x, -1, 2 * half, length)}, -1));
  const Tensor outside = slice(of_pairs, -1, 0, half);
  return concat({outside * second, outside * first, slice(of_pairs, -1, half, length - half)}, -1);
}

// For each element, the product of the others along the last axis.
constexpr Op product_of_others_op{
    .name = "prod_of_others",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          return convert(others_by_halves(in_widest_range(x[0])), Promotion(node));
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) {
            for_each_last_row<T>(*inputs[0], [&](const T* row, std::int64_t number, std::int64_t length) {
              if (const T all = quick_product(row, length); !std::isnan(all)) {
                for (std::int64_t i = 0; i < length; ++i) result.elements<T>()[number * length + i] = all / row[i];
                return;
              }
              const kernels::Scratch<Scaled> before(length);
              Scaled running;
              for (std::int64_t i = 0; i < length; ++i) before[i] = std::exchange(running, running * Scaled(row[i]));
              running = {};
              for (std::int64_t i = length; i-- > 0; running = running * Scaled(row[i]))
                result.elements<T>()[number * length + i] = static_cast<T>((before[i] * running).value());
            });
          });
        },
    .derivative = through_expansion,
    .reads = {reads_first},
};

/// The reduced axes are joined into one, after the others, and then put back.
Tensor product_of_others(const Tensor& x, AxisSet axes) {
  const Node& node = node_of(x);
  std::vector<std::size_t> order(node.rank()), inverse(node.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto reduced = std::ranges::stable_partition(order, [&](std::size_t axis) { return !has_axis(axes, axis); });
  Shape rows;
  for (const std::size_t axis : std::span(order.begin(), reduced.begin())) rows.push_back(node.extent(axis));
  rows.push_back(reduced_count(node, axes));
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  const bool is_in_order = std::ranges::is_sorted(order);
  const Tensor lined_up = is_in_order ? x : permute(x, order);
  const Tensor others = reshaped(apply<product_of_others_op>(reshaped(lined_up, rows)), lined_up.shape());
  return is_in_order ? others : permute(others, inverse);
}

void product_kernel(const Node& result, Inputs inputs) {
  if (result.dtype == i64) {
    return for_each_row<std::uint64_t>(result, *inputs[0], [&](std::int64_t i, const auto* row, std::int64_t length) {
      result.elements<std::uint64_t>()[i] = std::accumulate(row, row + length, std::uint64_t{1}, std::multiplies());
    });
  }
  fold_into(kernels::Fold::product, result, *inputs[0]);
  if (all_finite(result)) return;
  with_float_type(result.dtype, [&]<class T>(T) {
    for_each_row<T>(result, *inputs[0], [&](std::int64_t number, const T* row, std::int64_t length) {
      if (std::isfinite(result.elements<T>()[number])) return;
      Scaled running;
      for (std::int64_t i = 0; i < length; ++i) running = running * Scaled(row[i]);
      result.elements<T>()[number] = static_cast<T>(running.value());
    });
  });
}

/// A float is kept as a fraction and a power of 2²⁵⁶, so that no partial product overflows or underflows.
hlo::Value lowered_prod(const LoweredOp& op) {
  const hlo::Dims axes = reduced_axes(op.node);
  const hlo::Value x = hlo::widest(op.x[0]);
  const hlo::Value one = hlo::number(op.function(), x.scalar(), 1);
  if (!is_float(op.node.dtype))
    return hlo::reshape(hlo::reduce({x}, {one}, axes, hlo::by_op("multiply"))[0], op.dims());

  const auto rescaled = [](hlo::Value fraction, hlo::Value power) {
    const hlo::Value is_large = hlo::abs(fraction) > 0x1p256;
    const hlo::Value is_small = hlo::abs(fraction) < 0x1p-256;
    return hlo::Values{hlo::select(is_large, fraction * 0x1p-256, hlo::select(is_small, fraction * 0x1p256, fraction)),
                       hlo::select(is_large, power + 1, hlo::select(is_small, power - 1, power))};
  };
  hlo::Values parts{x, hlo::zeros(op.function(), {hlo::Scalar::i64, x.dims()})};
  for (int round = 0; round < 3; ++round) parts = rescaled(parts[0], parts[1]);
  parts = hlo::reduce(parts, {one, hlo::number(op.function(), hlo::Scalar::i64, 0)}, axes,
                      [&](const hlo::Values& pairs) { return rescaled(pairs[0] * pairs[2], pairs[1] + pairs[3]); });
  hlo::Value product = parts[0];
  for (int round = 0; round < 6; ++round) {
    const hlo::Value smaller = hlo::select(parts[1] < -round, product * 0x1p-256, product);
    product = hlo::select(parts[1] > round, product * 0x1p256, smaller);
  }
  return hlo::reshape(hlo::convert(product, op.scalar()), op.dims());
}

/// For each element, the product of those up to it along the last axis.
hlo::Value lowered_running_product(hlo::Value x) {
  const hlo::Value wide = hlo::widest(x);
  return hlo::cumulative("multiply", wide, hlo::number(*x.function, wide.scalar(), 1), x.rank() - 1);
}

// Along some axes, none of them empty.
constexpr Op product_op{
    .name = "prod",
    .batch = batch_reduction,
    .notation = {.text = "prod_@(#0)", .latex = "\\operatorname{prod}_@(#0)", .settings = reduction_settings},
    .shape = reduction_shape,
    .kernel = product_kernel,
    .derivative =
        [](const RuleInputs& r) {
          return chain(aligned(r.g, r.node), product_of_others(r.x(), r.node.attributes.as<Reduction>().axes));
        },
    .reads = {reads_first},
    .onnx = {.write = [](OnnxWriter& w) { return export_reduction(w, "ReduceProd", w.x()); }},
    .stablehlo = {.write = lowered_prod},
};

Tensor product_over(const Tensor& x, const Reduction& reduction) {
  const Tensor values = promote(x, Domain::numbers, "prod");
  if (reduced_count(node_of(x), reduction.axes) == 0) return 1 + sum_over(values, reduction);
  return reduction.axes == 0 ? sum_over(values, reduction) : apply<product_op>(Attributes::of(reduction), values);
}

/// From x and g. Each running product's gradient is carried back over the later factors, twice as far in each round.
Tensor running_slopes_by_doubling(const Tensor& x, const Tensor& g) {
  const std::int64_t length = x.shape()[-1];
  Tensor carried = g, factors = slice(x, -1, 1, length);
  for (std::int64_t hop = 1; hop < length; hop *= 2) {
    const Tensor near = slice(carried, -1, 0, length - hop) + chain(slice(carried, -1, hop, length), factors);
    carried = concat({near, slice(carried, -1, length - hop, length)}, -1);
    if (2 * hop < length) factors = slice(factors, -1, 0, length - 2 * hop) * slice(factors, -1, hop, length - hop);
  }
  return chain(carried, concat({ones_like(slice(x, -1, 0, 1)), cumprod(slice(x, -1, 0, length - 1), -1)}, -1));
}

// No element is divided out, so zeros need no care.
constexpr Op running_slopes_op{
    .name = "cumprod_slope",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          return convert(running_slopes_by_doubling(in_widest_range(x[0]), in_widest_range(x[1])), Promotion(node));
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor gradients(*inputs[1]);
          with_float_type(result.dtype, [&]<class T>(T) {
            for_each_last_row<T>(*inputs[0], [&](const T* row, std::int64_t number, std::int64_t length) {
              const T* const g = gradients.elements<T>() + number * length;
              T* const slopes = result.elements<T>() + number * length;
              for (; length > 0 && is_selected_zero(g[length - 1]); --length) slopes[length - 1] = -T{0};
              const kernels::Scratch<double> before(length);
              double running = 1, carried = 0;
              for (std::int64_t i = 0; i < length; ++i) before[i] = std::exchange(running, running * row[i]);
              for (std::int64_t i = length; i-- > 0;) {
                carried += g[i];
                slopes[i] = static_cast<T>(before[i] * carried) + T{0};
                carried *= row[i];
              }
            });
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs},
};

template <class T, class Product>
void multiply_running(const Node& result, const Node& x) {
  for_each_last_row<T>(x, [&](const T* row, std::int64_t number, std::int64_t length) {
    Product running = 1;
    for (std::int64_t i = 0; i < length; ++i) {
      running *= row[i];
      result.elements<T>()[number * length + i] = static_cast<T>(running);
    }
  });
}

// Along the last axis.
constexpr Op running_product_op{
    .name = "cumprod",
    .batch = batch_leading_axes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (result.dtype == i64) return multiply_running<std::uint64_t, std::uint64_t>(result, *inputs[0]);
          with_float_type(result.dtype, [&]<class T>(T) { multiply_running<T, double>(result, *inputs[0]); });
        },
    .derivative = [](const RuleInputs& r) { return r.node.size == 0 ? r.g : apply<running_slopes_op>(r.x(), r.g); },
    .reads = {reads_first},
    .stablehlo = {.write =
                      [](const LoweredOp& op) { return hlo::convert(lowered_running_product(op.x[0]), op.scalar()); }},
};

}  // namespace

Tensor cumprod(const Tensor& x, Index axis) {
  const Node& node = node_of(x, "cumprod");
  const std::size_t along = checked_axis(node, axis, "cumprod"), last = node.rank() - 1;
  return moved_axis(apply_promoted<running_product_op, Domain::numbers>({}, moved_axis(x, along, last)), last, along);
}

Tensor prod(const Tensor& x) { return product_over(x, reduction_of(x, "prod")); }
Tensor prod(const Tensor& x, const Axes& axes, Flag keepdims) {
  return product_over(x, reduction_of(x, axes, keepdims, "prod"));
}

}  // namespace pullback
