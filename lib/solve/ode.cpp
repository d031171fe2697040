// An ODE's solution as a `scan` over the times, with a `while_loop` of steps for each.
//
// The derivative is that of the steps, with their lengths held fixed, so it has every order and the loops' bounded
// memory. But steps that suit the solution may not suit its derivative: one that stays at 0 could be crossed in a
// single step. So the loop also carries the solution's tangent, along one fixed direction in all that is tracked, and a
// step must meet the tolerance in that too.
#include <cmath>
#include <deque>

#include "autodiff/backward.hpp"
#include "core/option_checks.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"
#include "solve/closed_function.hpp"
#include "solve/iteration.hpp"
#include "solve/ode_steps.hpp"
#include "transform/subprogram_rules.hpp"
#include "transform/tangents.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The state of the loops. Times are f64.
struct OdeState {
  Tensor t;
  Tensor y;
  Tensor tangent;  ///< Undefined if nothing is tracked.
  Tensor length;   ///< Of the next step to try. It is positive.
  Tensor steps;
  Tensor has_arrived;
};

/// Its elements are unlike one another, so that the effects of two are unlikely to cancel.
Tensor direction_for(const Tensor& x, std::int64_t number) {
  const NoGrad no_grad;
  const Tensor spread = 1 + sin(arange(x.size()).to(f64) * 2.4 + static_cast<double>(number)) / 2;
  return (reshape(spread, x.shape()) * (1 + abs(x.detach().to(f64)))).to(widened(x.dtype()));
}

class OdeSolver {
 public:
  OdeSolver(ClosedFunction function, const Tensor& y0, const Tensor& times, const OdeOptions& options)
      : function_(std::move(function)),
        method_(options.stiff ? stiff_method : explicit_method),
        relative_(std::max(options.tolerance, 100 * epsilon_of(y0.dtype()))),
        absolute_(options.absolute_tolerance.value_or(relative_)),
        most_steps_(options.most_steps),
        span_((max(times) - min(times)).detach()),
        few_ulps_(0x1p-46 * max(abs(times.detach()))) {
    for (const Tensor& given : function_.captured)
      directions_.push_back(given.tracked() ? direction_for(given, std::ssize(directions_) + 1) : Tensor());
  }

  OdeState start(const Tensor& t0, const Tensor& y0) const {
    Tensor tangent;
    if (modes.tracking && y0.tracked()) {
      tangent = direction_for(y0, 0);
    } else if (std::ranges::any_of(directions_, &Tensor::defined)) {
      tangent = zeros(y0.shape(), y0.dtype());
    }
    return {t0, y0, tangent, part_of_span(0x1p-20), zeros({}, i64), zeros({}, boolean)};
  }

  /// It takes at least one step, which gives a time its derivative even where that is the same as the last.
  OdeState advanced(OdeState from, const Tensor& end) const {
    from.has_arrived = zeros({}, boolean);
    const auto goes_on = [&](const OdeState& now) { return is_healthy(now) & !now.has_arrived; };
    const auto turn = [&](const OdeState& now) { return attempted(now, end); };
    OdeState last = while_loop(goes_on, turn, from, {.most_turns = most_steps_});
    last.y = provided_that(last.has_arrived | (last.steps < most_steps_), last.y, "solve_ode", took_too_many, [&] {
      return Tensors{last.t, last.steps};
    });
    last.y = provided_that(last.has_arrived, last.y, "solve_ode", came_to_a_halt, [&] {
      return Tensors{last.t, last.length};
    });
    return last;
  }

 private:
  static std::string took_too_many(std::span<const double> report) {
    return sentence("it had reached only t = ", report[0], " after ", std::llround(report[1]),
                    " steps. If the equation is stiff, set .stiff. Or raise .most_steps or .tolerance");
  }

  static std::string came_to_a_halt(std::span<const double> report) {
    return sentence(
        "at t = ", report[0], " the steps fell to ", report[1],
        " and still missed the tolerance. The solution may blow up there, or the function may not be finite");
  }

