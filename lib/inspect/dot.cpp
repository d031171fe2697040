#include <pullback/explain.hpp>

#include "core/escape.hpp"
#include "core/op.hpp"
#include "graph/captured_graph.hpp"

namespace pullback {

using namespace detail;

namespace {

std::string vertex_attributes(const Node& node) {
  std::string title = node.label != nullptr ? node.label->name : "";
  if (node.literal)
    return sentence("label=\"", to_text(Tensor(*Borrowed(const_cast<Node*>(&node))).item(), 6),
                    "\", shape=plain, style=\"\"");
  if (title.empty()) title = node.input_count > 0 ? node.op->name : node.tracked ? "parameter" : "constant";
  const char* colour = node.input_count > 0 ? "white" : node.tracked ? "#dbeafe" : "#f1f5f9";
  return sentence("label=\"", escape_dot(shortened(title, 60)), "\\n", node.shape, "\", fillcolor=\"", colour, "\"");
}

}  // namespace

std::string to_dot(const Tensor& result) {
  const CapturedGraph captured({&result, 1});
  std::string dot = "digraph pullback {\n  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\"];\n";
  for (const auto vertex : captured.order()) {
    dot += sentence("  n", vertex, " [", vertex_attributes(captured.node(vertex)), "];\n");
    for (const Node* input : captured.node(vertex).inputs())
      dot += sentence("  n", captured.vertex(*input), " -> n", vertex, ";\n");
  }
  return dot + "}\n";
}

}  // namespace pullback
