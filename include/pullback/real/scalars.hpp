/// @file
/// @ingroup topic_scalar_types
/// The other scalar types, and how a function is applied to any of them.
#pragma once

#include <bit>
#include <pullback/real/tape.hpp>
#include <pullback/tensor.hpp>

namespace pullback::detail {
struct Op;
}

namespace pullback::real {

/// What `jvp` gives its function in place of `Real`: a value and its slope in one direction. It needs no tape.
class Dual {
 public:
  /// The constant 0.
  constexpr Dual() = default;
  /// A constant, whose slope is 0.
  template <inner::Arithmetic T>
  constexpr Dual(T constant) : number(static_cast<double>(constant)) {}

  /// The value alone, through which no derivative passes.
  template <inner::Arithmetic T>
  constexpr explicit operator T() const {
    return static_cast<T>(number);
  }

  /// @cond
  constexpr Dual(double value, double slope, inner::Stamp of) : number(value), tangent(slope), stamp(of) {}

  double number = 0, tangent = -0.0;
  inner::Stamp stamp = 0;
  /// @endcond
};

/// What `jit`, `hessian` and nested calls give their functions in place of `Real`. It notes each op, and not only its
/// slopes. An outer call's values convert to it.
class Traced {
 public:
  /// The constant 0.
  constexpr Traced() = default;
  /// A constant, which depends on no input.
  template <inner::Arithmetic T>
  constexpr Traced(T constant) : number(static_cast<double>(constant)) {}
  /// Brings a value of an outer reverse-mode call into a nested one.
  Traced(const Real& outer);
  /// Brings a value of an outer forward-mode call into a nested one.
  Traced(const Dual& outer);
  /// Brings the result of arithmetic in an outer reverse-mode call into a nested one.
  template <std::size_t count>
  Traced(const Expression<count>& outer) : Traced(Real(outer)) {}

  /// The value alone, through which no derivative passes. A replay is then right only for the same value or, for an
  /// integer, the same whole part.
  template <inner::Arithmetic T>
  explicit operator T() const {
    if constexpr (std::same_as<T, bool>) return read(Part::truth) != 0;
    return static_cast<T>(read(std::integral<T> ? Part::whole : Part::all));
  }

  /// @cond
  constexpr Traced(double value, inner::Place at, inner::Stamp of) : number(value), place(at), stamp(of) {}

  double number = 0;
  inner::Place place = 0;
  inner::Stamp stamp = 0;

 private:
  enum class Part : std::uint8_t { truth, whole, all };
  double read(Part part) const;
  /// @endcond
};

/// @cond
/// A double on which the rules of slopes.hpp find this namespace's functions.
struct Plain {
  constexpr Plain(double value) : number(value) {}
  double number;
};
/// @endcond

/// Any type that a differentiated function may be handed, or that arithmetic on one gives.
template <class T>
concept Scalar = inner::OnTape<T> || std::same_as<T, Dual> || std::same_as<T, Traced> || std::same_as<T, Plain>;

namespace inner {

template <class Type, class... T>
concept Among = (std::same_as<Type, T> || ...);

/// Scalars or C++ numbers.
template <class... T>
concept Numbers = ((Scalar<T> || Arithmetic<T>)&&...);

template <class... T>
concept Operands = Numbers<T...> &&(Scalar<T> || ...);

/// For what only rules call. A user's function of the same name then always comes first.
template <class... T>
concept Alike = (std::same_as<T, Plain> && ...) || (std::same_as<T, Dual> && ...) || (std::same_as<T, Traced> && ...);

template <class... T>
concept TapeOperands = ((OnTape<T> || Arithmetic<T>)&&...);

/// The type that can hold any of them.
template <class... T>
using Common = std::conditional_t<Among<Traced, T...>, Traced, std::conditional_t<Among<Dual, T...>, Dual, Real>>;

/// Whether a gradient is a zero that comes from selection, and so stops any slope.
PULLBACK_INLINE bool is_selected(double g) {
  return std::bit_cast<std::uint64_t>(g) == std::bit_cast<std::uint64_t>(-0.0);
}

/// What the rules of slopes.hpp are given.
template <class T>
struct Rule {
  PULLBACK_INLINE const T& x(std::size_t i = 0) const { return operands[i]; }
  PULLBACK_INLINE const T& y() const { return result; }
  PULLBACK_INLINE bool is_constant(std::size_t i) const { return (constants >> i & 1U) != 0; }
  PULLBACK_INLINE static T none() { return -0.0; }
  PULLBACK_INLINE static T once(const auto& make) { return make(); }

