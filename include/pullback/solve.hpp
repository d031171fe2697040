/// @file
/// @ingroup topic_solvers
/// Roots and ODEs, with the derivatives of their solutions.
///
/// The function is traced once, as the body of a loop is, so it must not read the elements of its arguments. It may
/// capture any tensors, and the solution has derivatives of any order by them, in both modes.
#pragma once

#include <functional>
#include <optional>
#include <pullback/operand.hpp>

namespace pullback {

/// Gives a tensor with as many elements as its argument, which are all 0 at a root.
using Residual = std::function<Tensor(const Tensor& x)>;

/// Options of `find_root`.
struct RootOptions {
  /// It stops after a step that is smaller than this share of x, if the error that is left is about its square. The
  /// default is the root of the dtype's epsilon.
  std::optional<double> tolerance{};
  /// It throws after so many steps, counting those that were too long and were tried again at half the length.
  std::int64_t most_steps = 2000;
};

/// An x near `start` at which `f` is 0, by Newton's method. If `f` works on each element alone, each is solved alone,
/// and `start` may broadcast. Throws if it does not converge, with the place where it stopped.
Tensor find_root(const Residual& f, const Operand& start, const RootOptions& options = {});

/// `solution`, which any method may have found, with the derivative of the root of `f` that it is. Throws unless a
/// Newton step from it is under 1% of its size, or of 1 if that is more. It also throws if `f` is a system whose
/// Jacobian is singular there.
Tensor at_root(const Residual& f, const Tensor& solution);

/// Gives dy/dt, with the shape of `y`. `t` has no axes.
using Dynamics = std::function<Tensor(const Tensor& t, const Tensor& y)>;

/// Options of `solve_ode`.
struct OdeOptions {
  /// The error that one step may add, as a share of each element. It is raised to 100 times the dtype's epsilon.
  double tolerance = 1e-8;
  /// The error that one step may add to an element near 0. The default is `tolerance`.
  std::optional<double> absolute_tolerance{};
  bool stiff = false;  ///< An implicit method, which solves a system in all of y's elements at each step.
  std::int64_t most_steps = 1'000'000;  ///< It throws if it needs more steps than this.
};

/// The solution at each of `times`, in a row for each. The first is the time of `y0`, and they may rise or fall. Where
/// a derivative may be wanted, the steps are chosen so that first derivatives meet the tolerance too. Throws if the
/// steps become too many or too short, with the time that it reached.
///
/// A step is at most 1/16 of the span of the times, and a much narrower pulse in `f` can be missed unless one of the
/// times is inside it. The derivative by the place of a jump in `f`, such as `p` in `where(t < p, 1, 0)`, is 0. `f`
/// gets `t` in the dtype of `y`. If it uses `t`, the call throws where f32 is too coarse for the span of f64 or i64
/// times.
Tensor solve_ode(const Dynamics& f, const Tensor& y0, const Tensor& times, const OdeOptions& options = {});

}  // namespace pullback
