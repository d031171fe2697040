// The checks and equations of a scalar function, by way of tensors.
#include <pullback/creation.hpp>
#include <pullback/real/tensors.hpp>

#include "core/failure.hpp"
#include "core/leaf.hpp"
#include "core/modes.hpp"
#include "real/trace.hpp"

namespace pullback::real::inner {

namespace {

/// Words for the comparisons that found two values equal. Empty if there are none.
std::string ties_in(const VectorFunction<Traced>& f, std::span<const double> x) {
  ScalarTrace trace(x);
  f(trace.inputs());
  std::vector<double> ties;
  for (const ScalarTrace::Guard& guard : trace.guards) {
    const std::span sides = trace.steps[guard.truth].operands();
    const double value = trace.steps[sides[0]].value;
    if (!guard.is_read && sides[0] != sides[1] && value == trace.steps[sides[1]].value) ties.push_back(value);
  }
  if (ties.empty()) return "";
  return detail::sentence("The point lies on an exact tie: a comparison had ", ties[0], " on both sides",
                          ties.size() > 1 ? detail::sentence(", and ", ties.size() - 1, " more tied") : "",
                          ". A branch may hide a slope there.");
}

}  // namespace

GradientReport check_gradients(const RowOp& op, const VectorFunction<Traced>& f, std::span<const double> x,
                               const CheckOptions& options) {
  const Parameter point = parameter(tensor(x), "x");
  GradientReport report = pullback::check_gradients([&] { return op(point); }, {point}, options);
  report.warning = ties_in(f, x);
  return report;
}

GradientReport compare_gradients(const RowOp& op, std::span<const double> x, std::span<const double> by_hand,
                                 const CompareOptions& options) {
  check_lengths("compare_gradients", "your gradient", by_hand.size(), x.size());
  const detail::ModeGuard tracked(detail::modes.tracking, true);
  const Tensor point = variable(tensor(x), "x");
  return pullback::compare_gradients(op(point), {{point, tensor(by_hand)}}, options);
}

Equations equations(const VectorFunction<Traced>& f, std::span<const double> x, const std::vector<std::string>& names,
                    const EquationOptions& options) {
  if (!names.empty()) check_lengths("equations", "the list of names", names.size(), x.size());
  ScalarTrace trace(x);
  const std::vector<Traced> results = f(trace.inputs());
  if (results.size() != 1) detail::fail("equations", "the function must give one scalar, but gave ", results.size());
  const detail::ModeScope plain({});
  std::size_t lines = 0;
  const auto as_tensor = [&](const ScalarTrace::Entry& step, const Tensor* operands) {
    if (step.kind == ScalarTrace::Entry::Origin::constant) return detail::literal(step.value, f64);
    if (step.kind == ScalarTrace::Entry::Origin::input)
      return variable(scalar(step.value),
                      names.empty() ? detail::sentence("x", step.places[0]) : names[step.places[0]]);
    if (step.kind == ScalarTrace::Entry::Origin::call)
      detail::fail("equations", "a call with rules of its own has no notation");
    Tensor result = step.primitive->on_tensors(operands);
    if (!result.defined()) detail::fail("equations", step.primitive->name, " has no tensor op, and so no notation");
    const bool is_last = &step == &trace.steps[results[0].place];
    return result.named(is_last ? "f" : detail::sentence("v", ++lines));
  };
  return pullback::equations(trace.evaluate<Tensor>(results, as_tensor)[0], options);
}

}  // namespace pullback::real::inner
