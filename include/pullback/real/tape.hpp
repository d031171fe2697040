/// @file
/// @ingroup topic_scalar_types
/// `Real`, and the tape that it writes.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

// An expression costs nothing only if all of it is inlined. Without optimisation that would just lengthen the build.
/// @cond
#ifdef __OPTIMIZE__
#define PULLBACK_INLINE [[gnu::always_inline]] inline
#else
#define PULLBACK_INLINE inline
#endif
/// @endcond

namespace pullback::real {

template <std::size_t count>
class Expression;

/// Not for users.
namespace inner {

template <class T>
concept Arithmetic = std::is_arithmetic_v<T> ||(std::is_enum_v<T>&& std::is_convertible_v<T, double>);

/// Names a call such as `gradient`. Each has as many bits set as any other, and a constant's is 0. So the union of some
/// operands' stamps equals a call's only if none of them comes from another call.
using Stamp = std::uint32_t;
inline constexpr Stamp no_call = 1;
Stamp new_stamp();

/// Numbers the values of one recording. Place 0 stands for any constant.
using Place = std::uint32_t;

/// A partial derivative. Those of one result lie together, after those of its operands. One from place 0 means nothing.
struct Edge {
  double slope;
  Place operand, result;
};

class Recording;

struct Tape {
  Edge* next = nullptr;
  Edge* limit = nullptr;  ///< There is room for one more result at any edge before this, and `next` is such an edge.
  Place places = 0;
  Stamp stamp = no_call;
  Recording* recording = nullptr;
};

extern constinit thread_local Tape tape;

[[noreturn, gnu::cold]] void refuse_stale_value();
[[gnu::cold]] void make_room();

inline constexpr std::size_t most_terms = 8;

// A namespace of its own keeps these functions from argument-dependent look-up on an expression.
namespace base {
/// A value with its slopes by a few values on the tape. Terms that are not in use have place 0.
struct Terms {
  double number = 0;
  Stamp stamp = 0;
  unsigned stopped = 0;  ///< A bit for each term that the value turned out not to depend on.
  std::array<double, most_terms> slopes{};
  std::array<Place, most_terms> places{};
};
}  // namespace base
using base::Terms;

// No call returns before the terms are written, so they can stay in registers.
template <std::size_t... i>
PULLBACK_INLINE Place record(const Terms& terms, std::index_sequence<i...> /*in_use*/) {
  if (terms.stamp != tape.stamp) {
    if (terms.stamp != 0) refuse_stale_value();
    return 0;
  }
  const Place result = tape.places++;
  Edge* const edges = std::exchange(tape.next, tape.next + sizeof...(i));
  ((edges[i] = {std::get<i>(terms.slopes), std::get<i>(terms.places), result}), ...);
  for (unsigned left = terms.stopped; left != 0; left &= left - 1) [[unlikely]] edges[__builtin_ctz(left)].operand = 0;
  if (edges + sizeof...(i) >= tape.limit) [[unlikely]]
    make_room();
  return result;
}

}  // namespace inner

/// A number that behaves as a `double` does, and notes its slopes while `gradient` or `jacobian` runs.
///
/// One that is made from a C++ number is a constant, which any call and thread may use. Any other belongs to the call
/// that made it, and arithmetic on it elsewhere throws. It is also known as `pullback::Real`.
class Real {
 public:
  /// The constant 0.
  constexpr Real() = default;
  /// A constant, which has no derivative.
  template <inner::Arithmetic T>
  constexpr Real(T constant) : number(static_cast<double>(constant)) {}
  /// Puts the result of arithmetic on the tape, as one entry. Throws if an operand belongs to another call.
  template <std::size_t count>
  PULLBACK_INLINE Real(const Expression<count>& terms)
      : number(terms.number), place(inner::record(terms, std::make_index_sequence<count>())), stamp(terms.stamp) {}

  /// The value alone, through which no derivative passes.
  template <inner::Arithmetic T>
  constexpr explicit operator T() const {
    return static_cast<T>(number);
  }

  /// @cond
  constexpr Real(double value, inner::Place at, inner::Stamp of) : number(value), place(at), stamp(of) {}

