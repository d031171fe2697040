#include "distributions/parameters.hpp"

#include <cfloat>

#include "core/layout.hpp"
#include "ops/support/promotion.hpp"

namespace pullback::distributions {

using namespace detail;

namespace {

struct RangeCheck {
  Range range;
  const char* caller;
  const char* name;
};

void check_parameter(const Node& node, const Attributes& attributes) {
  const auto check = attributes.as<RangeCheck>();
  const auto is_inside = [&](double x) {
    return (check.range == Range::positive ? x > 0 : x >= 0) && x <= (check.range == Range::probability ? 1 : DBL_MAX);
  };
  const RowMajor values(node);
  with_float_type(node.dtype, [&]<class T>(T) {
    const T* const end = values.elements<T>() + node.size;
    const T* const fault = std::find_if_not(values.elements<T>(), end, is_inside);
    if (fault == end) return;
    constexpr std::array rules{"", "positive and finite", "finite and not negative", "in [0, 1]"};
    fail(check.caller, check.name, " must be ", rules[static_cast<std::size_t>(check.range)], ", but element ",
         fault - values.elements<T>(), " is ", double{*fault});
  });
}

hlo::Value is_parameter_inside(const LoweredOp& op) {
  const Range range = op.node.attributes.as<RangeCheck>().range;
  const hlo::Value x = op.x[0];
  return (range == Range::positive ? x > 0 : x >= 0) & (range == Range::probability ? x <= 1 : hlo::is_finite(x));
}

}  // namespace

void check_in(Range range, const Tensor& x, const char* caller, const char* name) {
  if (range == Range::any) return;
  check_elements<check_parameter, is_parameter_inside>(node_of(x), Attributes::of(RangeCheck{range, caller, name}));
}

Tensors checked_parameters(const char* caller, std::initializer_list<Given> given) {
  PoolVector<const Operand*> operands;
  for (const Given& one : given) operands.push_back(&one.value);
  const Promotion dtype = common_dtype(operands, Domain::floats, caller);
  Tensors parameters;
  Shape shape;
  for (const Given& one : given) {
    const Tensor& parameter = parameters.emplace_back(convert(one.value, dtype));
    shape = joint_shape({shape, parameter.shape()}, caller);
    check_in(one.range, parameter, caller, one.name);
  }
  return parameters;
}

Shape joint_shape(std::initializer_list<Shape> shapes, const char* caller) {
  Shape joint;
  for (const Shape& shape : shapes) {
    const Shape before = joint;
    if (!broadcast_into(joint, shape)) fail(caller, "shapes do not broadcast: ", before, " and ", shape);
  }
  return joint;
}

Shape joined_shape(const Shape& first, const Shape& rest) {
  Shape shape = first;
  for (const std::int64_t extent : rest) shape.push_back(extent);
  return shape;
}

Shape without_last_axis(const Shape& shape) {
  Shape rest;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rest.push_back(shape[axis]);
  return rest;
}

void check_same_event(const Tensor& a, const Tensor& b, const char* caller) {
  if (a.rank() == 0 || b.rank() == 0 || a.shape()[-1] != b.shape()[-1])
    fail(caller, "the last axes must have one length, but got ", node_of(a), " and ", node_of(b));
}

DType sample_dtype(const Tensor& parameter) {
  return node_of(parameter).has(trait::weak) ? default_dtype() : parameter.dtype();
}

Tensor wide(const Operand& x) {
  // It must be firm, or it would take the dtype of an f32 that it meets.
  return convert(x, f64).to(f64);
}

Tensor narrowed(const Operand& result, std::initializer_list<Operand> operands) {
  PoolVector<const Operand*> each;
  for (const Operand& operand : operands) each.push_back(&operand);
  return convert(result, common_dtype(each, Domain::floats, "distribution"));
}

Tensor above_zero(const Tensor& sample, DType dtype) {
  return maximum(sample, dtype == f32 ? FLT_MIN : DBL_MIN).to(dtype);
}

Tensor weighted(const Tensor& weight, const Tensor& logarithm) {
  return weight * where((weight == 0) & (logarithm == -HUGE_VAL), 0, logarithm);
}

// The plain terms cancel where a large count k is near the rate. There Stirling's series gives
// k (log(1 + u) − u) − log √(2πk) − 1/(12k) + 1/(360k³), with u = (rate − k) / k.
Tensor log_poisson_chance(const Tensor& count, const Tensor& rate) {
  constexpr double least_for_series = 1000;
  const Tensor plain = weighted(count, log(rate)) - rate - lgamma(count + 1);
  const Tensor gap = rate - count;
  const Tensor cancels = (count >= least_for_series) & (abs(gap) < count / 2);
  const Tensor k = where(cancels, count, least_for_series);
  const Tensor u = where(cancels, gap, 0) / k;
  const Tensor remainder = (1.0 / 12 - 1.0 / 360 / square(k)) / k;
  return where(cancels, k * (log1p(u) - u) - log(k) / 2 - log_root_of_two_pi - remainder, plain);
}

Tensor divergence_term(const Tensor& p, const Tensor& log_p, const Tensor& log_q) {
  const Tensor never_in_p = log_p == -HUGE_VAL;
  const Tensor never_in_q = log_q == -HUGE_VAL;
  return where(never_in_q & !never_in_p, HUGE_VAL, p * where(never_in_p | never_in_q, 0, log_p - log_q));
}

}  // namespace pullback::distributions
