/// @file
/// A function of many scalars that is one entry on a tape or in a trace, and has rules of its own. Not for users.
#pragma once

#include <memory>
#include <pullback/real/derivatives.hpp>

namespace pullback::real::inner {

/// A function at one point, with its values there. In a gradient or a tangent, −0 marks what nothing has reached.
class Callee : public std::enable_shared_from_this<Callee> {
 public:
  Callee() = default;
  Callee(const Callee&) = delete;
  Callee& operator=(const Callee&) = delete;
  virtual ~Callee() = default;

  /// Each is given its result filled with −0.
  virtual void pull(std::span<const double> of_y, std::span<double> of_x) const = 0;
  virtual void push(std::span<const double> of_x, std::span<double> of_y) const = 0;

  /// `pull` as ops of a trace, so that it can be differentiated in turn.
  virtual std::vector<Traced> traced_pull(std::span<const Traced> x, std::span<const Traced> y,
                                          std::span<const Traced> of_y) const = 0;

  std::vector<double> values;
};

using CalleePtr = std::shared_ptr<const Callee>;

/// Its values as scalars that depend on `x`, which must be the point that it was made at.
std::vector<Real> results_of(const CalleePtr& callee, std::span<const Real> x);
std::vector<Dual> results_of(const CalleePtr& callee, std::span<const Dual> x);
std::vector<Traced> results_of(const CalleePtr& callee, std::span<const Traced> x);
inline std::vector<double> results_of(const CalleePtr& callee, std::span<const double> /*x*/) { return callee->values; }

/// The trace is good only at its own point, so under `real::jit` the tape will answer.
void note_unguarded_read();

/// For code that works from the values, and leaves no guards.
template <class T>
std::vector<double> numbers_of(std::span<const T> x) {
  std::vector<double> numbers(x.size());
  Stamp stamps = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    numbers[i] = number_of(x[i]);
    stamps |= stamp_of(x[i]);
  }
  if (std::same_as<T, Traced> && stamps != 0) note_unguarded_read();
  return numbers;
}

/// The type that can hold any of them. It is `double` if all are C++ numbers.
template <class... T>
using CommonOrDouble = std::conditional_t<(Arithmetic<T> && ...), double, Common<T...>>;

}  // namespace pullback::real::inner