  double number = 0;
  inner::Place place = 0;
  inner::Stamp stamp = 0;
  /// @endcond
};

/// What arithmetic on `Real` gives: a value that goes on the tape, as one entry, only when it becomes a `Real`. It
/// refers to no variable, so `auto` may hold it, and it serves wherever a `Real` does.
///
/// A shorter one derives from a longer one, which decides the type of `?:` though each converts to the other.
template <std::size_t count>
class Expression : public std::conditional_t<count == inner::most_terms, inner::Terms, Expression<count + 1>> {
 public:
  Expression() = default;
  /// A constant, which has no derivative.
  template <inner::Arithmetic T>
  PULLBACK_INLINE Expression(T constant) {
    this->number = static_cast<double>(constant);
  }
  /// An expression that is just `x`.
  PULLBACK_INLINE explicit Expression(const Real& x) {
    this->number = x.number;
    this->stamp = x.stamp;
    std::get<0>(this->slopes) = 1;
    std::get<0>(this->places) = x.place;
  }
  /// Converts from an expression with more terms, which goes on the tape first.
  template <std::size_t more>
  requires(more > count) PULLBACK_INLINE Expression(const Expression<more>& longer) : Expression(Real(longer)) {}

  /// Takes the value and the derivatives of a `Real`.
  template <std::same_as<Real> T>
  PULLBACK_INLINE Expression& operator=(const T& x) {
    *this = Expression(x);
    return *this;
  }

  /// The value alone, through which no derivative passes.
  template <inner::Arithmetic T>
  explicit operator T() const {
    return static_cast<T>(this->number);
  }
};

namespace inner {

template <class T>
inline constexpr std::size_t terms_in = std::same_as<T, Real> ? 1 : 0;
template <std::size_t count>
inline constexpr std::size_t terms_in<Expression<count>> = count;

template <class T>
concept OnTape = terms_in<T> >
0;

template <class T>
inline constexpr unsigned all_terms = (1U << terms_in<T>)-1;

template <class T>
PULLBACK_INLINE constexpr double number_of(const T& x) {
  if constexpr (Arithmetic<T>) {
    return static_cast<double>(x);
  } else {
    return x.number;
  }
}

template <class T>
PULLBACK_INLINE constexpr Stamp stamp_of([[maybe_unused]] const T& x) {
  if constexpr (Arithmetic<T>) {
    return 0;
  } else {
    return x.stamp;
  }
}

/// A result's slope by one operand. If it `stops`, the result does not depend on that operand here.
struct Slope {
  double factor;
  bool stops = false;
};

template <std::size_t first, class T, std::size_t... i>
PULLBACK_INLINE void put_terms([[maybe_unused]] Terms& into, [[maybe_unused]] const T& x, [[maybe_unused]] Slope slope,
                               std::index_sequence<i...> /*of_x*/) {
  if constexpr (std::same_as<T, Real>) {
    std::get<first>(into.slopes) = slope.factor;
    std::get<first>(into.places) = x.place;
  } else if constexpr (OnTape<T>) {
    ((std::get<first + i>(into.slopes) = slope.factor * std::get<i>(x.slopes)), ...);
    ((std::get<first + i>(into.places) = std::get<i>(x.places)), ...);
    into.stopped |= x.stopped << first;
  }
  if (slope.stops) into.stopped |= all_terms<T> << first;
}

/// The chain rule for a function of two operands, of which one may be a C++ number.
template <class A, class B>
PULLBACK_INLINE auto combined(double value, const A& a, Slope by_a, const B& b, Slope by_b) {
  if constexpr (terms_in<A> + terms_in<B> <= most_terms) {
    Expression<terms_in<A> + terms_in<B>> result(value);
    result.stamp = stamp_of(a) | stamp_of(b);
    put_terms<0>(result, a, by_a, std::make_index_sequence<terms_in<A>>());
    put_terms<terms_in<A>>(result, b, by_b, std::make_index_sequence<terms_in<B>>());
    return result;
  } else if constexpr (terms_in<A> >= terms_in<B>) {
    return combined(value, Real(a), by_a, b, by_b);
  } else {
    return combined(value, a, by_a, Real(b), by_b);
  }
}

}  // namespace inner
}  // namespace pullback::real

namespace pullback {
using real::Real;
}
