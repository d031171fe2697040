// A pass over the edges lists the inputs that each value depends on. Only short lists are kept, or a running sum would
// take quadratic memory, and an output with no list is searched back to values that have one. But many outputs may
// search through the same long calculation. So once the searches have cost as much as a pass with lists of twice the
// length, that pass is made.
#include "real/pattern.hpp"

#include <numeric>

#include "real/sweeps.hpp"

namespace pullback::real::inner {
namespace {

using detail::PoolVector;

/// The inputs that each value depends on.
class Dependence {
 public:
  Dependence(std::span<const Edge> edges, std::size_t places, std::size_t inputs)
      : edges_(edges), inputs_(inputs), values_(places) {
    make_lists(0);
  }

  /// Appends those of one value, in order.
  void append(Place place, std::vector<std::int64_t>& columns) {
    constexpr std::size_t merges_per_search_step = 8;  // A merge reads memory in order.
    if (!values_[place].is_listed() && search_steps_ * merges_per_search_step > longest_ * edges_.size()) {
      longest_ *= 2;
      search_steps_ = 0;
      make_lists(columns.size());
    }
    if (values_[place].is_listed()) {
      append_list(values_[place], columns);
    } else {
      search(place, columns);
    }
  }

 private:
  static constexpr std::uint32_t unlisted = UINT32_MAX;
  static constexpr std::size_t first_longest = 32;

  struct Value {
    bool is_listed() const { return count != unlisted; }

    std::size_t first = 0;  ///< In `lists_`. If it is not listed, its first edge.
    std::uint32_t count = 0, seen_by = 0;
  };

  /// The lists take memory in line with the edges, and with the `entries` that have been found.
  void make_lists(std::size_t entries) {
    const std::size_t capacity = inputs_ + first_longest * edges_.size() + entries;
    lists_.resize(std::max(lists_.size(), inputs_));
    merged_.resize(2 * longest_);
    std::iota(lists_.data(), lists_.data() + inputs_, 0U);
    for (std::size_t j = 0; j < inputs_; ++j) values_[place_of_input(j)] = {j, 1};
    std::size_t used = inputs_;
    for (std::size_t e = 0; e < edges_.size();) {
      const std::size_t first_edge = e;
      const Place result = edges_[e].result;
      if (lists_.size() < used + longest_) lists_.resize(2 * (used + longest_));
      Value sum = values_[edges_[e].operand];
      for (++e; e < edges_.size() && edges_[e].result == result; ++e)
        sum = joined(sum, values_[edges_[e].operand], used);
      const bool is_new = sum.is_listed() && sum.first == used;
      if (!sum.is_listed() || (is_new && used + sum.count > capacity)) {
        values_[result] = {first_edge, unlisted};
        continue;
      }
      values_[result] = sum;
      if (is_new) used += sum.count;
    }
  }

  /// A union that is neither of the two is written at `end_of_lists`.
  Value joined(const Value& a, const Value& b, std::size_t end_of_lists) {
    if (!a.is_listed() || b.count == 0) return a;
    if (!b.is_listed() || (a.first == b.first && a.count == b.count)) return b;
    const std::uint32_t* const end = std::ranges::set_union(list_of(a), list_of(b), merged_.data()).out;
    const auto count = static_cast<std::uint32_t>(end - merged_.data());
    if (count == a.count) return a;
    if (count == b.count) return b;
    if (count > longest_) return {0, unlisted};
    std::copy_n(merged_.data(), count, &lists_[end_of_lists]);
    return {end_of_lists, count};
  }

  void search(Place place, std::vector<std::int64_t>& columns) {
    const std::ptrdiff_t start = std::ssize(columns);
    ++search_;
    for (PoolVector<Place> waiting{place}; !waiting.empty(); ++search_steps_) {
      const Place next = waiting.back();
      waiting.pop_back();
      Value& value = values_[next];
      if (std::exchange(value.seen_by, search_) == search_) continue;
      if (value.is_listed()) {
        append_list(value, columns);
        continue;
      }
      for (std::size_t e = value.first; e < edges_.size() && edges_[e].result == next; ++e)
        waiting.push_back(edges_[e].operand);
    }
    search_steps_ += columns.size() - static_cast<std::size_t>(start);
    std::sort(columns.begin() + start, columns.end());
    columns.erase(std::unique(columns.begin() + start, columns.end()), columns.end());
  }

  std::span<const std::uint32_t> list_of(const Value& value) const {
    return {lists_.data() + value.first, value.count};
  }
  void append_list(const Value& value, std::vector<std::int64_t>& columns) const {
    for (const std::uint32_t column : list_of(value)) columns.push_back(column);
  }

  std::span<const Edge> edges_;
  std::size_t inputs_;
  PoolVector<Value> values_;
  PoolVector<std::uint32_t> lists_, merged_;
  std::size_t longest_ = first_longest;
  std::size_t search_steps_ = 0;  // Since the lists were made.
  std::uint32_t search_ = 0;
};

}  // namespace

SparseMatrix find_pattern(std::span<const Edge> edges, std::size_t places, std::size_t inputs,
                          std::span<const Place> outputs) {
  SparseMatrix matrix{std::ssize(outputs), static_cast<std::int64_t>(inputs), {0}, {}, {}};
  matrix.row_starts.reserve(outputs.size() + 1);
  matrix.column_indices.reserve(4 * outputs.size());
  Dependence dependence(edges, places, inputs);
  for (const Place output : outputs) {
    dependence.append(output, matrix.column_indices);
    matrix.row_starts.push_back(std::ssize(matrix.column_indices));
  }
  matrix.values.resize(matrix.column_indices.size());
  return matrix;
}

SparseMatrix with_entries_of(const SparseMatrix& matrix, const SparseMatrix& other) {
  const auto columns_in = [](const SparseMatrix& from, std::size_t row) {
    return std::span(from.column_indices.data() + from.row_starts[row],
                     from.column_indices.data() + from.row_starts[row + 1]);
  };
  SparseMatrix both{matrix.rows, matrix.columns, {0}, {}, {}, matrix.passes};
  std::size_t entry = 0;
  for (std::size_t row = 0; row + 1 < matrix.row_starts.size(); ++row) {
    std::ranges::set_union(columns_in(matrix, row), columns_in(other, row), std::back_inserter(both.column_indices));
    both.row_starts.push_back(std::ssize(both.column_indices));
    const auto end = static_cast<std::size_t>(matrix.row_starts[row + 1]);
    for (const std::int64_t column : columns_in(both, row)) {
      const bool is_own = entry < end && matrix.column_indices[entry] == column;
      both.values.push_back(is_own ? matrix.values[entry++] : 0);
    }
  }
  return both;
}

}  // namespace pullback::real::inner
