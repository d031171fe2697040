// Lays a worksheet out as text, LaTeX and Markdown.
#include <ostream>

#include "core/failure.hpp"
#include "inspect/index_form.hpp"
#include "inspect/latex.hpp"
#include "inspect/typesetter.hpp"
#include "pullback/explain.hpp"
#include "text/text_table.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr double page_width = 345;  // Points, in LaTeX's article class.

/// One pass. Each row of LaTeX goes inside an aligned environment.
struct TypesetPass {
  std::string text;
  std::vector<std::string> latex;
};

TextAndLatex left_side(const Worksheet& sheet, const Worksheet::Line& line, bool by_index) {
  return sheet.left_side(line, by_index ? indices_for(sheet.shape_of(line)) : Indices{});
}

/// `width` is the most that a right side may take, in points.
TypesetPass write_pass(const Worksheet& sheet, const std::vector<Worksheet::Line>& lines, const std::string& left_out,
                       double width, bool shapes, bool by_index) {
  TextRows rows;
  TypesetPass pass;
  const auto note_gap = [&] {
    if (left_out.empty()) return;
    rows.push_back({sentence("  … ", left_out, " left out")});
    pass.latex.push_back(sentence("  &\\quad \\ldots \\text{ ", left_out, " left out}"));
  };
  for (const Worksheet::Line& line : lines) {
    const TextAndLatex left = left_side(sheet, line, by_index);
    const Term right = by_index ? indexed(line.term, sheet.shape_of(line)) : line.term;
    const std::string shape = shapes ? to_string(sheet.shape_of(line)) : "";
    const TextAndLatex range = sheet.range_of(line);
    rows.push_back({sentence("  ", left.text, " = ", term_text(right, sheet, by_index),
                             range.text.empty() ? "" : "  for ", range.text),
                    shape});
    const std::size_t first = pass.latex.size();
    for (const std::string& row : latex_rows(term_latex(right, sheet, by_index), width))
      pass.latex.push_back(pass.latex.size() == first ? sentence("  ", left.latex, " &= ", row) : "  &\\quad{}" + row);
    if (!range.latex.empty()) pass.latex.push_back("  &\\qquad \\text{for } " + range.latex);
    if (shapes) pass.latex[first] += " && " + shape;
    if (&line == &lines[(lines.size() - 1) / 2]) note_gap();
  }
  if (lines.empty()) note_gap();
  pass.text = text_table(rows, "ll");
  return pass;
}

struct Forms {
  std::string text, latex, markdown;
};

Forms laid_out(const Worksheet& sheet, const std::array<std::string, 2>& left_out, bool shapes, bool by_index) {
  double left_width = 0, shape_width = 0;
  const std::array passes{&sheet.forward, &sheet.backward};
  for (const auto* pass : passes) {
    for (const Worksheet::Line& line : *pass) {
      left_width = std::max(left_width, latex_width(left_side(sheet, line, by_index).latex));
      if (shapes) shape_width = std::max(shape_width, 10 + latex_width(to_string(sheet.shape_of(line))));
    }
  }
  Forms written;
  std::size_t rows = 0;
  for (std::size_t i = 0; i < passes.size(); ++i) {
    if (passes[i]->empty() && left_out[i].empty()) continue;
    const TypesetPass pass = write_pass(sheet, *passes[i], left_out[i],
                                        std::max(page_width - left_width - shape_width - 15, 100.0), shapes, by_index);
    const char* title = i == 0 ? "Forward" : "Backward";
    const bool first = written.text.empty();
    written.text += sentence(title, "\n", pass.text);
    written.latex += sentence(first ? "" : " \\\\[1ex]\n", "  &\\textbf{", title, "}");
    written.markdown += sentence(first ? "" : "\n", "**", title, "**\n\n```math\n\\begin{aligned}\n");
    for (const std::string& row : pass.latex) {
      written.latex +=
          sentence(++rows > 15 ? " \\displaybreak[0]" : "", " \\\\\n", with_portable_characters(row, true));
      written.markdown += sentence(&row == pass.latex.data() ? "" : " \\\\\n", with_portable_characters(row, false));
    }
    written.markdown += "\n\\end{aligned}\n```\n";
  }
  written.latex = sentence("\\begin{align*}\n", written.latex, "\n\\end{align*}\n");
  return written;
}

}  // namespace

Equations equations(const Tensor& loss, const EquationOptions& options) {
  const Node& root = node_of(loss, "equations");
  if (root.size != 1)
    fail("equations", "the loss must have one element, but is ", root, ". Reduce it with sum or mean");
  if (!root.tracked)
    fail("equations", "the loss is not tracked: it depends on no parameter or variable, or was made under NoGrad");
  Worksheet sheet(loss, Worksheet::Lines::shared, options.max_lines);
  const std::array left_out{sheet.keep_ends(sheet.forward, options.max_lines, "lines"),
                            sheet.keep_ends(sheet.backward, options.max_lines, "lines")};
  Equations written;
  for (const bool by_index : {false, true}) {
    auto [text, latex, markdown] = laid_out(sheet, left_out, options.shapes, by_index);
    auto& forms = by_index ? written.indexed_ : written.own_;
    forms = {std::move(text), std::move(latex), std::move(markdown)};
  }
  return written;
}

std::ostream& operator<<(std::ostream& stream, const Equations& equations) { return stream << equations.text(); }

}  // namespace pullback