  /// A length for a step. Far from t = 0 it is raised to one that the times can resolve.
  Tensor part_of_span(double share) const { return maximum(span_ * share, few_ulps_); }

  Tensor is_healthy(const OdeState& now) const {
    const Tensor can_move = (span_ == 0) | (now.length > 0x1p-50 * abs(now.t.detach()) + 0x1p-200 * span_);
    return can_move & (now.steps < most_steps_);
  }

  /// The largest error, as a share of what is allowed. For a tangent it leaves out any that is not finite.
  Tensor misfit(const Tensor& before, const OdeStep& step, double absolute, bool is_tangent) const {
    const Tensor shares = abs(step.error) / (absolute + relative_ * maximum(abs(before), abs(step.y)));
    const Tensor is_counted = isfinite(step.y) & isfinite(step.error);
    return max(where(is_counted, where(step.error == 0, 0, shares), is_tangent ? 0 : HUGE_VAL)).to(f64);
  }

  OdeStep step_with(const Tensor& t, const Tensor& y, const Tensor& h, const Tensors& captured) const {
    const auto rate = [&](const Tensor& time, const Tensor& state) {
      return broadcast_to(function_({time.to(y.dtype()), state}, captured), y.shape());
    };
    return method_.step(rate, t, y, h);
  }

  /// A step, and its tangent.
  std::pair<OdeStep, OdeStep> step_and_tangent(const OdeState& now, const Tensor& h) const {
    std::deque<Point> points;
    Tensors targets{*points.emplace_back(now.y)};
    Tensors tangents{now.tangent};
    Tensors captured = function_.captured;
    for (std::size_t i = 0; i < captured.size(); ++i) {
      if (!directions_[i].defined()) continue;
      captured[i] = *points.emplace_back(captured[i]);
      targets.push_back(captured[i]);
      tangents.push_back(directions_[i]);
    }
    const OdeStep step = step_with(now.t, targets[0], h, captured);
    const NoGrad no_grad;
    Tensors pushed = pushed_forward(std::array{step.y, step.error}, targets, tangents, "solve_ode");
    for (Tensor& each : pushed) each = each.defined() ? with_plain_zeros(each) : zeros(now.y.shape(), now.y.dtype());
    return {step, {pushed[0], pushed[1]}};
  }

  OdeState attempted(const OdeState& now, const Tensor& end) const {
    const Tensor left = end - now.t;
    const Tensor is_last = abs(left.detach()) <= now.length;
    // t and y must advance by the same length, so it is the one that is left after t has been rounded.
    const Tensor reached = now.t.detach() + sign(left.detach()) * now.length;
    const Tensor h = where(is_last, left, reached - now.t.detach());
    const auto [step, tangent] = now.tangent.defined()
                                     ? step_and_tangent(now, h)
                                     : std::pair(step_with(now.t, now.y, h, function_.captured), OdeStep{});
    OdeState next = now;
    Tensor fits;
    {
      const NoGrad no_grad;
      Tensor worst = misfit(now.y, step, absolute_, false);
      if (now.tangent.defined())
        worst = maximum(worst, misfit(now.tangent, tangent, std::max(absolute_, relative_), true));
      fits = worst <= 1;
      if (now.tangent.defined()) next.tangent = where(fits, where(isfinite(tangent.y), tangent.y, 0), now.tangent);
      next.length = next_length(now.length, abs(h), worst, is_last & fits);
      next.steps = now.steps + 1;
      next.has_arrived = is_last & fits;
    }
    next.t = where(fits, where(is_last, end, now.t + h), now.t);
    next.y = where(fits, step.y, now.y);
    return next;
  }

