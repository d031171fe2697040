// Sparse Jacobians: finds the pattern, gives one colour to columns that share no row, and takes a pass for each colour.
#include <boost/graph/sequential_vertex_coloring.hpp>
#include <boost/iterator/counting_iterator.hpp>
#include <numeric>

#include "core/node.hpp"
#include "real/sweeps.hpp"

namespace pullback::real {
namespace inner {
namespace {

using detail::PoolVector;

/// The inputs that each value depends on. Only short lists are kept, or a running sum would take quadratic memory.
class Dependence {
 public:
  Dependence(std::span<const Edge> edges, std::size_t inputs) : edges_(edges), values_(tape.places), lists_(inputs) {
    std::iota(lists_.begin(), lists_.end(), 0U);
    for (std::size_t j = 0; j < inputs; ++j) values_[place_of_input(j)] = {j, 1};
    std::size_t used = inputs;
    for (std::size_t e = 0; e < edges.size();) {
      const std::size_t first_edge = e, start = used;
      const Place result = edges[e].result;
      if (lists_.size() < used + std::size_t{2} * longest) lists_.resize(2 * (used + longest));
      Value sum = values_[edges[e].operand];
      for (++e; e < edges.size() && edges[e].result == result; ++e) sum = joined(sum, values_[edges[e].operand], start);
      if (sum.count <= longest && sum.first == start) used += sum.count;
      values_[result] = sum.count <= longest ? sum : Value{first_edge, longest + 1};
    }
  }

  /// Appends those of one value, in order.
  void append(Place place, std::vector<std::int64_t>& columns) {
    const std::ptrdiff_t start = std::ssize(columns);
    if (values_[place].count <= longest) return append_list(values_[place], columns);
    ++search_;
    for (PoolVector<Place> waiting{place}; !waiting.empty();) {
      const Place next = waiting.back();
      waiting.pop_back();
      Value& value = values_[next];
      if (std::exchange(value.seen_by, search_) == search_) continue;
      if (value.count <= longest) append_list(value, columns);
      for (std::size_t e = value.first; value.count > longest && e < edges_.size() && edges_[e].result == next; ++e)
        waiting.push_back(edges_[e].operand);
    }
    std::sort(columns.begin() + start, columns.end());
    columns.erase(std::unique(columns.begin() + start, columns.end()), columns.end());
  }

 private:
  static constexpr std::uint32_t longest = 32;

  struct Value {
    std::size_t first = 0;  ///< In `lists_`. If there are too many to list, its first edge.
    std::uint32_t count = 0, seen_by = 0;
  };

  std::span<const std::uint32_t> list_of(const Value& value) const {
    return {lists_.data() + value.first, value.count};
  }
  void append_list(const Value& value, std::vector<std::int64_t>& columns) const {
    for (const std::uint32_t column : list_of(value)) columns.push_back(column);
  }

  /// A union that is neither of the two is written at `room`.
  Value joined(const Value& a, const Value& b, std::size_t room) {
    if (a.count > longest || b.count == 0 || (a.first == b.first && a.count == b.count)) return a;
    if (b.count > longest) return b;
    std::array<std::uint32_t, std::size_t{2} * longest> both;
    const auto count =
        static_cast<std::uint32_t>(std::ranges::set_union(list_of(a), list_of(b), both.data()).out - both.data());
    if (count == a.count || count == b.count) return count == a.count ? a : b;
    std::copy_n(both.begin(), count, &lists_[room]);
    return {room, count};
  }

