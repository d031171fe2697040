// Sparse Jacobians: finds the pattern, gives one colour to columns that share no row, and takes a pass for each colour.
#include <boost/graph/sequential_vertex_coloring.hpp>
#include <boost/iterator/counting_iterator.hpp>
#include <numeric>

#include "real/pattern.hpp"
#include "real/sweeps.hpp"

namespace pullback::real::inner {
namespace {

using detail::PoolVector;

/// A Boost graph of the columns, in which two are neighbours if one of `rows` has both. Its edges are never stored.
/// A column that is common has none, since it gets a colour of its own.
class SharedRows {
 public:
  SharedRows(const SparseMatrix& pattern, std::span<const std::size_t> rows)
      : pattern_(pattern),
        row_count_(rows.size()),
        starts_(num_vertices(*this) + 2),
        rows_(pattern.column_indices.size()) {
    for (const std::size_t row : rows)
      for_each_entry(pattern, row, [&](std::size_t j, std::size_t /*entry*/) { ++starts_[j + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const std::size_t row : rows)
      for_each_entry(pattern, row, [&](std::size_t j, std::size_t /*entry*/) { rows_[starts_[j + 1]++] = row; });
  }

  std::size_t rows_with(std::size_t column) const { return starts_[column + 1] - starts_[column]; }

  /// Any two columns that are in most rows share one, so each needs another colour. To list their neighbours would
  /// read most of the matrix again for each.
  bool is_common(std::size_t column) const {
    constexpr std::size_t few_rows = 64;
    return rows_with(column) > std::max(few_rows, row_count_ / 2);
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
    if (graph.is_common(column)) return {};
    std::size_t count = 0;
    for (std::size_t k = graph.starts_[column]; k < graph.starts_[column + 1]; ++k) {
      const std::size_t row = graph.rows_[k], needed = count + length_of(graph.pattern_, row);
      if (all.size() < needed) all.resize(2 * needed);
      // Columns are coloured in order, so the later ones have no colour yet.
      for_each_entry(graph.pattern_, row, [&](std::size_t other, std::size_t /*entry*/) {
        all[count] = other;
        count += other < column && !graph.is_common(other) ? 1 : 0;
      });
    }
    return {all.data(), all.data() + count};
  }

 private:
  const SparseMatrix& pattern_;
  std::size_t row_count_;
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

/// Gives the columns colours such that none of `rows` has one twice, and returns how many there are.
std::size_t colour_columns(const SparseMatrix& pattern, std::span<const std::size_t> rows,
                           std::span<std::size_t> colours) {
  const SharedRows graph(pattern, rows);
  boost::sequential_vertex_coloring(graph, boost::typed_identity_property_map<std::size_t>(), colours.data());
  std::size_t count = 0;
  for (std::size_t j = 0; j < colours.size(); ++j) {
    if (graph.rows_with(j) > 0 && !graph.is_common(j)) count = std::max(count, colours[j] + 1);
  }
  for (std::size_t j = 0; j < colours.size(); ++j) {
    if (graph.is_common(j)) colours[j] = count++;
  }
  return count;
}

void fill_by_colours(SparseMatrix& matrix, std::span<const std::size_t> rows, std::span<const Edge> edges,
                     std::span<const Real> y) {
  if (rows.empty()) return;
  PoolVector<std::size_t> colours(static_cast<std::size_t>(matrix.columns));
  const std::size_t count = colour_columns(matrix, rows, colours);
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
  PoolVector<Place> outputs(y.size());
  std::ranges::transform(y, outputs.begin(), &Real::place);
  SparseMatrix matrix = find_pattern(edges, tape.places, inputs_.size(), outputs);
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

}  // namespace pullback::real::inner
