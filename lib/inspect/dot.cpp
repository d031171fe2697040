// Draws a worksheet with a box for each line. A backward box names the forward values that it reads, so no edge has
// to cross between the passes.
#include <set>

#include "core/failure.hpp"
#include "inspect/typesetter.hpp"
#include "pullback/explain.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

std::string dot_box(const std::string& id, const std::string& title, const Shape& shape, std::string_view colour) {
  return sentence("    ", id, " [label=<", escape_xml(shortened(title, 200)),
                  "<br/><font point-size=\"10\" color=\"#64748b\">", shape, "</font>>, fillcolor=\"", colour, "\"];\n");
}

std::string box_of_line(const Worksheet& sheet, const Worksheet::Line& line, const std::string& id, bool backward) {
  std::string title = sheet.left_side(line).text + " = " + term_text(line.term, sheet);
  if (const std::string range = sheet.range_of(line).text; !range.empty()) title += "  for " + range;
  const char* const plain_colour = backward ? "#fff7ed" : "white";
  return dot_box(id, title, sheet.shape_of(line), line.is_gradient ? "#fed7aa" : plain_colour);
}

std::string box_of_leaf(const Worksheet& sheet, std::size_t leaf) {
  const Node& node = sheet.node(leaf);
  return dot_box(sentence("v", leaf), sheet.symbol(leaf).text, node.shape, node.tracked ? "#bfdbfe" : "#e2e8f0");
}

std::string dot_pass(const Worksheet& sheet, bool backward, std::size_t max_lines) {
  std::vector<Worksheet::Line> lines = backward ? sheet.backward : sheet.forward;
  const std::string left_out = sheet.keep_ends(lines, max_lines, "ops");
  const std::string title = backward ? "backward" : "forward";
  std::string dot = sentence("  subgraph cluster_", title, " {\n    label=\"", title, "\";\n");
  // The backward pass runs up the page, beside the forward pass that it mirrors.
  if (backward) dot += "    edge [dir=back, color=\"#c2410c\"];\n";
  const auto edge = [&](const std::string& from, const std::string& to) {
    dot += sentence("    ", backward ? to : from, " -> ", backward ? from : to, ";\n");
  };
  if (!left_out.empty()) dot += sentence("    ", title, " [label=\"… ", left_out, " left out\", style=dashed];\n");

  std::set<std::size_t> drawn;
  for (const Worksheet::Line& line : lines) {
    const std::string id = sentence(line.is_gradient ? "g" : "v", line.value);
    dot += box_of_line(sheet, line, id, backward);
    std::set<std::string> sources;
    for_each_symbol(line.term, [&](std::size_t symbol) {
      if (sheet.derivation().is_backward(symbol) != backward) return;
      if (sheet.program().is_leaf(symbol) && drawn.insert(symbol).second) dot += box_of_leaf(sheet, symbol);
      sources.insert(drawn.contains(symbol) ? sentence("v", symbol) : title);
    });
    for (const std::string& source : sources) edge(source, id);
    if (!line.is_gradient) drawn.insert(line.value);
    if (!left_out.empty() && &line == &lines[(lines.size() - 1) / 2]) edge(id, title);
  }
  if (!backward && sheet.forward.empty()) {
    const std::size_t result = sheet.derivation().result;
    dot += dot_box("result", sheet.symbol(result).text, sheet.node(result).shape, "#e2e8f0");
  }
  return dot + "  }\n";
}

}  // namespace

std::string to_dot(const Tensor& result, const EquationOptions& options) {
  node_of(result, "to_dot");
  const Worksheet sheet(result, Worksheet::Lines::every_op, options.max_lines);
  return sentence(
      "digraph pullback {\n  graph [fontname=\"Helvetica\", color=\"#cbd5e1\", style=rounded, ranksep=0.25];\n",
      "  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\", color=\"#94a3b8\", margin=\"0.2,0.04\"];\n",
      "  edge [color=\"#475569\", arrowsize=0.7];\n", dot_pass(sheet, false, options.max_lines),
      sheet.backward.empty() ? "" : dot_pass(sheet, true, options.max_lines), "}\n");
}

}  // namespace pullback