  std::span<const Edge> edges_;
  PoolVector<Value> values_;
  PoolVector<std::uint32_t> lists_;
  std::uint32_t search_ = 0;
};

std::size_t length_of(const SparseMatrix& matrix, std::size_t row) {
  return static_cast<std::size_t>(matrix.row_starts[row + 1] - matrix.row_starts[row]);
}

/// Calls `visit(column, entry)`.
void for_each_entry(const SparseMatrix& matrix, std::size_t row, const auto& visit) {
  const auto first = static_cast<std::size_t>(matrix.row_starts[row]), end = first + length_of(matrix, row);
  for (std::size_t entry = first; entry < end; ++entry)
    visit(static_cast<std::size_t>(matrix.column_indices[entry]), entry);
}

/// A Boost graph of the columns, in which two are neighbours if one of `rows` has both. Its edges are never stored.
class SharedRows {
 public:
  SharedRows(const SparseMatrix& pattern, std::span<const std::size_t> rows)
      : pattern_(pattern), starts_(num_vertices(*this) + 2), rows_(pattern.column_indices.size()) {
    for (const std::size_t row : rows)
      for_each_entry(pattern, row, [&](std::size_t j, std::size_t /*entry*/) { ++starts_[j + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const std::size_t row : rows)
      for_each_entry(pattern, row, [&](std::size_t j, std::size_t /*entry*/) { rows_[starts_[j + 1]++] = row; });
  }

  using vertex_descriptor = std::size_t;
  using edge_descriptor = void;
  using adjacency_iterator = const std::size_t*;
  using directed_category = boost::undirected_tag;
  using edge_parallel_category = boost::allow_parallel_edge_tag;
  using vertex_iterator = boost::counting_iterator<std::size_t>;
  struct Traversals : boost::adjacency_graph_tag, boost::vertex_list_graph_tag {};
  using traversal_category = Traversals;

  friend std::size_t num_vertices(const SharedRows& graph) { return static_cast<std::size_t>(graph.pattern_.columns); }
  friend std::pair<vertex_iterator, vertex_iterator> vertices(const SharedRows& graph) {
    return {std::size_t{0}, num_vertices(graph)};
  }
  /// Good until the next call.
  friend std::pair<adjacency_iterator, adjacency_iterator> adjacent_vertices(std::size_t column,
                                                                             const SharedRows& graph) {
    PoolVector<std::size_t>& all = graph.neighbours_;
    std::size_t count = 0;
    for (std::size_t k = graph.starts_[column]; k < graph.starts_[column + 1]; ++k) {
      const std::size_t row = graph.rows_[k], needed = count + length_of(graph.pattern_, row);
      if (all.size() < needed) all.resize(2 * needed);
      // Columns are coloured in order, so the later ones have no colour yet.
      for_each_entry(graph.pattern_, row, [&](std::size_t other, std::size_t /*entry*/) {
        all[count] = other, count += other < column ? 1 : 0;
      });
    }
    return {all.data(), all.data() + count};
  }

 private:
  const SparseMatrix& pattern_;
  PoolVector<std::size_t> starts_, rows_;  // The pattern by columns.
  mutable PoolVector<std::size_t> neighbours_;
};

/// A row needs as many colours as it has entries, or one reverse pass of its own. This is the length past which rows
/// should take that.
std::size_t longest_to_colour(const SparseMatrix& pattern) {
  PoolVector<std::size_t> of_length(static_cast<std::size_t>(pattern.columns) + 1);
  auto longer = static_cast<std::size_t>(pattern.rows);
  for (std::size_t row = 0; row < longer; ++row) ++of_length[length_of(pattern, row)];
  std::pair best{SIZE_MAX, SIZE_MAX};
  for (std::size_t length = 0; length < of_length.size() && length < best.first; ++length) {
    longer -= of_length[length];
    best = std::min(best, {length + longer, length});
  }
  return best.second;
}

void fill_by_rows(SparseMatrix& matrix, std::span<const std::size_t> rows, std::span<const Edge> edges,
                  std::span<const Real> y) {
  if (rows.empty()) return;
  matrix.passes += std::ssize(rows);
  const auto seed = [&](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t k = first; k < end; ++k) set(k, y[rows[k]].place);
  };
  sweep_all<Way::reverse>(edges, rows.size(), seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (std::size_t k = first; k < end; ++k)
      for_each_entry(matrix, rows[k],
                     [&](std::size_t j, std::size_t entry) { matrix.values[entry] = slope_at(k, place_of_input(j)); });
  });
}

void fill_by_colours(SparseMatrix& matrix, std::span<const std::size_t> rows, std::span<const Edge> edges,
                     std::span<const Real> y) {
  if (rows.empty()) return;
  PoolVector<std::size_t> colours(static_cast<std::size_t>(matrix.columns));
  const std::size_t count = boost::sequential_vertex_coloring(
      SharedRows(matrix, rows), boost::typed_identity_property_map<std::size_t>(), colours.data());
  matrix.passes += static_cast<std::int64_t>(count);
  const auto seed = [&](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t j = 0; j < colours.size(); ++j) {
      if (colours[j] >= first && colours[j] < end) set(colours[j], place_of_input(j));
    }
  };
  sweep_all<Way::forward>(edges, count, seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (const std::size_t row : rows) {
      for_each_entry(matrix, row, [&](std::size_t j, std::size_t entry) {
        if (colours[j] >= first && colours[j] < end) matrix.values[entry] = slope_at(colours[j], y[row].place);
      });
    }
  });
}

}  // namespace

SparseMatrix Recording::sparse_jacobian(std::span<const Real> y) const {
  const std::span<const Edge> edges = edges_to(y);
  SparseMatrix matrix{std::ssize(y), std::ssize(inputs_), {0}, {}, {}};
  matrix.row_starts.reserve(y.size() + 1);
  matrix.column_indices.reserve(4 * y.size());
  for (Dependence dependence(edges, inputs_.size()); const Real& output : y) {
    dependence.append(output.place, matrix.column_indices);
    matrix.row_starts.push_back(std::ssize(matrix.column_indices));
  }
  matrix.values.resize(matrix.column_indices.size());
  const std::size_t longest = longest_to_colour(matrix);
  PoolVector<std::size_t> short_rows, long_rows;
  short_rows.reserve(y.size());
  for (std::size_t row = 0; row < y.size(); ++row) {
    if (const std::size_t length = length_of(matrix, row)) (length <= longest ? short_rows : long_rows).push_back(row);
  }
  fill_by_colours(matrix, short_rows, edges, y);
  fill_by_rows(matrix, long_rows, edges, y);
  return matrix;
}

}  // namespace inner

Tensor SparseMatrix::dense() const {
  Tensor matrix = detail::uninitialised({rows, columns}, f64, "dense");
  auto* const all = detail::node_of(matrix).elements<double>();
  std::fill_n(all, rows * columns, 0);
  for (std::size_t row = 0; row + 1 < row_starts.size(); ++row) {
    double* const line = all + static_cast<std::int64_t>(row) * columns;
    inner::for_each_entry(*this, row, [&](std::size_t j, std::size_t entry) { line[j] = values[entry]; });
  }
  return matrix;
}

}  // namespace pullback::real
