// Newton's method, and the derivative of a root.
//
// The iteration is not differentiated. If f(x, p) = 0, then ∂x/∂p = −(∂f/∂x)⁻¹ ∂f/∂p. That rule is written in ops on
// the root itself, so higher orders follow.
#include <cmath>

#include "core/option_checks.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"
#include "solve/closed_function.hpp"
#include "solve/iteration.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback {

using namespace detail;

namespace {

struct RootProblem {
  /// The residual, in the shape of `x`.
  Tensor at(const Tensor& x, std::span<const Tensor> captured) const {
    return reshape(function({x}, captured), x.shape());
  }

  /// The Jacobian J at `x`. If the equations `are_apart` it is only the diagonal, in the shape of `x`.
  Tensor jacobian(const Tensor& x, std::span<const Tensor> captured) const {
    const auto residual = [&](const Tensor& point) { return at(point, captured); };
    if (are_apart) return value_and_grad_at([&](const Tensor& point) { return sum(residual(point)); }, x).second;
    return reshape(jacobian_at(residual, x), {x.size(), x.size()});
  }

  /// J⁻¹ b, or J⁻ᵀ b, from the Jacobian at `x`.
  Tensor divided(const Tensor& b, const Tensor& matrix, const Tensor& x, bool is_transposed) const {
    if (are_apart) return b / matrix;
    try {
      return reshape(solve(is_transposed ? transpose(matrix) : matrix, reshape(b, {x.size()})), x.shape());
    } catch (const Error&) {
      fail(caller, "the Jacobian of the function is singular or not finite", place_in_words(x));
    }
  }

  /// The step to the root of the tangent at `x`. An upright tangent gives NaN, since a step of 0 would pass for a root.
  Tensor newton_step(const Tensor& x, const Tensor& residual, const Tensor& matrix) const {
    const Tensor step = where(in_all(isfinite(matrix)), -divided(residual, matrix, x, false), NAN);
    return where(in_all(residual == 0), 0, step);
  }

  /// |J| |v|, which bounds what a change of `v` does to each equation.
  Tensor effect_of(const Tensor& matrix, const Tensor& v) const {
    return reshape(sum(abs(matrix) * abs(reshape(v, {v.size()})), -1), v.shape());
  }

  /// Whether two Jacobians have nearly the same slopes along `step`.
  Tensor slopes_agree(const Tensor& matrix, const Tensor& other, const Tensor& step) const {
    if (are_apart) return abs(other - matrix) <= abs(matrix) / 8;
    return all(effect_of(other - matrix, step) <= effect_of(matrix, step) / 8);
  }

  /// Whether the residual fell. In a system, what a `rounding` of x does to one equation must not hide another's gain.
  Tensor has_gained(const Tensor& before, const Tensor& after, const Tensor& matrix, const Tensor& rounding) const {
    if (are_apart) return abs(after) < abs(before);
    const Tensor noise = effect_of(matrix, rounding);
    return all(isfinite(after)) & (norm(relu(abs(after) - noise)) < norm(relu(abs(before) - noise)));
  }

  static std::string place_in_words(const Tensor& x) {
    constexpr std::int64_t most_shown = 6;
    if (is_unknown(node_of(x))) return "";
    std::string text;
    for (const double number : narrow(reshape(x, {x.size()}), 0, 0, std::min(x.size(), most_shown)).to_vector<double>())
      text += sentence(text.empty() ? "" : ", ", number);
    return sentence(" at x = (", text, x.size() > most_shown ? ", …)" : ")");
  }

  /// One for each equation that is solved alone, or one for them all.
  Tensor size_of(const Tensor& x) const { return are_apart ? abs(x) : norm(x); }
  Tensor in_all(const Tensor& flags) const { return are_apart ? flags : all(flags); }