  Tensor next_length(const Tensor& planned, const Tensor& taken, const Tensor& worst,
                     const Tensor& was_cut_short) const {
    const Tensor wanted = taken * clip(0.9 * pow(worst, -1.0 / method_.order_of_error), 0.2, 10);
    const Tensor length = where(was_cut_short, maximum(planned, wanted), wanted);
    // A long step could pass over a pulse unseen. An error of exactly 0 says nothing at all of what lies ahead, or of
    // higher derivatives.
    return minimum(length, where(worst == 0, part_of_span(1.0 / 256), part_of_span(1.0 / 16)));
  }

  ClosedFunction function_;
  const OdeMethod& method_;
  double relative_;
  double absolute_;
  std::int64_t most_steps_;
  Tensor span_;
  Tensor few_ulps_;     // Of the largest time.
  Tensors directions_;  // For each captured tensor that is tracked.
};

/// Gives `y` the dtype of the function's result.
ClosedFunction closed_dynamics(const Dynamics& f, Tensor& y) {
  const auto of_both = [&](const Tensors& x) { return f(x[0], x[1]); };
  const auto closed = [&] { return ClosedFunction::of("solve_ode", of_both, {zeros({}, y.dtype()), y}); };
  ClosedFunction function = closed();
  if (function.result().dtype != y.dtype()) {
    y = y.to(f64);
    function = closed();
  }
  Shape shape = y.shape();
  if (!broadcast_into(shape, function.result().shape) || shape != y.shape())
    fail("solve_ode", "the function must give the shape of y, which is ", y.shape(), ", but gave ",
         function.result().shape);
  return function;
}

/// The function gets t in the dtype of y. Gives `times`, unless f32 would round them by a visible share of their span.
Tensor resolved_by_f32(const Tensor& times) {
  const Tensor largest = max(abs(times.detach()));
  const Tensor span = (max(times) - min(times)).detach();
  const Tensor is_resolved = (span == 0) | (epsilon_of(f32) * largest <= span / 64);
  const auto complaint = [](std::span<const double> report) {
    return sentence("the function gets t in the dtype of y, and f32 is too coarse for a span of ", report[0],
                    " near t = ", report[1], ". Make y0 f64, or count the times from the start");
  };
  return provided_that(is_resolved, times, "solve_ode", complaint, [&] { return Tensors{span, largest}; });
}

}  // namespace

Tensor solve_ode(const Dynamics& f, const Tensor& y0, const Tensor& times, const OdeOptions& options) {
  check_not_negative("solve_ode", "tolerance", options.tolerance);
  check_not_negative("solve_ode", "absolute_tolerance", options.absolute_tolerance.value_or(0));
  check_positive("solve_ode", "most_steps", options.most_steps);
  if (node_of(times, "solve_ode").rank() != 1 || times.size() == 0)
    fail("solve_ode", "the times must be a vector that starts with the time of y0, but are ", node_of(times));
  const Tensor given_times = times.to(f64);
  Tensor wide_times = provided_that(isfinite(given_times), given_times, "solve_ode",
                                    [](std::span<const double>) { return std::string("a time is not finite"); });

  Tensor y = promote(y0, Domain::floats, "solve_ode");
  y = y.to(y.dtype());  // It is no longer weak.
  ClosedFunction function = closed_dynamics(f, y);
  if (y.size() == 0 || times.size() == 1) return stack(Tensors(static_cast<std::size_t>(times.size()), y));
  const bool rounds_times = y.dtype() == f32 && times.dtype() != f32 && function.uses_first_argument();
  if (rounds_times) wide_times = resolved_by_f32(wide_times);
  const OdeSolver solver(std::move(function), y, wide_times, options);
  const auto to_next_time = [&](const OdeState& now, const Tensor& end) {
    const OdeState next = solver.advanced(now, end);
    return std::pair(next, next.y);
  };
  const Tensor later = scan(to_next_time, solver.start(wide_times[0], y), slice(wide_times, 0, 1, times.size())).second;
  return concat({unsqueeze(y, 0), later}, 0);
}

}  // namespace pullback
