// A scalar function as a tensor op, and the checks and equations that follow from that.
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/real/tensors.hpp>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/modes.hpp"
#include "real/rows.hpp"
#include "real/trace.hpp"

namespace pullback::real {
namespace inner {
namespace {

/// A function from one row to another, in each form that its op and that op's derivatives need.
struct RowFunction {
  std::string name;
  std::function<std::size_t(std::size_t inputs)> outputs_for;
  std::function<void(std::span<const double> x, std::span<double> y)> value;
  VectorFunction<Real> on_tape;
  VectorFunction<Traced> traced;
};

/// Σ gᵢ yᵢ, in which a selected zero of g stays one.
template <class T, class Weight>
T weighted(const std::vector<T>& y, std::span<const Weight> g) {
  T total = 0;
  for (std::size_t i = 0; i < y.size(); ++i) total += apply<Chain>(g[i], y[i]);
  return total;
}

/// The function that takes a row x and the gradient g of f(x), end to end, and gives the gradient of x.
/// `inputs_for` finds the length of x from that of both.
RowFunction pulled_back(const RowFunction& f, const std::function<std::size_t(std::size_t)>& inputs_for) {
  const VectorFunction<Traced> traced = [f, inputs_for](std::span<const Traced> both) {
    const std::size_t count = inputs_for(both.size());
    std::vector<Traced> slope(count);
    gradient([&](std::span<const Traced> x) { return weighted(f.traced(x), both.subspan(count)); }, both.first(count),
             slope);
    return slope;
  };
  return {f.name + "_backward", inputs_for,
          [f](std::span<const double> both, std::span<double> slope) {
            const auto total = [&](std::span<const Real> x) { return weighted(f.on_tape(x), both.subspan(x.size())); };
            gradient(total, both.first(slope.size()), slope);
          },
          [traced](std::span<const Real> both) { return through_trace(traced, both); }, traced};
}

/// With a `backward` op, the rule makes none, so a trace of `jit` can hold it.
CustomOp op_for(const RowFunction& f, const std::optional<CustomOp>& backward = {}) {
  return custom_op({
      .name = f.name,
      .shape =
          [f](const std::vector<Shape>& inputs) {
            Shape shape = inputs[0];
            shape.set(-1, static_cast<std::int64_t>(f.outputs_for(static_cast<std::size_t>(shape[-1]))));
            return shape;
          },
      .kernel =
          [f](std::span<double> y, const KernelInputs<double>& x) {
            const auto inputs = static_cast<std::size_t>(x.shapes[0][-1]);
            const std::size_t outputs = f.outputs_for(inputs);
            for_each_piece(y.empty() ? 0 : static_cast<std::int64_t>(y.size() / outputs), [&](std::int64_t begin,
                                                                                              std::int64_t end) {
              for (auto row = static_cast<std::size_t>(begin); row < static_cast<std::size_t>(end); ++row)
                f.value(x[0].subspan(row * inputs, inputs), y.subspan(row * outputs, outputs));
            });
          },
      .derivative =
          [f, backward](const Tensor& g, const std::vector<Tensor>& x, const Tensor& /*y*/) {
            const Tensor both = concat({x[0], g}, -1);
            if (backward) return std::vector{(*backward)(both)};
            const auto count = static_cast<std::size_t>(x[0].shape()[-1]);
            return std::vector{op_for(pulled_back(f, [count](std::size_t /*both*/) { return count; }))(both)};
          },
  });
}

template <class T>
VectorFunction<T> counted(const std::string& name, VectorFunction<T> function, std::size_t outputs) {
  return [=](std::span<const T> x) {
    std::vector<T> y = function(x);
    if (y.size() != outputs)
      detail::fail(name, "its function gave ", y.size(), " outputs, but the op was made for ", outputs);
    return y;
  };
}

CustomOp first_op(const std::string& name, const VectorFunction<Real>& given, const VectorFunction<Traced>& traced,
                  std::int64_t count) {
  if (count < 0) detail::fail(name, "the number of outputs is ", count);
  const auto outputs = static_cast<std::size_t>(count);
  const VectorFunction<Real> on_tape = counted(name, given, outputs);
  const auto value = [on_tape](std::span<const double> x, std::span<double> y) {
    const Call own;
    const std::vector<Real> results = on_tape(detail::PoolVector<Real>(x.begin(), x.end()));
    if (std::ranges::any_of(results, &Real::stamp)) refuse_stale_value();
    std::ranges::transform(results, y.begin(), &Real::number);
  };
  const RowFunction f{name, [outputs](std::size_t /*inputs*/) { return outputs; }, value, on_tape,
                      counted(name, traced, outputs)};
  return op_for(f, op_for(pulled_back(f, [outputs](std::size_t both) { return both - outputs; })));
}

}  // namespace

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
  Trace trace(x);
  const std::vector<Traced> results = f(trace.inputs());
  if (results.size() != 1) detail::fail("equations", "the function must give one scalar, but gave ", results.size());
  const detail::ModeScope plain({});
  std::size_t lines = 0;
  const auto as_tensor = [&](const Trace::Step& step, const Tensor* operands) {
    if (step.kind == Trace::Step::Kind::constant) return detail::literal(step.value, f64);
    if (step.kind == Trace::Step::Kind::input)
      return variable(scalar(step.value),
                      names.empty() ? detail::sentence("x", step.places[0]) : names[step.places[0]]);
    Tensor result = step.primitive->on_tensors(operands);
    if (!result.defined()) detail::fail("equations", step.primitive->name, " has no tensor op, and so no notation");
    const bool is_last = &step == &trace.steps[results[0].place];
    return result.named(is_last ? "f" : detail::sentence("v", ++lines));
  };
  return pullback::equations(trace.evaluate<Tensor>(results, as_tensor)[0], options);
}

}  // namespace inner

RowOp::RowOp(const std::string& name, const inner::VectorFunction<Real>& on_tape,
             const inner::VectorFunction<Traced>& traced, std::optional<std::int64_t> outputs)
    : name_(name),
      op_(inner::first_op(name, on_tape, traced, outputs.value_or(1))),
      has_output_axis_(outputs.has_value()) {}

Tensor RowOp::operator()(const std::vector<Tensor>& inputs) const {
  if (inputs.empty()) detail::fail(name_, "it needs an input");
  std::vector<Tensor> parts;
  Shape rows;
  for (const Tensor& input : inputs) {
    parts.push_back(detail::node_of(input, name_).rank() == 0 ? unsqueeze(input, 0) : input);
    const Shape shape = parts.back().shape();
    if (!detail::broadcast_into(rows, Shape(std::vector(shape.begin(), shape.end() - 1))))
      detail::fail(name_, "the axes before the last do not broadcast: ", rows, " and those of ",
                   detail::node_of(input));
  }
  for (Tensor& part : parts) {
    Shape shape = rows;
    shape.push_back(part.shape()[-1]);
    part = broadcast_to(part, shape);
  }
  const Tensor result = op_(parts.size() == 1 ? parts[0] : concat(parts, -1));
  return has_output_axis_ ? result : reshape(result, rows);
}

}  // namespace pullback::real