  const char* caller;
  ClosedFunction function;
  bool are_apart;
};

/// Gives `x` the dtype of the function's result, and its shape too if that is elementwise.
RootProblem problem_of(const Residual& f, Tensor& x, const char* caller) {
  const auto of_one = [&](const Tensors& arguments) { return f(arguments[0]); };
  ClosedFunction function = ClosedFunction::of(caller, of_one, {x});
  const bool is_wider = function.is_elementwise() && function.result().size > x.size();
  if (function.result().dtype != x.dtype() || is_wider) {
    x = x.to(function.result().dtype);
    if (is_wider) x = broadcast_to(x, function.result().shape);
    function = ClosedFunction::of(caller, of_one, {x});
  }
  if (function.result().size != x.size())
    fail(caller, "there must be an equation for each unknown, but x is ", x.shape(), " and f(x) is ",
         function.result().shape);
  const bool are_apart = function.is_elementwise() || x.size() <= 1;
  return {caller, std::move(function), are_apart};
}

Tensors detached(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.detach();
  return tensors;
}

Tensor with_implicit_derivative(RootProblem problem, const Tensor& root) {
  const Tensors inputs = all_defined({{root}, std::exchange(problem.function.captured, {})});
  const auto rule = [problem](const Tensor& g, const Tensors& x, const Tensor& y) {
    const Tensors captured = part_of(x, 1, x.size());
    const Tensor multipliers = with_plain_zeros(problem.divided(g, problem.jacobian(y, captured), y, true));
    const auto weighted = [&](const Tensors& given) { return -sum(multipliers * problem.at(y, given)); };
    Tensors gradients = value_and_grads_at(weighted, captured).second;
    gradients.insert(gradients.begin(), Tensor());
    return gradients;
  };
  return custom_vjp([](const Tensors& x) { return x[0]; }, rule)(inputs);
}

/// Gives `x` if all its flags are set. The complaint hears of the element with the worst residual.
Tensor accepted(const Tensor& flags, const Tensor& x, const Tensor& residual, const char* caller, Complaint complaint) {
  if (x.size() == 0) return x;
  return provided_that(flags, x, caller, complaint, [&] {
    const Tensor badness = where(flags, -1, where(isnan(residual), HUGE_VAL, abs(residual)));
    const Tensor worst = argmax(reshape(badness, {x.size()}), 0);
    const auto there = [&](const Tensor& all) { return take(reshape(all, {x.size()}), worst, 0); };
    return Tensors{worst, there(x), there(residual)};
  });
}

std::string where_it_stopped(std::span<const double> report) {
  return sentence("element ", report[0], " of x is ", report[1], ", and that of f(x) is ", report[2]);
}

/// A step that does not bring the residual down is tried again at half the length.
///
/// A short step alone proves nothing: steps are short beside a pole too, and wherever x is large beside the features of
/// the function. So the iteration ends only when the steps shrink as they do at a root, or when rounding stops them.
/// Rounding shows as a trial that gains nothing although the slope has stayed the same, which no smooth function does.
Tensor by_newton(const RootProblem& problem, const Tensor& start, const RootOptions& options) {
  enum NewtonState : std::size_t { point, residual, slopes, step, share, was_near, is_done, turns };
  const NoGrad no_grad;
  const Tensors captured = detached(problem.function.captured);
  const double epsilon = epsilon_of(start.dtype());
  const double least_noise = 16 * epsilon;
  const double most_noise = problem.are_apart ? least_noise : std::sqrt(epsilon);
  const double tolerance = std::max(options.tolerance.value_or(std::sqrt(epsilon)), least_noise);
  const double last_error = std::max(tolerance * tolerance, 4 * epsilon);
  const Tensor start_or_one = where(start == 0, 1, abs(start));
  const Tensor least_size = epsilon * abs(start);
  const Tensor vanishing_step = epsilon * epsilon * problem.size_of(least_size);

  const auto turn = [&](const Tensors& now) {
    const Tensor size = abs(now[point]);
    const auto is_within = [&](const Tensor& change, double part) {
      return problem.in_all(abs(change) <= part * size);
    };
    const Tensor move = now[share] * now[step];
    const Tensor trial = now[point] + move;
    const Tensor at_trial = problem.at(trial, captured);
    const Tensor slopes_at_trial = problem.jacobian(trial, captured);
    const Tensor gains = problem.has_gained(now[residual], at_trial, now[slopes], epsilon * (size + least_size));
    const Tensor is_straight = problem.slopes_agree(now[slopes], slopes_at_trial, now[step]);
    const Tensor is_small = is_within(now[step], tolerance);
    // At a multiple root, noise can make the step long again. It still counts as near until x has moved far.
    const Tensor is_near = is_small | now[was_near];

    // The ways in which rounding stops it. The step may be a few ulps, or the function may be noisy at that distance.
    const Tensor is_noisy = is_near & is_straight & !problem.in_all(trial == now[point]);
    const Tensor is_at_last_digits = is_within(move, 4 * epsilon) & (is_within(now[step], least_noise) | is_noisy);
    // Near 0 a step is no small share of x, so it is compared with the start.
    const Tensor length = problem.size_of(now[step]);
    const Tensor noise = where(now[share] < 0x1p-8, most_noise, least_noise) * problem.size_of(size + start_or_one);
    const Tensor is_noisy_near_zero = is_straight & (now[share] >= 0x1p-10) & (length <= noise);
    const Tensor is_stalled = (!gains) & (is_at_last_digits | is_noisy_near_zero | (length <= vanishing_step));

    const Tensor is_last_polish = is_stalled & is_straight & problem.in_all(isfinite(at_trial));
    const Tensor moves = (gains | is_last_polish) & !now[is_done];
    const Tensor x = where(moves, trial, now[point]);
    const Tensor at_x = where(moves, at_trial, now[residual]);
    const Tensor slopes_at_x = where(moves, slopes_at_trial, now[slopes]);
    const Tensor next_step = problem.newton_step(x, at_x, slopes_at_x);
    const Tensor shrinks = problem.size_of(next_step) <= length / 2;
    const Tensor has_converged = is_small & shrinks & is_within(next_step, last_error);
    return Tensors{x,
                   at_x,
                   slopes_at_x,
                   next_step,
                   where(moves, 1, now[share] / 2),
                   is_near & ((!moves) | is_within(move, tolerance)),
                   now[is_done] | has_converged | is_stalled | problem.in_all(at_x == 0),
                   now[turns] + 1};
  };
  const auto goes_on = [&](const Tensors& now) {
    const Tensor has_hope = (now[share] > 0x1p-100) & problem.in_all(isfinite(now[step]));
    return any(has_hope & !now[is_done]) & (now[turns] < options.most_steps);
  };

  const Tensor first = problem.at(start, captured);
  const Tensor is_root = problem.in_all(first == 0);
  const Tensor first_slopes = problem.jacobian(start, captured);
  const Tensor first_step = problem.newton_step(start, first, first_slopes);
  const Tensor whole = ones(is_root.shape(), start.dtype());
  const Tensors last =
      repeat_while(goes_on, turn, {start, first, first_slopes, first_step, whole, is_root, is_root, zeros({}, i64)});
  return accepted(last[is_done], last[point], last[residual], "find_root", [](std::span<const double> report) {
    return "it did not converge. Where it stopped, " + where_it_stopped(report) + ". Try another start";
  });
}

}  // namespace

