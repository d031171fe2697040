// Norms, spreads and running sums.
#include <cmath>
#include <numeric>

#include "core/failure.hpp"
#include "core/option_checks.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/lowered_moments.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

template <class T>
double sum_of_squares(const T* row, std::int64_t length, double scale) {
  constexpr std::int64_t lanes = 8, longest = 1024;
  if (length > longest)
    return sum_of_squares(row, length / 2, scale) + sum_of_squares(row + length / 2, length - length / 2, scale);
  std::array<double, lanes> sums{};
  std::int64_t i = 0;
  for (; i + lanes <= length; i += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane)
      sums.data()[lane] += (row[i + lane] * scale) * (row[i + lane] * scale);
  }
  for (; i < length; ++i) sums[0] += (row[i] * scale) * (row[i] * scale);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// √(Σx² / divisor). Squares that overflow or underflow are summed again at another scale.
template <class T>
double length_of(const T* row, std::int64_t length, double divisor = 1) {
  const double squares = sum_of_squares(row, length, 1);
  if (squares >= 0x1p-900 && !std::isinf(squares)) return std::sqrt(squares / divisor);
  const double scale = std::isinf(squares) ? 0x1p-600 : 0x1p600;
  return std::sqrt(sum_of_squares(row, length, scale) / divisor) / scale;
}

/// Whether a sum of squares has lost nothing to the ends of its range.
template <class T>
bool is_safe_sum(T squares) {
  return squares > T{0x1p40} * std::numeric_limits<T>::min() && squares <= std::numeric_limits<T>::max();
}

// The slope is x / ‖x‖, and at 0 it is 0: the smallest subgradient.
constexpr Op norm_op{
    .name = "norm",
    .batch = batch_reduction,
    .notation = {.text = "‖#0‖_@", .latex = "\\lVert #0 \\rVert_@", .settings = reduction_settings},
    .shape = reduction_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          fold_into(kernels::Fold::squares, result, *inputs[0]);
          with_float_type(result.dtype, [&]<class T>(T) {
            const std::span lengths(result.elements<T>(), static_cast<std::size_t>(result.size));
            if (std::ranges::all_of(lengths, is_safe_sum<T>)) {
              for (T& squares : lengths) squares = std::sqrt(squares);
              return;
            }
            for_each_row<T>(result, *inputs[0], [&](std::int64_t i, const T* row, std::int64_t length) {
              T& own = lengths.data()[i];
              own = is_safe_sum(own) ? std::sqrt(own) : static_cast<T>(length_of(row, length));
            });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          return chain(aligned(r.g, r.node), quotient_or_zero(r.x(), aligned(r.y(), r.node)));
        },
    .reads = {reads_first | reads_result},
    // In f64, where the squares of an f32 cannot overflow.
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   return w.cast(export_reduction(w, "ReduceL2", w.cast(w.x(), f64)), w.node().dtype);
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const hlo::Value length = lowered_length(op.x[0], reduced_axes(op.node));
                        return hlo::opaque(hlo::reshape(hlo::convert(length, op.scalar()), op.dims()));
                      }},
};

std::int64_t freedom_of(const Node& node) { return node.attributes.as<Reduction>().divisor; }

/// A sum of squares may leave the range where their mean does not. Such a row is summed again from its length.
template <class T, bool root>
void find_mean_squares(const Node& result, const Node& x) {
  fold_into(kernels::Fold::squares, result, x);
  const auto freedom = static_cast<double>(freedom_of(result));
  const std::span totals(result.elements<T>(), static_cast<std::size_t>(result.size));
  const auto finished = [&](T squares) {
    return static_cast<T>(root ? std::sqrt(squares / freedom) : squares / freedom);
  };
  if (std::ranges::all_of(totals, is_safe_sum<T>)) {
    for (T& squares : totals) squares = finished(squares);
    return;
  }
  for_each_row<T>(result, x, [&](std::int64_t i, const T* row, std::int64_t length) {
    T& own = totals.data()[i];
    if (is_safe_sum(own)) {
      own = finished(own);
      return;
    }
    const double typical = length_of(row, length, freedom);
    own = static_cast<T>(root ? typical : typical * typical);
  });
}