  T g;
  const T* operands;
  T result;
  std::size_t wanted;
  unsigned constants;  ///< A bit for each operand.
};

/// The functions that are one instruction of machine code, or that a trace can often leave out.
enum class Form : std::uint8_t {
  other,
  same,
  detached,
  add,
  subtract,
  multiply,
  divide,
  negate,
  multiply_add,
  power,
  less,
  at_most,
  equal,
  choice
};

/// One function, in all the forms that a trace needs of it.
struct Primitive {
  const char* name;
  std::size_t arity;
  Form form;
  Form quick_form;  ///< What it comes to wherever no zero meets an infinity.
  Traced (*rule)(const Rule<Traced>& r);
  Dual (*rule_on_duals)(const Rule<Dual>& r);
  double (*rule_on_numbers)(const Rule<Plain>& r);
  Real (*on_tape)(const Real* x);
  Dual (*on_duals)(const Dual* x);
  Tensor (*on_tensors)(const Tensor* x);  ///< It may give an undefined tensor, if tensors have no such op.
  const detail::Op* (*op)();
  void (*loop)(const void* const* operands, unsigned uniform, void* result, std::int64_t count);
};

/// The op that `on_tensors` applies, if any.
const detail::Op* find_op(Tensor (*on_tensors)(const Tensor* x), std::size_t arity);
double run_kernel(const detail::Op* op, const Plain* x, std::size_t arity);

template <class Function>
const detail::Op* op_of() {
  static const detail::Op* const op = find_op(Function::on_tensors, Function::arity);
  return op;
}

/// Adds an op to this thread's trace.
Traced trace(const Primitive& primitive, const Traced* x, double value);
/// Whether a comparison holds. The trace notes that a replay must find the same.
bool guard(const Traced& truth);
/// A copy that lasts as long as the trace.
const Traced& kept(const Traced& x);

template <class Function, class... T>
PULLBACK_INLINE auto apply(const T&... x);

template <class Function, class T>
T apply_to_array(const T* x) {
  return [&]<std::size_t... i>(std::index_sequence<i...>) { return T(inner::apply<Function>(x[i]...)); }
  (std::make_index_sequence<Function::arity>());
}

template <class Function>
void loop_for(const void* const* operands, unsigned /*uniform*/, void* result, std::int64_t count) {
  for (std::int64_t lane = 0; lane < count; ++lane) {
    std::array<Plain, 3> x{0, 0, 0};
    for (std::size_t i = 0; i < Function::arity; ++i) x[i] = static_cast<const double*>(operands[i])[lane];
    static_cast<double*>(result)[lane] = Function::value(x.data());
  }
}

template <class Function>
double rule_on_numbers(const Rule<Plain>& r) {
  return Function::template rule<Plain>(r).number;
}

template <class Function>
inline constexpr Primitive primitive{Function::name,
                                     Function::arity,
                                     Function::form,
                                     Function::quick_form,
                                     Function::template rule<Traced>,
                                     Function::template rule<Dual>,
                                     rule_on_numbers<Function>,
                                     apply_to_array<Function, Real>,
                                     apply_to_array<Function, Dual>,
                                     Function::on_tensors,
                                     op_of<Function>,
                                     loop_for<Function>};

/// One application of a function to numbers.
template <class Function>
struct Applied {
  template <class... T>
  PULLBACK_INLINE explicit Applied(const T&... operands) : x{number_of(operands)...}, y(Function::value(x.data())) {
    unsigned bit = 1;
    ((constants |= stamp_of(operands) == 0 ? bit : 0, bit <<= 1U), ...);
  }

  /// g times the slope by one operand.
  PULLBACK_INLINE double pull(double g, std::size_t operand) const {
    if ((constants >> operand & 1U) != 0) return -0.0;
    return Function::template rule<Plain>({g, x.data(), y, operand, constants}).number;
  }

  PULLBACK_INLINE Slope slope(std::size_t operand) const {
    const double factor = pull(1, operand);
    return {factor, is_selected(factor)};
  }

  PULLBACK_INLINE auto terms(const auto& a) const { return combined(y, a, slope(0), 0, {0}); }
  PULLBACK_INLINE auto terms(const auto& a, const auto& b) const { return combined(y, a, slope(0), b, slope(1)); }
  PULLBACK_INLINE auto terms(const auto& a, const auto& b, const auto& c) const {
    return combined(y, combined(y, Real(a), slope(0), b, slope(1)), {1}, c, slope(2));
  }

  std::array<Plain, Function::arity> x;
  double y;
  unsigned constants = 0;
};

/// `Function` has a `value` for numbers and a `rule`, and the rest of what a `Primitive` lists.
template <class Function, class... T>
PULLBACK_INLINE auto apply(const T&... x) {
  if constexpr (Among<Traced, T...>) {
    const std::array<Traced, Function::arity> operands{Traced(x)...};
    return trace(primitive<Function>, operands.data(), apply<Function>(number_of(x)...));
  } else if constexpr (Function::form == Form::detached && !Among<Plain, T...> && (Scalar<T> || ...)) {
    return Common<T...>(number_of(x)...);
  } else if constexpr (Among<Dual, T...>) {
    const Applied<Function> applied(x...);
    const Stamp stamp = (stamp_of(x) | ...);
    if (stamp != 0 && stamp != tape.stamp) refuse_stale_value();
    double tangent = -0.0;
    std::size_t operand = 0;
    ((tangent += applied.pull(Dual(x).tangent, operand++)), ...);
    return Dual(applied.y, tangent, stamp);
  } else if constexpr ((OnTape<T> || ...)) {
    const auto terms = Applied<Function>(x...).terms(x...);
    // So that a function of `Real`s is a `Real`, and one of expressions is an expression.
    return std::conditional_t<((Arithmetic<T> || std::same_as<T, Real>)&&...), Real, std::decay_t<decltype(terms)>>(
        terms);
  } else {
    const std::array<Plain, Function::arity> operands{number_of(x)...};
    return std::conditional_t<Among<Plain, T...>, Plain, double>(Function::value(operands.data()));
  }
}

}  // namespace inner
}  // namespace pullback::real