Tensor find_root(const Residual& f, const Operand& start, const RootOptions& options) {
  check_not_negative("find_root", "tolerance", options.tolerance.value_or(0));
  check_positive("find_root", "most_steps", options.most_steps);
  const Tensor given = start.tensor() != nullptr ? *start.tensor() : zeros({}, i64) * 1.0 + start;
  Tensor x = promote(given, Domain::floats, "find_root").detach();
  RootProblem problem = problem_of(f, x, "find_root");
  const Tensor root = by_newton(problem, x, options);
  return with_implicit_derivative(std::move(problem), root);
}

Tensor at_root(const Residual& f, const Tensor& solution) {
  Tensor x = promote(solution, Domain::floats, "at_root").detach();
  RootProblem problem = problem_of(f, x, "at_root");
  {
    const NoGrad no_grad;
    const Tensors captured = detached(problem.function.captured);
    const Tensor residual = problem.at(x, captured);
    const Tensor distance = problem.size_of(problem.newton_step(x, residual, problem.jacobian(x, captured)));
    const Tensor is_near = distance <= maximum(problem.size_of(x), 1) / 100;
    x = accepted(is_near, x, residual, "at_root", [](std::span<const double> report) {
      return "the solution is not a root of the function: " + where_it_stopped(report);
    });
  }
  return with_implicit_derivative(std::move(problem), x);
}

}  // namespace pullback
