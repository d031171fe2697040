// The solvers of tensors, on a scalar function.
//
// The function is traced at one point, and each of its ops becomes one on tensors with no axes. That *path* holds
// wherever its comparisons come out the same. The solver is given the first path that holds at its point. Where none
// does a check throws, the function is traced there too, and the solver starts again.
#include <pullback/pullback.hpp>
#include <pullback/real/call.hpp>
#include <pullback/real/solve.hpp>
#include <pullback/real/tensors.hpp>

#include "core/leaf.hpp"
#include "core/op.hpp"
#include "real/trace.hpp"
#include "solve/iteration.hpp"

namespace pullback::real::inner {
namespace {

using detail::Tensors;
using TraceEntry = ScalarTrace::Entry;

constexpr std::size_t most_paths = 256;

/// The entries of a trace from some place on. The first are the arguments. An `outer` one has its number among the
/// captured scalars, and places count from the first.
struct Path {
  std::vector<TraceEntry> entries;
  std::vector<ScalarTrace::Guard> guards;
  std::vector<Place> results;
};

template <class T>
class PathTracer {
 public:
  PathTracer(const char* caller, std::vector<T>& captured) : caller_(caller), captured_(captured) {}

  Path trace(const VectorFunction<Traced>& function, std::span<const double> point) {
    std::optional<ScalarTrace> own;
    if (!std::same_as<T, Traced> || !ScalarTrace::is_under_way()) own.emplace(std::span<const double>(), true);
    ScalarTrace& trace = ScalarTrace::current();
    first_ = static_cast<Place>(trace.steps.size());
    const std::size_t first_guard = trace.guards.size();
    std::vector<Traced> x;
    for (const double number : point)
      x.push_back(trace.add(number, TraceEntry::Origin::input, {static_cast<Place>(x.size())}));
    trace.is_replayable = false;  // The guard puts this back, since no trace with a solver in it can be replayed.
    const detail::ModeGuard watching(trace.is_replayable, true);
    std::vector<Place> results;
    for (const Traced& y : function(x)) results.push_back(trace.place_of(y));
    if (!trace.is_replayable) {
      detail::fail(caller_,
                   "the function uses real::call, a decomposition, a solver or a custom function that captures, ",
                   "which cannot be run again at other points. Write it in tensors");
    }

    for (Place place = first_; place < trace.steps.size(); ++place) copy(trace, place);
    for (const ScalarTrace::Guard& guard : std::span(trace.guards).subspan(first_guard))
      path_.guards.push_back({copy(trace, guard.truth), guard.holds});
    for (const Place result : results) path_.results.push_back(copy(trace, result));
    return std::move(path_);
  }

 private:
  /// Gives its place in the path. One from before the function began was captured.
  Place copy(const ScalarTrace& trace, Place place) {
    if (const auto known = places_.find(place); known != places_.end()) return known->second;
    TraceEntry entry = trace.steps[place];
    if (place < first_ || entry.kind == TraceEntry::Origin::outer) {
      entry = {entry.value, TraceEntry::Origin::outer, {static_cast<Place>(captured_.size())}};
      captured_.push_back(captured_at(trace, place));
    }
    for (std::size_t i = 0; i < entry.operands().size(); ++i) entry.places[i] = copy(trace, entry.places[i]);
    path_.entries.push_back(entry);
    return places_[place] = static_cast<Place>(path_.entries.size() - 1);
  }

  T captured_at(const ScalarTrace& trace, Place place) const {
    if constexpr (std::same_as<T, Traced>) {
      return trace.at(place);
    } else {
      if constexpr (Scalar<T>) {
        if (const T* const outer = std::get_if<T>(&trace.outer_values[trace.steps[place].places[0]])) return *outer;
      }
      detail::fail(caller_,
                   "the function captures scalars that are being differentiated, so the start must have their type");
    }
  }

