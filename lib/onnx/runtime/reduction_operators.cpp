// Operators that work along axes.
#include <cmath>

#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

using Reduction = Tensor (*)(const Tensor&, const Axes&, Flag);

/// `reduce` is given the first input with its type, the axes, and whether to keep them.
template <class Reduce>
Kernel reducing(NodeSettings& a, Reduce reduce) {
  return [reduce, listed = a.moved("axes", 1), keeps = a.flag("keepdims", true),
          none_means_none = a.flag("noop_with_empty_axes")](const NodeInputs& x) {
    const Integers axes = listed(x).value_or(Integers{});
    return reduce(x.value(0), axes.empty() && !none_means_none ? axes_from(0, x[0]) : axes, keeps);
  };
}

Kernel bind_reduction(NodeSettings& a, Reduction reduce) {
  return reducing(a, [reduce](const Value& x, const Axes& axes, bool keeps) {
    const Tensor result = reduce(x.tensor, axes, keeps);
    // The mean of no integers is NaN, and the logarithm of a sum may be −∞. As in a Cast, that is no error.
    const bool went_through_floats = !is_float(x.tensor.dtype()) && is_float(result.dtype());
    return went_through_floats ? where(isfinite(result), result, 0) : result;
  });
}

/// The maximum of no elements is the least value of their type, and the minimum is the greatest.
template <bool is_maximum>
Tensor extreme(const Value& x, const Axes& axes, bool keeps) {
  if (x.tensor.size() > 0) return is_maximum ? max(x.tensor, axes, keeps) : min(x.tensor, axes, keeps);
  const Tensor nothing = sum(x.tensor, axes, keeps);
  if (is_float(nothing.dtype())) return nothing + (is_maximum ? -HUGE_VAL : HUGE_VAL);
  if (x.type == ElementType::boolean) return full(nothing.shape(), !is_maximum, boolean);
  const Bounds bounds = bounds_of(x.type);
  return nothing + (is_maximum ? bounds.least : bounds.most);
}

template <bool is_maximum>
Kernel bind_extreme(NodeSettings& a) {
  return reducing(a, extreme<is_maximum>);
}

template <Reduction reduce>
constexpr Operator reduction(std::string_view name) {
  return {name, 1, 2, [](NodeSettings& a) { return bind_reduction(a, reduce); }};
}

Tensor sum_of_sizes(const Tensor& x, const Axes& axes, Flag keeps) { return sum(abs(x), axes, keeps); }
Tensor sum_of_squares(const Tensor& x, const Axes& axes, Flag keeps) { return sum(square(x), axes, keeps); }
Tensor log_of_sum(const Tensor& x, const Axes& axes, Flag keeps) { return log(sum(x, axes, keeps)); }

template <Reduction reduce>
Results over_space(const NodeInputs& x) {
  return reduce(x[0], axes_from(2, x[0]), true);
}

template <Tensor (*find)(const Tensor&, Index, Flag)>
Kernel bind_position(NodeSettings& a) {
  return [axis = a.integer("axis", 0), keeps = a.flag("keepdims", true),
          wants_last = a.flag("select_last_index")](const NodeInputs& x) {
    return as_int64(wants_last ? x[0].shape()[axis] - 1 - find(flip(x[0], axis), axis, keeps)
                               : find(x[0], axis, keeps));
  };
}

/// `neutral` is what comes before the first element.
template <Tensor (*accumulate)(const Tensor&, Index), int neutral>
Kernel bind_running(NodeSettings& a) {
  return [is_exclusive = a.flag("exclusive"), is_reversed = a.flag("reverse")](const NodeInputs& x) {
    const std::int64_t axis = x.axis(x.integer(1));
    Tensor totals = accumulate(is_reversed ? flip(x[0], axis) : x[0], axis);
    if (is_exclusive && totals.size() > 0) {
      Integers shift(2 * totals.shape().size());
      shift.data()[axis] = 1;
      shift.data()[totals.rank() + axis] = -1;
      totals = padded_or_cut(totals, shift, neutral);
    }
    return is_reversed ? flip(totals, axis) : totals;
  };
}

Tensor hardmax(const Tensor& x, Index axis) {
  if (x.size() == 0) return x;
  const Tensor rows = transpose(x, axis, -1);
  return transpose(one_hot(argmax(rows, -1), rows.shape()[-1], x.dtype()), axis, -1);
}

/// Before opset 13, these work on all the axes from the given one together.
template <Tensor (*function)(const Tensor&, Index)>
Kernel bind_softmax(NodeSettings& a) {
  const bool joins = a.opset < 13;
  return [joins, given = a.integer("axis", joins ? 1 : -1)](const NodeInputs& x) {
    const std::int64_t axis = x.axis(given);
    if (!joins || axis == x[0].rank() - 1) return function(x[0], axis);
    return reshape(function(as_matrix(x[0], axis), 1), x[0].shape());
  };
}

Kernel bind_lp_normalization(NodeSettings& a) {
  const std::int64_t p = a.integer("p", 2);
  if (p != 1 && p != 2) reject("p = ", p, " is not supported");
  return [p, axis = a.integer("axis", -1)](const NodeInputs& x) {
    const Tensor length = vector_norm(x[0], static_cast<double>(p), axis, true);
    return where(length == 0, 0, x[0] / length);
  };
}

Kernel bind_mean_variance_normalization(NodeSettings& a) {
  return [axes = a.take<Integers>("axes").value_or(Integers{0, 2, 3})](const NodeInputs& x) {
    return (x[0] - mean(x[0], axes, true)) / (pullback::std(x[0], axes, true) + 1e-9);
  };
}

}  // namespace

Operators reduction_operators() {
  return {
      reduction<sum_of_sizes>("ReduceL1"),
      reduction<norm>("ReduceL2"),
      reduction<log_of_sum>("ReduceLogSum"),
      reduction<logsumexp>("ReduceLogSumExp"),
      {"ReduceMax", 1, 2, bind_extreme<true>},
      reduction<mean>("ReduceMean"),
      {"ReduceMin", 1, 2, bind_extreme<false>},
      reduction<prod>("ReduceProd"),
      reduction<sum>("ReduceSum"),
      reduction<sum_of_squares>("ReduceSumSquare"),
      {"GlobalAveragePool", 1, 1, plain<over_space<mean>>},
      {"GlobalMaxPool", 1, 1, plain<over_space<max>>},
      {"ArgMax", 1, 1, bind_position<argmax>},
      {"ArgMin", 1, 1, bind_position<argmin>},
      {"CumSum", 2, 2, bind_running<cumsum, 0>},
      {"CumProd", 2, 2, bind_running<cumprod, 1>},
      {"Hardmax", 1, 1, bind_softmax<hardmax>},
      {"LogSoftmax", 1, 1, bind_softmax<log_softmax>},
      {"Softmax", 1, 1, bind_softmax<softmax>},
      {"LpNormalization", 1, 1, bind_lp_normalization},
      {"MeanVarianceNormalization", 1, 1, bind_mean_variance_normalization},
  };
}

}  // namespace pullback::detail::importing
