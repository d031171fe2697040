// The checks and equations of a scalar function, by way of tensors.
#include <pullback/creation.hpp>
#include <pullback/real/tensors.hpp>

#include "core/failure.hpp"
#include "core/leaf.hpp"
#include "core/modes.hpp"
#include "real/trace.hpp"

namespace pullback::real::inner {

GradientReport check_gradients(const RowOp& op, std::span<const double> x, const CheckOptions& options) {
  const Parameter point = parameter(tensor(x), "x");
  return pullback::check_gradients([&] { return op(point); }, {point}, options);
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
    Tensor result = step.primitive->on_tensors(operands);
    if (!result.defined()) detail::fail("equations", step.primitive->name, " has no tensor op, and so no notation");
    const bool is_last = &step == &trace.steps[results[0].place];
    return result.named(is_last ? "f" : detail::sentence("v", ++lines));
  };
  return pullback::equations(trace.evaluate<Tensor>(results, as_tensor)[0], options);
}

}  // namespace pullback::real::inner