// Σx² over the reduction's divisor, or the root of that. At 0 the root's slope is 0, as the norm's is.
template <bool root>
constexpr Op mean_square_op{
    .name = root ? "root_mean_square" : "mean_square",
    .batch = batch_reduction,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          const auto [axes, kept, freedom] = node.attributes.as<Reduction>();
          if (root) return apply<norm_op>(Attributes::of(Reduction{axes, kept}), x[0]) / std::sqrt(freedom);
          return sum_over(square(x[0]), {axes, kept}) / freedom;
        },
    .shape = reduction_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { find_mean_squares<T, root>(result, *inputs[0]); });
        },
    .derivative =
        [](const RuleInputs& r) {
          const Tensor share = aligned(r.g, r.node) / freedom_of(r.node);
          return root ? chain(share, quotient_or_zero(r.x(), aligned(r.y(), r.node))) : square_chain(share, r.x());
        },
    .reads = {root ? reads_first | reads_result : reads_first},
    // In f64, where the squares of an f32 cannot overflow.
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto wide = w.cast(w.x(), f64);
                   const auto squares = export_reduction(w, "ReduceSum", w.add("Mul", {wide, wide}));
                   const auto freedom = w.integers([](const Node& op) { return OnnxWriter::Integers{freedom_of(op)}; });
                   const auto mean = w.add("Div", {squares, w.cast(w.add("Squeeze", {freedom}), f64)});
                   return w.cast(root ? w.add("Sqrt", {mean}) : mean, w.node().dtype);
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const hlo::Value length = lowered_length(op.x[0], reduced_axes(op.node));
                        const hlo::Value share = length / static_cast<double>(freedom_of(op.node));
                        const hlo::Value own = root ? length / std::sqrt(freedom_of(op.node)) : share * length;
                        return hlo::opaque(hlo::reshape(hlo::convert(own, op.scalar()), op.dims()));
                      }},
};

/// The mean is taken off first: the mean of the squares less the square of the mean would cancel.
Tensor spread(const Tensor& x, Reduction reduction, Ddof ddof, bool root) {
  check_not_negative(root ? "std" : "var", "ddof", static_cast<double>(ddof.count));
  reduction.divisor = std::max<std::int64_t>(reduced_count(node_of(x), reduction.axes) - ddof.count, 0);
  const Tensor deviations = centred(promote(x, Domain::floats, root ? "std" : "var"), reduction.axes);
  if (root) return apply<mean_square_op<true>>(Attributes::of(reduction), deviations);
  return apply<mean_square_op<false>>(Attributes::of(reduction), deviations);
}

struct Running {
  std::uint32_t axis;
  std::uint32_t backwards;
};

/// `count` sums side by side, which lie `hop` apart. Several at once hide the latency of each addition.
template <class Sum, std::int64_t count, class T>
void add_side_by_side(const T* from, T* to, std::int64_t hop, std::int64_t length, std::int64_t step) {
  std::array<Sum, count> sums;
  sums.fill(-Sum{});  // So that a sum of selected zeros is one.
  for (std::int64_t at = 0; length > 0; --length, at += step) {
    for (std::int64_t i = 0; i < count; ++i) {
      sums.data()[i] += from[at + i * hop];
      to[at + i * hop] = static_cast<T>(sums.data()[i]);
    }
  }
}

template <class T, class Sum>
void add_running(const Node& result, const Node& x) {
  const auto [axis, backwards] = result.attributes.as<Running>();
  const std::int64_t length = x.extent(axis), inner = extent_product(x, axis + 1, x.rank()), block = length * inner;
  const std::int64_t start = backwards != 0 ? block - inner : 0, step = backwards != 0 ? -inner : inner;
  const RowMajor values(x);
  const T* const from = values.elements<T>() + start;
  T* const to = result.elements<T>() + start;
  kernels::parallel_for(
      result.size / length, 0.5 * static_cast<double>(result.size), [&](std::int64_t line, std::int64_t end) {
        for (; inner == 1 && line + 4 <= end; line += 4)
          add_side_by_side<Sum, 4>(from + line * length, to + line * length, length, length, step);
        const kernels::Scratch<Sum> sums(std::min(inner, kernels::block_elements));
        while (line < end) {
          const std::int64_t count = std::min({end - line, inner - line % inner, kernels::block_elements});
          std::int64_t at = line / inner * block + line % inner;
          line += count;
          if (count == 1) {
            add_side_by_side<Sum, 1>(from + at, to + at, 0, length, step);
            continue;
          }
          std::fill_n(sums.data(), count, -Sum{});
          for (std::int64_t row = 0; row < length; ++row, at += step) {
            for (std::int64_t i = 0; i < count; ++i) {
              sums[i] += from[at + i];
              to[at + i] = static_cast<T>(sums[i]);
            }
          }
        }
      });
}

