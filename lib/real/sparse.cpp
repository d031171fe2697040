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
      if (lists_.size() < used + 2 * longest) lists_.resize(2 * (used + longest));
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

std::size_t start_of(const SparseMatrix& matrix, std::size_t row) {
  return static_cast<std::size_t>(matrix.row_starts[row]);
}
std::span<const std::int64_t> columns_in(const SparseMatrix& matrix, std::size_t row) {
  return std::span(matrix.column_indices)
      .subspan(start_of(matrix, row), start_of(matrix, row + 1) - start_of(matrix, row));
}

/// Items sorted into numbered groups. `for_each(put)` calls `put(group, item)` for every item.
template <class Item>
class Groups {
 public:
  Groups(std::size_t count, const auto& for_each) : starts_(count + 2) {
    for_each([&](std::size_t group, const Item& /*item*/) { ++starts_[group + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    items_.resize(starts_.back());
    for_each([&](std::size_t group, const Item& item) { items_[starts_[group + 1]++] = item; });
  }

  std::span<const Item> operator[](std::size_t group) const {
    return {items_.data() + starts_[group], items_.data() + starts_[group + 1]};
  }

 private:
  PoolVector<std::size_t> starts_;
  PoolVector<Item> items_;
};

/// A Boost graph of the columns, in which two are neighbours if one of `rows` has both. Its edges are never stored.
class SharedRows {
 public:
  SharedRows(const SparseMatrix& pattern, std::span<const std::size_t> rows)
      : pattern_(pattern), rows_of_(num_vertices(*this), [&](const auto& put) {
          for (const std::size_t row : rows) {
            for (const std::int64_t column : columns_in(pattern, row)) put(static_cast<std::size_t>(column), row);
          }
        }) {}

  using vertex_descriptor = std::size_t;
  using edge_descriptor = void;
  using adjacency_iterator = const std::int64_t*;
  using directed_category = boost::undirected_tag;
  using edge_parallel_category = boost::allow_parallel_edge_tag;
  using vertex_iterator = boost::counting_iterator<std::size_t>;
  struct Traversals : boost::adjacency_graph_tag, boost::vertex_list_graph_tag {};
  using traversal_category = Traversals;

  friend std::size_t num_vertices(const SharedRows& graph) { return static_cast<std::size_t>(graph.pattern_.columns); }
  friend std::pair<vertex_iterator, vertex_iterator> vertices(const SharedRows& graph) {
    return {std::size_t{0}, num_vertices(graph)};
  }
  /// Good until the next call. It lists the column itself too, which has no colour yet when it is asked about.
  friend std::pair<adjacency_iterator, adjacency_iterator> adjacent_vertices(std::size_t column,
                                                                             const SharedRows& graph) {
    PoolVector<std::int64_t>& all = graph.neighbours_;
    all.clear();
    for (const std::size_t row : graph.rows_of_[column]) {
      for (const std::int64_t other : columns_in(graph.pattern_, row)) all.push_back(other);
    }
    return {all.data(), all.data() + all.size()};
  }

 private:
  const SparseMatrix& pattern_;
  Groups<std::size_t> rows_of_;
  mutable PoolVector<std::int64_t> neighbours_;
};

/// A row needs as many colours as it has entries, or one reverse pass of its own. This is the length past which rows
/// should take that.
std::size_t longest_to_colour(const SparseMatrix& pattern) {
  PoolVector<std::size_t> of_length(static_cast<std::size_t>(pattern.columns) + 1);
  auto longer = static_cast<std::size_t>(pattern.rows);
  for (std::size_t row = 0; row < longer; ++row) ++of_length[columns_in(pattern, row).size()];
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
  sweep_all<Way::reverse>(
      edges, rows.size(), [&](std::size_t k, const auto& set) { set(y[rows[k]].place); },
      [&](std::size_t k, const auto& slope_at) {
        std::size_t entry = start_of(matrix, rows[k]);
        for (const std::int64_t column : columns_in(matrix, rows[k]))
          matrix.values[entry++] = slope_at(place_of_input(static_cast<std::size_t>(column)));
      });
}

void fill_by_colours(SparseMatrix& matrix, std::span<const std::size_t> rows, std::span<const Edge> edges,
                     std::span<const Real> y) {
  if (rows.empty()) return;
  PoolVector<std::size_t> colours(static_cast<std::size_t>(matrix.columns));
  const std::size_t count = boost::sequential_vertex_coloring(
      SharedRows(matrix, rows), boost::typed_identity_property_map<std::size_t>(), colours.data());
  matrix.passes += static_cast<std::int64_t>(count);
  const Groups<Place> seeds(count, [&](const auto& put) {
    for (std::size_t j = 0; j < colours.size(); ++j) put(colours[j], place_of_input(j));
  });
  const Groups<std::pair<std::size_t, Place>> entries(count, [&](const auto& put) {
    for (const std::size_t row : rows) {
      std::size_t entry = start_of(matrix, row);
      for (const std::int64_t column : columns_in(matrix, row))
        put(colours[static_cast<std::size_t>(column)], std::pair(entry++, y[row].place));
    }
  });
  sweep_all<Way::forward>(
      edges, count, [&](std::size_t colour, const auto& set) { std::ranges::for_each(seeds[colour], set); },
      [&](std::size_t colour, const auto& slope_at) {
        for (const auto& [entry, output] : entries[colour]) matrix.values[entry] = slope_at(output);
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
  for (std::size_t row = 0; row < y.size(); ++row) {
    if (const std::size_t length = columns_in(matrix, row).size())
      (length <= longest ? short_rows : long_rows).push_back(row);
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
  for (std::int64_t row = 0; row < rows; ++row) {
    std::size_t entry = inner::start_of(*this, static_cast<std::size_t>(row));
    for (const std::int64_t column : inner::columns_in(*this, static_cast<std::size_t>(row)))
      all[row * columns + column] = values[entry++];
  }
  return matrix;
}

}  // namespace pullback::real
