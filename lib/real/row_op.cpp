// A scalar function as a tensor op.
//
// By the time of the backward pass, what the function refers to may have changed or be gone, as a loop's variable is.
// So the forward pass of a tracked input saves more in each row than the outputs: a digest of the tape and, if there
// are few inputs or few outputs, the Jacobian. The gradient then comes from that Jacobian. Any other derivative has to
// call the function again, and throws unless its tape has the same digest. A tape has only values and slopes, which can
// hide a constant at a zero, as those of t x² do at 0. Such a row also saves a digest of its trace, which has them all.
#include <pullback/ops/shapes.hpp>
#include <pullback/real/tensors.hpp>

#include "base/float_traps.hpp"
#include "core/failure.hpp"
#include "core/layout.hpp"
#include "core/modes.hpp"
#include "ops/support/promotion.hpp"
#include "real/nested.hpp"
#include "real/rows.hpp"
#include "real/trace.hpp"

namespace pullback::real {
namespace inner {
namespace {

using Row = std::span<const double>;
using Length = std::function<std::size_t(std::size_t inputs)>;

/// Writes the row `y` from the row `x`. An op with a second input, the saved rows, is also given one of those.
using RowKernel = std::function<void(Row x, Row saved, std::span<double> y)>;

/// A function from one row to another, on both types that its derivatives need.
struct RowFunction {
  std::string name;
  VectorFunction<Real> on_tape;
  VectorFunction<Traced> traced;
};

/// The user's function, and the rows that its forward pass saves: the outputs, two digests, and perhaps the Jacobian.
class SavedPass {
 public:
  SavedPass(const RowFunction& given, std::size_t count)
      : function{given.name, counted(given.name, given.on_tape, count), counted(given.name, given.traced, count)},
        outputs(count) {}

  std::size_t saved_length(std::size_t inputs) const {
    return outputs + digests + (keeps_jacobian(inputs) ? outputs * inputs : 0);
  }

  void write_values(Row x, std::span<double> y) const {
    const TapeScope own;
    const std::vector<Real> results = function.on_tape(detail::PoolVector<Real>(x.begin(), x.end()));
    if (std::ranges::any_of(results, &Real::stamp)) refuse_stale_value();
    std::ranges::transform(results, y.begin(), &Real::number);
  }

  void save(Row x, std::span<double> saved) const {
    const bool may_hide_constants = save_tape(x, saved);
    saved[outputs + 1] = may_hide_constants ? digest_of_trace(x) : 0;
  }

  /// Writes the gradient of `x`, from the gradient `g` of the outputs.
  void pull_back(Row x, Row g, Row saved, std::span<double> slope) const;

  void check_unchanged(Row x, Row saved) const {
    if (saved[outputs + 1] != 0 && saved[outputs + 1] != digest_of_trace(x)) refuse_change();
    const Recording recording(x, expected_edges_of<SavedPass>);
    call_again(recording, saved);
  }

  RowFunction function;
  std::size_t outputs;

 private:
  static constexpr std::size_t digests = 2;

  /// Returns whether an input or a slope is 0.
  bool save_tape(Row x, std::span<double> saved) const {
    const Recording recording(x, expected_edges_of<SavedPass>);
    const std::vector<Real> y = function.on_tape(recording.inputs());
    std::ranges::transform(y, saved.begin(), &Real::number);
    saved[outputs] = digest_of(recording, y);
    const bool has_zero = std::ranges::count(x, 0.0) > 0 || recording.has_zero_slope(y);
    if (keeps_jacobian(x.size())) recording.write_slopes(y, saved.subspan(outputs + digests));
    return has_zero;
  }

  /// 0 if the function cannot be traced. It then has no higher derivatives either.
  double digest_of_trace(Row x) const {
    try {
      ScalarTrace trace(x);
      return static_cast<double>(trace.digest(function.traced(trace.inputs())) >> 11U | 1U);
    } catch (const Error&) {
      return 0;
    }
  }

  [[noreturn]] void refuse_change() const {
    detail::fail(function.name,
                 "its function does something else now than in the forward pass, so something that it refers to has "
                 "changed. Capture that by value, or pass it as an input");
  }