Tensor running_sum(const Tensor& x, Running running);

constexpr Op cumsum_op{
    .name = "cumsum",
    .kind = OpKind::linear,
    .batch = batch_next_axis<Running>,
    .notation = {.form = Form::linear,
                 .settings =
                     [](const Node& node) {
                       const auto [axis, backwards] = node.attributes.as<Running>();
                       return sentence("axis ", axis, backwards != 0 ? " from the end" : "");
                     }},
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (result.dtype == i64) return add_running<std::uint64_t, std::uint64_t>(result, *inputs[0]);
          with_float_type(result.dtype, [&]<class T>(T) { add_running<T, double>(result, *inputs[0]); });
        },
    .derivative =
        [](const RuleInputs& r) {
          const auto [axis, backwards] = r.node.attributes.as<Running>();
          return running_sum(r.g, {axis, 1 - backwards});
        },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto [axis, backwards] = w.node().attributes.as<Running>();
                   return w.add("CumSum", {w.x(), w.add("Squeeze", {w.integer(axis)})},
                                {{"reverse", std::int64_t{backwards}}});
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const auto [axis, backwards] = op.node.attributes.as<Running>();
                        const hlo::Value wide = hlo::widest(op.x[0]);
                        const hlo::Value none = hlo::number(op.function(), wide.scalar(), -0.0);
                        return hlo::convert(hlo::cumulative("add", wide, none, axis, backwards != 0), op.scalar());
                      }},
};

Tensor running_sum(const Tensor& x, Running running) { return apply<cumsum_op>(Attributes::of(running), x); }

}  // namespace

Tensor norm(const Tensor& x) { return apply_promoted<norm_op>(Attributes::of(reduction_of(x, "norm")), x); }
Tensor norm(const Tensor& x, const Axes& axes, Flag keepdims) {
  return apply_promoted<norm_op>(Attributes::of(reduction_of(x, axes, keepdims, "norm")), x);
}

Tensor vector_norm(const Tensor& x, double p) { return vector_norm(flatten(x), p, 0); }

// The powers are of sizes over the one that counts most, so none overflows.
Tensor vector_norm(const Tensor& x, double p, const Axes& axes, Flag keepdims) {
  const Node& node = node_of(x, "vector_norm");
  if (std::isnan(p)) fail("vector_norm", "p is NaN");
  const bool is_empty = reduced_count(node, checked_axes(node, axes, "vector_norm")) == 0;
  if (p == 2) return norm(x, axes, keepdims);
  const Tensor sizes = abs(promote(x, Domain::floats, "vector_norm"));
  if (p == 0 || p == 1 || (is_empty && p > 0)) return sum(p == 0 ? sign(sizes) : sizes, axes, keepdims);
  if (std::isinf(p)) return p > 0 ? max(sizes, axes, keepdims) : min(sizes, axes, keepdims);
  const Tensor extreme = vector_norm(x.detach(), p * HUGE_VAL, axes, true);
  const Tensor is_zero = extreme == 0;
  // A power of at most a half is in range as it is, and there the root of scaled ones could overflow.
  const Tensor scale = std::abs(p) <= 0.5 ? ones_like(extreme) : where(is_zero | isinf(extreme), 1, extreme);
  const Tensor powers = pow((p > 0 && p < 1 ? where(sizes == 0, 0, sizes) : sizes) / scale, p);
  const Tensor result = where(is_zero, 0, scale * pow(sum(powers, axes, true), 1 / p));
  return keepdims ? result : squeeze(result, axes);
}

Tensor var(const Tensor& x, Ddof ddof) { return spread(x, reduction_of(x, "var"), ddof, false); }
Tensor var(const Tensor& x, const Axes& axes, Flag keepdims, Ddof ddof) {
  return spread(x, reduction_of(x, axes, keepdims, "var"), ddof, false);
}
Tensor std(const Tensor& x, Ddof ddof) { return spread(x, reduction_of(x, "std"), ddof, true); }
Tensor std(const Tensor& x, const Axes& axes, Flag keepdims, Ddof ddof) {
  return spread(x, reduction_of(x, axes, keepdims, "std"), ddof, true);
}

Tensor cumsum(const Tensor& x, Index axis) {
  const auto position = static_cast<std::uint32_t>(checked_axis(node_of(x, "cumsum"), axis, "cumsum"));
  return apply_promoted<cumsum_op, Domain::numbers>(Attributes::of(Running{position, 0}), x);
}

}  // namespace pullback
