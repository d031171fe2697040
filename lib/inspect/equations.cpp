// Lays a worksheet out as text, LaTeX and Markdown.
#include <ostream>

#include "core/failure.hpp"
#include "core/text_table.hpp"
#include "inspect/typesetter.hpp"
#include "pullback/explain.hpp"

namespace pullback {

using namespace detail;

namespace {

/// One pass. The LaTeX is the inside of an aligned environment.
Written write_pass(const Worksheet& sheet, std::vector<Worksheet::Line> lines, const EquationOptions& options) {
  const std::size_t left_out = cut_middle(lines, options.max_lines);
  TextRows rows;
  std::vector<std::string> latex_rows;
  for (const Worksheet::Line& line : lines) {
    const Written left = sheet.left_side(line);
    const std::string shape = options.shapes ? to_string(sheet.node(line.value).shape) : "";
    rows.push_back({sentence("  ", left.text, " = ", term_text(line.term, sheet)), shape});
    latex_rows.push_back(
        sentence("  ", left.latex, " &= ", term_latex(line.term, sheet), options.shapes ? " && " + shape : ""));
  }
  if (left_out > 0) {
    const auto middle = static_cast<std::ptrdiff_t>((lines.size() + 1) / 2);
    rows.insert(rows.begin() + middle, {sentence("  … ", left_out, " lines left out")});
    latex_rows.insert(latex_rows.begin() + middle,
                      sentence("  &\\quad \\ldots \\text{ ", left_out, " lines left out}"));
  }
  Written pass{text_table(rows, "ll"), ""};
  for (const std::string& row : latex_rows) pass.latex += (pass.latex.empty() ? "" : " \\\\\n") + row;
  return pass;
}

}  // namespace

Equations equations(const Tensor& loss, const EquationOptions& options) {
  const Node& root = node_of(loss, "equations");
  if (root.size != 1)
    fail("equations", "the loss must have one element, but is ", root, ". Reduce it with sum or mean");
  if (!root.tracked)
    fail("equations", "the loss is not tracked: it depends on no parameter or variable, or was made under NoGrad");
  const Worksheet sheet(loss, Worksheet::Lines::shared);
  Equations written;
  for (const auto& [title, lines] : {std::pair{"Forward", &sheet.forward}, {"Backward", &sheet.backward}}) {
    if (lines->empty()) continue;
    const Written pass = write_pass(sheet, *lines, options);
    const bool first = written.text_.empty();
    written.text_ += sentence(title, "\n", pass.text);
    written.latex_ += sentence(first ? "" : " \\\\[1ex]\n", "  &\\textbf{", title, "} \\\\\n", pass.latex);
    written.markdown_ += sentence(first ? "" : "\n", "**", title, "**\n\n```math\n\\begin{aligned}\n", pass.latex,
                                  "\n\\end{aligned}\n```\n");
  }
  written.latex_ = sentence("\\begin{align*}\n", written.latex_, "\n\\end{align*}\n");
  return written;
}

std::ostream& operator<<(std::ostream& stream, const Equations& equations) { return stream << equations.text(); }

}  // namespace pullback
