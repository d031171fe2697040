#include <ostream>
#include <unordered_set>

#include "core/failure.hpp"
#include "core/op.hpp"
#include "program/tracer.hpp"
#include "pullback/explain.hpp"
#include "text/escape.hpp"
#include "text/text_table.hpp"

namespace pullback {

using namespace detail;

Summary summary(const Tensor& result) {
  node_of(result, "summary");
  const Program program = Program::capture(with_calls_expanded(result));
  Summary all;
  std::unordered_set<std::uint64_t> counted;
  for (Program::Id id = 0; id < program.size(); ++id) {
    const Node& node = program.node(id);
    if (node.input_count == 0) continue;
    Summary::Row& row =
        all.rows.emplace_back(Summary::Row{.op = std::string(node.op->name),
                                           .name = node.label != nullptr ? node.label->name : "",
                                           .inputs = describe(node.inputs()),
                                           .shape = node.shape,
                                           .arithmetic = cost_of(node, node.inputs()).arithmetic,
                                           .bytes = node.op->view != nullptr ? 0 : node.size * width_of(node.dtype)});
    for (const Node* input : node.inputs()) {
      if (input->identity() != 0 && counted.insert(input->identity()).second) row.parameters += input->size;
    }
    all.parameters += row.parameters;
    all.arithmetic += row.arithmetic;
    all.bytes += row.bytes;
  }
  return all;
}

std::string Summary::text(std::size_t max_rows) const {
  const auto figures = [](std::vector<std::string> cells, const auto& row) {
    cells.push_back(row.parameters == 0 ? "" : std::to_string(row.parameters));
    cells.push_back(row.arithmetic == 0 ? "" : with_prefix(row.arithmetic, "FLOP"));
    cells.push_back(row.bytes == 0 ? "" : with_prefix(static_cast<double>(row.bytes), "B"));
    return cells;
  };
  TextRows table;
  for (const Row& row : rows) {
    table.push_back(figures(
        {shortened(row.op, 40), row.inputs, sentence(shortened(row.name, 40), row.name.empty() ? "" : " ", row.shape)},
        row));
  }
  if (const std::size_t left_out = cut_middle(table, max_rows)) {
    table.insert(table.begin() + static_cast<std::ptrdiff_t>((max_rows + 1) / 2),
                 {sentence("… ", left_out, " ops left out")});
  }
  table.insert(table.begin(), {"op", "inputs", "result", "parameters", "arithmetic", "memory"});
  table.push_back(figures({"total", "", ""}, *this));
  return text_table(table, "lllrrr");
}

std::ostream& operator<<(std::ostream& stream, const Summary& summary) { return stream << summary.text(); }

}  // namespace pullback
