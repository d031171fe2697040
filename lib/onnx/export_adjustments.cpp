#include "onnx/export_adjustments.hpp"

#include <algorithm>
#include <numbers>

#include "core/op.hpp"
#include "ops/network/sliding.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

namespace {

using Setting = OnnxWriter::Settings::value_type;

OnnxWriter::Integers& list_named(OnnxWriter::Settings& settings, const std::string& name) {
  return std::get<OnnxWriter::Integers>(std::ranges::find(settings, name, &Setting::first)->second);
}

/// Positions that count `kept` elements to each run, as positions that count all `whole` of them.
OnnxWriter::Name with_gaps(OnnxWriter& w, const OnnxWriter::Name& positions, std::int64_t kept, std::int64_t whole) {
  if (kept == whole) return positions;
  const OnnxWriter::Name runs = w.add("Div", {positions, w.integer(kept)});
  return w.add("Add", {positions, w.add("Mul", {runs, w.integer(whole - kept)})});
}

/// Whether `test` may hold for an element: only a value that no input reaches is known.
bool may_hold(Node& x, Tensor (*test)(const Tensor&)) {
  const ModeScope plain({.tracking = false});
  return is_symbolic(x) || any(test(*Borrowed(&x))).item() != 0;
}

bool may_hold_zero(Node& x) {
  return may_hold(x, [](const Tensor& values) { return values == 0; });
}

bool may_hold_fault(Node& x) {
  return may_hold(x, [](const Tensor& values) { return isnan(values) | isinf(values); });
}

}  // namespace

bool needs_stand_in_for_f64(const Node& op, std::string_view type) {
  constexpr std::array<std::string_view, 16> lacking{"Acos",      "Acosh", "Asin",     "Asinh", "Atan", "Atanh",
                                                     "Cos",       "Cosh",  "Det",      "Elu",   "Erf",  "HardSigmoid",
                                                     "HardSwish", "Sinh",  "Softplus", "Tan"};
  // The stand-in for a cosine loses nothing, and a rotary embedding needs one in a model of any dtype.
  return op.dtype == f64 && (op.has(trait::weak) || type == "Cos") && std::ranges::count(lacking, type) > 0;
}

OnnxWriter::Name stand_in_for_f64(NodeWriter& w, std::string_view type, const std::vector<OnnxWriter::Name>& inputs,
                                  const OnnxWriter::Settings& settings) {
  // An angle may be a large position, which f32 would round by too much. Sin is there in f64.
  const auto cosine = [&] { return w.add("Sin", {w.add("Add", {inputs[0], w.number(std::numbers::pi / 2)})}); };
  if (type == "Cos") return cosine();
  if (type == "Tan") return w.add("Div", {w.add("Sin", inputs), cosine()});
  return w.cast(w.add_as_it_is(type, {w.cast(inputs[0], f32)}, settings), f64);
}

bool is_pooling_that_rounds_up(std::string_view type, const OnnxWriter::Settings& settings) {
  return type.find("Pool") != std::string_view::npos && std::ranges::count(settings, "ceil_mode", &Setting::first) > 0;
}

// Runtimes leave out a last window that would start past the input, but the shape rule of opset 17 counts it. Along an
// axis that would have one, the padded input is therefore made to end where the last real window does.
OnnxWriter::Name pooling_that_rounds_up(NodeWriter& w, std::string_view type, OnnxWriter::Name image,
                                        OnnxWriter::Settings settings) {
  // The positions of the maxima serve the derivative, whose result has the image's shape.
  const bool gives_positions = type == "MaxPoolPositions";
  const Node& op = w.node();
  const Shape& first = op.inputs()[0]->shape;
  const auto sliding = op.attributes.as<Sliding>();
  const kernels::Windows windows = gives_positions ? sliding.over(op.shape, first) : sliding.over(first, op.shape);
  const std::array slides{windows.down, windows.across};
  std::array kept{windows.down.input, windows.across.input};
  for (std::int64_t i = 0; i < 2; ++i) {
    const kernels::Slide& slide = slides[i];
    const std::int64_t end = slide.reach({0, slide.output}).end;
    const bool counts_one_more = end < slide.input + slide.padding;
    if (!counts_one_more) continue;
    list_named(settings, "pads")[2 + i] = std::max<std::int64_t>(end - slide.input, 0);
    if (end >= slide.input) continue;
    image = w.add("Slice", {image, w.integer(0), w.integer(end), w.integer(2 + i)});
    kept[i] = end;
  }
  OnnxWriter::Name result = w.add_as_it_is(type, {image}, settings);
  if (!gives_positions) return result;
  const std::int64_t width = windows.across.input;
  result = with_gaps(w, result, kept[1], width);
  return with_gaps(w, result, kept[0] * width, windows.down.input * width);
}

