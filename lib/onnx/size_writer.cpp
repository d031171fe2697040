#include "onnx/size_writer.hpp"

#include <cmath>

#include "core/layout.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {

namespace {

/// The multiple and the fixed number with which `from` gives `to`, if both are whole.
std::optional<SizeFormula> line_through(std::span<const double> from, std::span<const double> to) {
  const auto other = std::ranges::find_if(from, [&](double each) { return each != from[0]; });
  if (other == from.end()) return std::nullopt;
  const auto size = [](double value) { return AxisSizes{static_cast<std::int64_t>(value)}; };
  const std::array ends{to[0], to[static_cast<std::size_t>(other - from.begin())]};
  std::optional<SizeFormula> line = formula_through(ends, size(from[0]), size(*other));
  const auto fits = [&](double x, double y) { return line->at(size(x)) == y; };
  return line && std::ranges::equal(from, to, fits) ? line : std::nullopt;
}

}  // namespace

OnnxWriter::Name SizeWriter::write(const std::vector<Integers>& lists, const TrialTraces& traces,
                                   const OnnxWriter::Names& names) {
  const Integers& first = lists.front();
  if (std::ranges::count(lists, first) == std::ssize(lists)) return constant_(first);
  const FreeAxes& axes = trials_.axes();
  OnnxWriter::Names elements;
  for (std::size_t i = 0; i < first.size(); ++i) {
    std::vector<double> values;
    for (const Integers& list : lists) {
      if (list.size() != first.size()) axes.refuse("an op's settings follow ", axes.subject());
      values.push_back(static_cast<double>(list[i]));
    }
    if (std::ranges::count(values, values[0]) == std::ssize(values)) {
      elements.push_back(constant_({first[i]}));
      continue;
    }
    const std::optional<SizeFormula> formula = trials_.formula_for(values);
    elements.push_back(formula ? by_formula(*formula) : by_extents(values, traces, names));
    if (!elements.back().empty()) continue;
    const std::size_t trial = trials_.first_out_of_line(values);
    axes.refuse("a size or number follows ", axes.subject(), ", but ", values[trial], " at ",
                axes.text_of(trials_.sizes(trial)), " is not in line with the others");
  }
  return elements.size() == 1 ? elements[0] : w_.add("Concat", elements, {{"axis", 0}});
}

OnnxWriter::Name SizeWriter::extents(const Name& value, std::int64_t begin, std::int64_t end) {
  return w_.add("Shape", {value}, {{"start", begin}, {"end", end}});
}

OnnxWriter::Name SizeWriter::by_formula(const SizeFormula& formula) {
  const FreeAxes& axes = trials_.axes();
  Name total;
  for (std::size_t term = 0; term < formula.terms.size(); ++term) {
    const auto multiple = static_cast<std::int64_t>(formula.terms[term]);
    if (multiple == 0) continue;
    Name product = multiple != 1 || term == 0 ? constant_({multiple}) : Name();
    for (std::size_t i = 0; i < axes.count(); ++i) {
      if ((term >> i & 1U) == 0) continue;
      const auto [input, axis] = axes[i].places.front();
      const Name size = extents(input_names[input], axis, axis + 1);
      product = product.empty() ? size : w_.add("Mul", {product, size});
    }
    total = total.empty() ? product : w_.add("Add", {total, product});
  }
  return total;
}

// The latest value is tried first, since it is the likeliest source.
OnnxWriter::Name SizeWriter::by_extents(std::span<const double> values, const TrialTraces& traces,
                                        const OnnxWriter::Names& names) {
  for (std::size_t id = names.size(); id-- > 0;) {
    const Node& value = traces.front().node(id);
    if (names[id].empty() || is_tuple(value)) continue;
    for (std::size_t count = 1; count <= value.rank(); ++count) {
      for (std::size_t begin = 0; begin + count <= value.rank(); ++begin) {
        std::vector<double> products;
        for (const ExportTrace& trace : traces)
          products.push_back(static_cast<double>(extent_product(trace.node(id), begin, begin + count)));
        const std::optional<SizeFormula> line = line_through(products, values);
        if (!line) continue;
        const Name some =
            extents(names[id], static_cast<std::int64_t>(begin), static_cast<std::int64_t>(begin + count));
        const auto term = [&](std::size_t i) { return constant_({static_cast<std::int64_t>(line->terms[i])}); };
        const Name multiple = w_.add("Mul", {w_.add("ReduceProd", {some}), term(1)});
        return w_.add("Add", {multiple, term(0)});
      }
    }
  }
  return {};
}

}  // namespace pullback::detail
