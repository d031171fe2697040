/// @file
/// @ingroup topic_solvers
/// Roots and ODEs of scalar code, with the derivatives of their solutions.
///
/// The function is a template on its scalar type, and may capture the caller's scalars. It is traced, and the solvers
/// of `<pullback/solve.hpp>` run the trace. It may branch, and is traced again for each path that it takes, up to 256.
/// It may not use `real::call`, a decomposition, or a custom function that captures.
#pragma once

#include <pullback/real/callee.hpp>
#include <pullback/solve.hpp>

namespace pullback::real {
namespace inner {

/// Is given the traced function, on vectors, and the tensors that are not its own.
using Solver = std::function<Tensor(const Residual& function, const std::vector<Tensor>& given)>;

/// Traces `function`, first at `point`, and gives the elements of the solver's result. T is `double` or a scalar.
template <class T>
std::vector<T> solved(const char* caller, const VectorFunction<Traced>& function, std::span<const double> point,
                      const std::vector<std::vector<T>>& given, const Solver& solver);

/// A function of one scalar as one of a list.
auto of_first(const auto& f) {
  return [&f](std::span<const Traced> x) { return Traced(f(x[0])); };
}

/// What `f` gives for an argument like `start`, which shows the type of what it has captured.
template <class Function, class Start>
using ResultFor =
    CommonOrDouble<Start, std::remove_cvref_t<std::invoke_result_t<const Function&, CommonOrDouble<Start>>>>;

}  // namespace inner

/// An x near `start` at which the range that `f` gives is all 0, as the `find_root` of tensors finds it. `f` takes a
/// `std::span<const T>`. The elements of `start` must have the type of the scalars that `f` captures.
template <class Function, class Range, class T = inner::CommonOrDouble<inner::ScalarOf<Range>>>
std::vector<T> find_root(const Function& f, const Range& start, const RootOptions& options = {}) {
  const std::vector<T> first = inner::listed<T>(start);
  const auto solver = [&](const Residual& residual, const std::vector<Tensor>& given) {
    return pullback::find_root(residual, given[0], options);
  };
  return inner::solved<T>("find_root", inner::on<Traced>(std::cref(f)), inner::numbers_of(std::span(first)), {first},
                          solver);
}

/// The root of a function of one unknown, with its derivatives by what `f` captures. `f` takes and gives a scalar, and
/// `start` may be a C++ number.
template <class Function, inner::Numbers Start>
auto find_root(const Function& f, const Start& start, const RootOptions& options = {}) {
  return real::find_root(inner::of_first(f), std::array{inner::ResultFor<Function, Start>(start)}, options)[0];
}

/// `solution`, which any method may have found, with the derivative of the root of `f` that it is. Its elements must
/// have the type of the scalars that `f` captures. It throws as the `at_root` of tensors does.
template <class Function, class Range, class T = inner::CommonOrDouble<inner::ScalarOf<Range>>>
std::vector<T> at_root(const Function& f, const Range& solution) {
  const std::vector<T> root = inner::listed<T>(solution);
  const auto solver = [](const Residual& residual, const std::vector<Tensor>& given) {
    return pullback::at_root(residual, given[0]);
  };
  return inner::solved<T>("at_root", inner::on<Traced>(std::cref(f)), inner::numbers_of(std::span(root)), {root},
                          solver);
}

/// Gives a root of one unknown that was found elsewhere its derivatives by what `f` captures. `f` takes and gives a
/// scalar, and `solution` may be a C++ number.
template <class Function, inner::Numbers Solution>
auto at_root(const Function& f, const Solution& solution) {
  return real::at_root(inner::of_first(f), std::array{inner::ResultFor<Function, Solution>(solution)})[0];
}

namespace inner {
Tensor solve_ode_of_rows(const Residual& of_time_and_state, const std::vector<Tensor>& y0_and_times,
                         const OdeOptions& options);
}

/// The solution of dy/dt = f(t, y) at each of `times`, as the `solve_ode` of tensors finds it. `f` takes a scalar and a
/// `std::span<const T>`, and gives a range. The elements of `y0` must have the type of the scalars that `f` captures.
template <class Function, class Range, class Times,
          class T = inner::CommonOrDouble<inner::ScalarOf<Range>, inner::ScalarOf<Times>>>
std::vector<std::vector<T>> solve_ode(const Function& f, const Range& y0, const Times& times,
                                      const OdeOptions& options = {}) {
  const std::vector<std::vector<T>> given{inner::listed<T>(y0), inner::listed<T>(times)};
  std::vector<double> point = inner::numbers_of(std::span(given[0]));
  point.insert(point.begin(), given[1].empty() ? 0 : inner::number_of(given[1][0]));
  const auto of_both = [&](std::span<const Traced> both) { return inner::listed<Traced>(f(both[0], both.subspan(1))); };
  const auto solver = [&](const Residual& rate, const std::vector<Tensor>& x) {
    return inner::solve_ode_of_rows(rate, x, options);
  };
  const std::vector<T> all = inner::solved<T>("solve_ode", of_both, point, given, solver);
  std::vector<std::vector<T>> rows;
  for (auto row = all.begin(); rows.size() < given[1].size(); row += std::ssize(given[0]))
    rows.emplace_back(row, row + std::ssize(given[0]));
  return rows;
}

}  // namespace pullback::real