// A selected zero is −0, but a runtime need not keep the sign of a zero, so here every zero of such a gradient counts
// as one.
OnnxWriter::Name with_selected_zeros(OnnxWriter& w, const OnnxWriter::Name& result) {
  const Node& op = w.node();
  const Form form = op.op->notation.form;
  if (!is_pointwise(*op.op) || (form != Form::product && form != Form::quotient)) return result;
  OnnxWriter::Name is_stopped;
  for (std::size_t i = 0; i < (form == Form::product ? 2 : 1); ++i) {
    const bool is_constant_factor = i == 1 && op.op->selects;
    if (!op.inputs()[i]->has(trait::selective) && !is_constant_factor) continue;
    const OnnxWriter::Name is_zero = w.add("Equal", {w.x(i), w.number(0)});
    is_stopped = is_stopped.empty() ? is_zero : w.add("Or", {is_stopped, is_zero});
  }
  if (is_stopped.empty()) return result;
  // Only a NaN is replaced, so that the result keeps its own derivative at a zero.
  return w.add("Where", {w.add("And", {is_stopped, w.add("IsNaN", {result})}), w.number(0), result});
}

// As `apply_selection` does, it multiplies the finite elements alone, and counts the other terms that nothing stopped.
OnnxWriter::Name product_with_selected_zeros(OnnxWriter& w, const ProductWriter& product) {
  const Node& op = w.node();
  const std::vector<OnnxWriter::Name> given = w.inputs();
  OnnxWriter::Name plain = product(given);
  const Selection selection = selection_of(op);
  const auto stops_other = [&](std::size_t side) {
    return selection.stop[side] != Zeros::none && may_hold_zero(*op.inputs()[side]) &&
           may_hold_fault(*op.inputs()[1 - side]);
  };
  const std::array stops{stops_other(0), stops_other(1)};
  if (!stops[0] && !stops[1]) return plain;

  const OnnxWriter::Name zero = w.cast(w.number(0), op.dtype);
  const OnnxWriter::Name infinity = w.cast(w.number(HUGE_VAL), op.dtype);
  std::vector<OnnxWriter::Name> finite = given;
  OnnxWriter::Name faults;
  for (std::size_t side = 0; side < 2; ++side) {
    if (!stops[side]) continue;
    const std::size_t other = 1 - side;
    const OnnxWriter::Name is_finite = w.add("Less", {w.add("Abs", {given[other]}), infinity});
    finite[other] = w.add("Where", {is_finite, given[other], zero});
    std::vector<OnnxWriter::Name> flags = given;
    flags[side] = w.cast(w.add("Not", {w.add("Equal", {given[side], zero})}), op.dtype);
    flags[other] = w.cast(w.add("Not", {is_finite}), op.dtype);
    const OnnxWriter::Name count = product(flags);
    faults = faults.empty() ? count : w.add("Add", {faults, count});
  }
  // A convolution may round the counts.
  const OnnxWriter::Name is_clean = w.add("Less", {faults, w.cast(w.number(0.5), op.dtype)});
  return w.add("Where", {is_clean, product(finite), plain});
}

}  // namespace pullback::detail
