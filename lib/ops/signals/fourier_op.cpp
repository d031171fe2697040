// The op multiplies by a corner of the Fourier matrix. Its input is one real part or two, and its result has one or two
// along its first axis. The adjoint of such an op is another, with the other sign and the two sides exchanged.
#include "ops/signals/fourier_op.hpp"

#include <cmath>

#include "core/layout.hpp"
#include "kernels/fourier/fourier.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/ops/pointwise.hpp"
#include "stablehlo/fourier.hpp"

namespace pullback::detail {

namespace {

FourierSettings fourier_settings_of(const Node& node) { return node.attributes.as<FourierSettings>(); }

double factor_of(const FourierSettings& settings) {
  const auto points = static_cast<double>(settings.points);
  if (settings.scale == FourierScale::none) return 1;
  return 1 / (settings.scale == FourierScale::by_root ? std::sqrt(points) : points);
}

/// A signal of nothing but selected zeros gives the same.
template <class T>
void keep_selected_signals(const kernels::FourierTransform<T>& t) {
  const auto is_selected = [&](const T* part, std::int64_t start) {
    for (std::int64_t j = 0; part != nullptr && j < t.from.length; ++j) {
      if (!is_selected_zero(part[start + j * t.inner])) return false;
    }
    return true;
  };
  const auto select = [&](T* part, std::int64_t start) {
    for (std::int64_t k = 0; part != nullptr && k < t.to.length; ++k) part[start + k * t.inner] = -T{0};
  };
  for (std::int64_t row = 0; row < t.outer; ++row) {
    for (std::int64_t column = 0; column < t.inner; ++column) {
      const std::int64_t from = row * t.from.length * t.inner + column, to = row * t.to.length * t.inner + column;
      if (!is_selected(t.from.re, from) || !is_selected(t.from.im, from)) continue;
      select(t.to.re, to);
      select(t.to.im, to);
    }
  }
}

void fourier_kernel(const Node& result, Inputs inputs) {
  const FourierSettings settings = fourier_settings_of(result);
  const RowMajor re(*inputs[0]);
  const std::optional<RowMajor> im =
      inputs.size() == 2 ? std::optional<RowMajor>(std::in_place, *inputs[1]) : std::nullopt;
  with_float_type(result.dtype, [&]<class T>(T) {
    T* const parts = result.elements<T>();
    const kernels::FourierTransform<T> transform{
        .outer = result.extent(1),
        .inner = result.extent(3),
        .points = settings.points,
        .from = {re.elements<T>(), im ? im->elements<T>() : nullptr, inputs[0]->extent(1)},
        .to = {parts, result.extent(0) == 2 ? parts + result.size / 2 : nullptr, result.extent(2)},
        .sign = static_cast<T>(settings.sign),
        .scale = static_cast<T>(factor_of(settings))};
    kernels::transform_signals(transform);
    keep_selected_signals(transform);
  });
}

Tensor fourier_rule(const RuleInputs& r) {
  const auto both = [&] {
    FourierSettings settings = fourier_settings_of(r.node);
    settings.sign = -settings.sign;
    const Complex g{r.g[0], r.node.extent(0) == 2 ? r.g[1] : Tensor()};
    const Complex gradient = fourier_sums(g, settings, r.wanted_shape()[1], r.node.input_count == 1);
    return std::array{gradient.re, gradient.im};
  };
  return r.all_at_once(both)[r.wanted];
}

/// ONNX has the parts along the last axis. The other sign is the same transform between two conjugations.
OnnxWriter::Name export_fourier(OnnxWriter& w) {
  using Integers = OnnxWriter::Integers;
  const FourierSettings settings = fourier_settings_of(w.node());
  const auto list = [&](const Integers& numbers) { return w.integers([&](const Node&) { return numbers; }); };
  const auto signed_parts = [&](const OnnxWriter::Name& z) {
    return settings.sign < 0 ? z : w.add("Mul", {z, w.cast(list({1, -1}), w.node().dtype)});
  };
  OnnxWriter::Names parts;
  for (const OnnxWriter::Name& part : w.inputs()) parts.push_back(w.add("Unsqueeze", {part, w.integer(3)}));
  const auto z = parts.size() == 2 ? signed_parts(w.add("Concat", parts, {{"axis", 3}})) : parts[0];
  const auto widths = w.integers([](const Node& op) {
    return Integers{0, 0, 0, 0, 0, fourier_settings_of(op).points - op.inputs()[0]->extent(1), 0, 0};
  });
  const auto spectrum = signed_parts(w.add("DFT", {w.add("Pad", {z, widths})}, {{"axis", 1}}));
  const auto parts_first = w.add("Transpose", {spectrum}, {{"perm", Integers{3, 0, 1, 2}}});
  OnnxWriter::Name kept = w.add("Slice", {parts_first, list(Integers(4)), w.shape()});
  if (settings.scale == FourierScale::none) return kept;
  const auto count = w.integers([](const Node& op) { return Integers{fourier_settings_of(op).points}; });
  const auto points = w.cast(count, w.node().dtype);
  return w.add("Div", {kept, settings.scale == FourierScale::by_root ? w.add("Sqrt", {points}) : points});
}

hlo::Value lowered_fourier(const LoweredOp& op) {
  const FourierSettings settings = fourier_settings_of(op.node);
  const hlo::Dims dims = op.dims();
  hlo::Values given;
  for (const hlo::Value part : op.x)
    given.push_back(hlo::place(hlo::transpose(part), op.number(0), 2, 0, 1, settings.points));
  if (given.size() == 1) given.push_back(hlo::filled_like(given[0], 0));
  const std::array sums = hlo::fourier_sums(given[0], given[1], settings.sign > 0);
  hlo::Values parts;
  for (std::int64_t i = 0; i < dims[0]; ++i)
    parts.push_back(hlo::reshape(hlo::transpose(hlo::slice(sums[i], 2, 0, dims[2])), {1, dims[1], dims[2], dims[3]}));

  const auto holds_along_signal = [&](hlo::Value (*test)(hlo::Value)) {
    const hlo::Value flags = test(op.x.front()) & test(op.x.back());
    const hlo::Value start = hlo::number(op.function(), hlo::Scalar::boolean, 1);
    return hlo::spread(hlo::reduce({flags}, {start}, {1}, hlo::by_op("and"))[0], dims, {1, 3});
  };
  const hlo::Value plain = hlo::plain_zeros(hlo::concat(parts, 0) * factor_of(settings));
  const hlo::Value checked = hlo::select(holds_along_signal(hlo::is_finite), plain, std::nan(""));
  return hlo::select(holds_along_signal(hlo::is_minus_zero), -0.0, checked);
}

std::string fourier_text(const Node& node) {
  const FourierSettings settings = fourier_settings_of(node);
  constexpr std::array scales{"", ", over the root of n", ", over n"};
  return sentence("n ", settings.points, settings.sign > 0 ? ", conjugate" : "",
                  scales.at(static_cast<std::size_t>(settings.scale)));
}

constexpr Op fourier_op{
    .name = "dft",
    .kind = OpKind::joining,
    .batch = batch_merged_behind_parts,
    .notation = {.text = "dft(#*, @)", .latex = "\\operatorname{dft}(#*, @)", .settings = fourier_text},
    .kernel = fourier_kernel,
    .derivative = fourier_rule,
    .arithmetic =
        [](const Node& result, Inputs) {
          const auto points = static_cast<double>(fourier_settings_of(result).points);
          return 5 * static_cast<double>(result.extent(1) * result.extent(3)) * points * std::log2(points);
        },
    .onnx = {.write = export_fourier},
    .stablehlo = {.write = lowered_fourier},
};

}  // namespace

Complex fourier_sums(const Complex& x, const FourierSettings& settings, std::int64_t kept, bool gives_real) {
  const Shape shape{gives_real ? 1 : 2, x.re.shape()[0], kept, x.re.shape()[2]};
  const Attributes attributes = Attributes::of(settings);
  const Tensor parts = x.im.defined() ? apply_as<fourier_op>(shape, attributes, x.re, x.im)
                                      : apply_as<fourier_op>(shape, attributes, x.re);
  if (gives_real) return {squeeze(parts, 0), {}};
  return {parts[0], parts[1]};
}

}  // namespace pullback::detail