  template <class T>
  static VectorFunction<T> counted(const std::string& name, const VectorFunction<T>& given, std::size_t count) {
    return [=](std::span<const T> x) {
      std::vector<T> y = given(x);
      if (y.size() != count)
        detail::fail(name, "its function gave ", y.size(), " outputs, but the op was made for ", count);
      return y;
    };
  }

  /// Two passes over the tape then find it, which cost about as much as a second call would.
  bool keeps_jacobian(std::size_t inputs) const { return std::min(inputs, outputs) <= 16; }

  /// As many bits as a double holds.
  static double digest_of(const Recording& recording, std::span<const Real> y) {
    return static_cast<double>(recording.digest(y) >> 11U);
  }

  std::vector<Real> call_again(const Recording& recording, Row saved) const {
    std::vector<Real> y = function.on_tape(recording.inputs());
    if (digest_of(recording, y) != saved[outputs]) refuse_change();
    return y;
  }
};

/// Σ gᵢ yᵢ, in which a selected zero of g stays one.
template <class T, class Weight>
T weighted(const std::vector<T>& y, std::span<const Weight> g) {
  T total = 0;
  for (std::size_t i = 0; i < y.size(); ++i) total += apply<Chain>(g[i], y[i]);
  return total;
}

void SavedPass::pull_back(Row x, Row g, Row saved, std::span<double> slope) const {
  if (!keeps_jacobian(x.size())) {
    const Recording recording(x, expected_edges_of<SavedPass>);
    recording.gradient(weighted(call_again(recording, saved), g), slope);
    return;
  }
  const kernels::NoFloatTraps masked;
  const Row jacobian = saved.subspan(outputs + digests);
  std::ranges::fill(slope, 0);
  for (std::size_t i = 0; i < outputs; ++i) {
    for (std::size_t j = 0; j < x.size(); ++j) slope[j] += apply<ChainBoth>(g[i], jacobian[i * x.size() + j]);
  }
}

/// The function that takes a row x and the gradient g of f(x), end to end, and gives the gradient of x, which has
/// `inputs` elements.
RowFunction pulled_back(const RowFunction& f, std::size_t inputs) {
  const VectorFunction<Traced> traced = [f, inputs](std::span<const Traced> both) {
    std::vector<Traced> slope(inputs);
    const auto total = [&](std::span<const Traced> x) { return weighted(f.traced(x), both.subspan(inputs)); };
    gradient(total, both.first(inputs), slope);
    return slope;
  };
  return {f.name + "_backward", [traced](std::span<const Real> both) { return through_trace(traced, both); }, traced};
}

std::size_t row_length(const Shape& shape) { return static_cast<std::size_t>(shape[-1]); }

CustomOp op_on_rows(const std::string& name, const Length& outputs_for, const RowKernel& on_row,
                    const decltype(OpDefinition::derivative)& derivative) {
  const auto shape = [outputs_for](const std::vector<Shape>& inputs) {
    Shape result = inputs[0];
    result.set(-1, static_cast<std::int64_t>(outputs_for(row_length(result))));
    return result;
  };
  const auto kernel = [outputs_for, on_row](std::span<double> y, const KernelInputs<double>& x) {
    if (y.empty()) return;
    const auto row_of = [&](std::size_t input, std::size_t row) {
      if (input >= x.size()) return Row();
      const std::size_t length = row_length(x.shapes[input]);
      return x[input].subspan(row * length, length);
    };
    const std::size_t outputs = outputs_for(row_length(x.shapes[0]));
    for_each_piece(static_cast<std::int64_t>(y.size() / outputs), [&](std::int64_t begin, std::int64_t end) {
      for (auto row = static_cast<std::size_t>(begin); row < static_cast<std::size_t>(end); ++row)
        on_row(row_of(0, row), row_of(1, row), y.subspan(row * outputs, outputs));
    });
  };
  return custom_op({.name = name, .shape = shape, .kernel = kernel, .derivative = derivative});
}

/// The gradients of `x`, which are the inputs of a backward op that computes `f`: its rows, and the saved ones. Each of
/// its rows starts with the `inputs` numbers that the user's function was given.
std::vector<Tensor> higher_gradients(const std::shared_ptr<const SavedPass>& pass, std::size_t inputs,
                                     const RowFunction& f, const Tensor& g, const std::vector<Tensor>& x) {
  const std::size_t length = row_length(x[0].shape());
  const auto on_row = [pass, inputs, f](Row both, Row saved, std::span<double> slope) {
    pass->check_unchanged(both.first(inputs), saved);
    const auto total = [&](std::span<const Real> at) { return weighted(f.on_tape(at), both.subspan(at.size())); };
    gradient(total, both.first(slope.size()), slope);
  };
  const RowFunction next = pulled_back(f, length);
  const auto derivative = [pass, inputs, next](const Tensor& next_g, const std::vector<Tensor>& next_x,
                                               const Tensor& /*y*/) {
    return higher_gradients(pass, inputs, next, next_g, next_x);
  };
  const CustomOp op = op_on_rows(
      next.name, [length](std::size_t /*both*/) { return length; }, on_row, derivative);
  return {op(concat({x[0], g}, -1), x[1]), Tensor()};
}

/// Takes rows of x and g end to end, and the saved rows. It is made beforehand, so a trace of `jit` can hold it.
CustomOp backward_op(const std::shared_ptr<const SavedPass>& pass) {
  const auto inputs_for = [pass](std::size_t both) { return both - pass->outputs; };
  const auto on_row = [pass](Row both, Row saved, std::span<double> slope) {
    pass->pull_back(both.first(slope.size()), both.subspan(slope.size()), saved, slope);
  };
  const auto derivative = [=](const Tensor& g, const std::vector<Tensor>& x, const Tensor& /*y*/) {
    const std::size_t inputs = inputs_for(row_length(x[0].shape()));
    return higher_gradients(pass, inputs, pulled_back(pass->function, inputs), g, x);
  };
  return op_on_rows(pass->function.name + "_backward", inputs_for, on_row, derivative);
}

CustomOp saving_op(const std::shared_ptr<const SavedPass>& pass) {
  const auto length = [pass](std::size_t inputs) { return pass->saved_length(inputs); };
  const auto on_row = [pass](Row x, Row /*saved*/, std::span<double> y) { pass->save(x, y); };
  const auto derivative = [pass, backward = backward_op(pass)](const Tensor& g, const std::vector<Tensor>& x,
                                                               const Tensor& saved) {
    const Tensor both = concat({x[0], narrow(g, -1, 0, pass->outputs)}, -1);
    return std::vector{backward(both, saved.detach())};
  };
  return op_on_rows(pass->function.name, length, on_row, derivative);
}

CustomOp value_op(const std::shared_ptr<const SavedPass>& pass) {
  const auto length = [pass](std::size_t /*inputs*/) { return pass->outputs; };
  const auto on_row = [pass](Row x, Row /*saved*/, std::span<double> y) { pass->write_values(x, y); };
  return op_on_rows(pass->function.name, length, on_row, {});
}

std::function<Tensor(const Tensor&)> on_rows(const RowFunction& function, std::int64_t outputs) {
  if (outputs < 0) detail::fail(function.name, "the number of outputs is ", outputs);
  const auto pass = std::make_shared<const SavedPass>(function, static_cast<std::size_t>(outputs));
  return [pass, values = value_op(pass), saving = saving_op(pass)](const Tensor& x) {
    if (!detail::modes.tracking || !x.tracked()) return values(x);
    const detail::Promotion dtype = detail::common_dtype(std::span(&x, 1), detail::Domain::floats, pass->function.name);
    return detail::convert(narrow(saving(x.to(f64)), -1, 0, pass->outputs), dtype);
  };
}

}  // namespace
}  // namespace inner

RowOp::RowOp(const std::string& name, const inner::VectorFunction<Real>& on_tape,
             const inner::VectorFunction<Traced>& traced, std::optional<std::int64_t> outputs)
    : name_(name),
      apply_(inner::on_rows({name, on_tape, traced}, outputs.value_or(1))),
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
  const Tensor result = apply_(parts.size() == 1 ? parts[0] : concat(parts, -1));
  return has_output_axis_ ? result : reshape(result, rows);
}

}  // namespace pullback::real