  const char* caller_;
  std::vector<T>& captured_;
  Place first_ = 0;
  std::unordered_map<Place, Place> places_;
  Path path_;
};

/// A function that tensors lack, as an op on one row.
Tensor as_row_op(const Primitive& primitive, const Tensor* operands) {
  const auto on_tape = [&primitive](std::span<const Real> x) { return std::vector{primitive.on_tape(x.data())}; };
  const auto traced = [&primitive](std::span<const Traced> x) {
    std::array<Real, 3> constants;
    std::ranges::transform(x, constants.begin(), &Traced::number);
    return std::vector{trace(primitive, x.data(), primitive.on_tape(constants.data()).number)};
  };
  return RowOp(primitive.name, on_tape, traced, std::nullopt)(Tensors(operands, operands + primitive.arity));
}

Tensor applied_to_tensors(const Primitive& primitive, std::array<Tensor, 3> operands) {
  if (primitive.form == Form::choice) operands[0] = operands[0] != 0;
  const Tensor result = primitive.on_tensors(operands.data());
  if (!result.defined()) return as_row_op(primitive, operands.data());
  return result.dtype() == f64 ? result : result.to(f64);
}

/// The results as a vector, and whether the path holds. That is undefined if it has no guards.
std::pair<Tensor, Tensor> follow(const Path& path, const Tensor& x, const Tensor& captured) {
  Tensors values;
  for (const TraceEntry& entry : path.entries) {
    if (entry.kind == TraceEntry::Origin::constant) {
      values.push_back(detail::literal(entry.value, f64));
    } else if (entry.kind != TraceEntry::Origin::op) {
      values.push_back((entry.kind == TraceEntry::Origin::input ? x : captured)[entry.places[0]]);
    } else {
      std::array<Tensor, 3> operands;
      std::ranges::transform(entry.operands(), operands.begin(), [&](Place operand) { return values[operand]; });
      values.push_back(applied_to_tensors(*entry.primitive, std::move(operands)));
    }
  }
  Tensor holds;
  for (const ScalarTrace::Guard& guard : path.guards) {
    const Tensor is_same = guard.holds ? values[guard.truth] != 0 : values[guard.truth] == 0;
    holds = holds.defined() ? holds & is_same : is_same;
  }
  Tensors results;
  for (const Place result : path.results) results.push_back(values[result]);
  return {results.empty() ? zeros({0}, f64) : stack(results), holds};
}

struct NoPathHolds {
  std::vector<double> point;
};

// The first element is the flag, and the point follows.
void check_some_path_holds(const detail::Node& numbers, const detail::Attributes& /*none*/) {
  const double* const first = numbers.elements<double>();
  if (*first == 0) throw NoPathHolds{{first + 1, first + numbers.size}};
}

Tensor by_any_path(const char* caller, std::span<const Path> paths, const Tensor& x, const Tensor& captured) {
  auto [result, any_holds] = follow(paths[0], x, captured);
  if (!any_holds.defined()) return result;
  for (const Path& path : paths.subspan(1)) {
    const auto [own, holds] = follow(path, x, captured);
    if (own.size() != result.size() || !holds.defined())
      detail::fail(caller,
                   "the function did something else when it was called again, or gave another number of results");
    result = where(holds, own, result);
    any_holds = any_holds | holds;
  }
  // A solver rejects a point that is not finite, whatever the function gives there.
  const NoGrad no_grad;
  const Tensor is_served = any_holds | !all(isfinite(x));
  const Tensor numbers = concat({reshape(is_served, {1}).to(f64), x}, 0);
  detail::check_elements<check_some_path_holds, detail::is_leading_flag_set>(detail::node_of(numbers), {});
  return result;
}

/// Its last argument holds the captured scalars.
OfTensors solving(const char* caller, std::span<const Path> paths, const Solver& solver) {
  return [=, &solver](const Tensors& x) {
    const auto residual = [&](const Tensor& at) { return by_any_path(caller, paths, at, x.back()); };
    return Tensors{solver(residual, x)};
  };
}

}  // namespace

template <class T>
std::vector<T> solved(const char* caller, const VectorFunction<Traced>& function, std::span<const double> point,
                      const std::vector<std::vector<T>>& given, const Solver& solver) {
  std::vector<T> captured;
  std::vector<Path> paths{PathTracer<T>(caller, captured).trace(function, point)};
  while (true) {
    TensorCall<T> call;
    for (const std::vector<T>& part : given) call.add(std::span(part), {part.size()});
    call.add(std::span<const T>(captured), {captured.size()});
    try {
      return std::move(call.run(solving(caller, paths, solver))[0].elements);
    } catch (const NoPathHolds& found) {
      if (paths.size() == most_paths)
        detail::fail(caller, "the function takes more than ", most_paths,
                     " paths. Use std::max, abs or the like in place of branches");
      paths.push_back(PathTracer<T>(caller, captured).trace(function, found.point));
    }
  }
}

#define PULLBACK_SOLVED(T)                                                                            \
  template std::vector<T> solved(const char*, const VectorFunction<Traced>&, std::span<const double>, \
                                 const std::vector<std::vector<T>>&, const Solver&)
PULLBACK_SOLVED(double);
PULLBACK_SOLVED(Real);
PULLBACK_SOLVED(Dual);
PULLBACK_SOLVED(Traced);
#undef PULLBACK_SOLVED

Tensor solve_ode_of_rows(const Residual& of_time_and_state, const Tensors& y0_and_times, const OdeOptions& options) {
  const auto rate = [&](const Tensor& t, const Tensor& y) {
    Tensor result = of_time_and_state(concat({reshape(t, {1}), y}, 0));
    if (result.size() != y.size())
      detail::fail("solve_ode", "the function gave ", result.size(), " rates for ", y.size(), " elements");
    return result;
  };
  return pullback::solve_ode(rate, y0_and_times[0], y0_and_times[1], options);
}

}  // namespace pullback::real::inner
