// Gradients that hold only some rows of their parameter's.
#include <bit>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"
#include "core/layout.hpp"
#include "ops/placing.hpp"
#include "ops/views.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor rows_placed(const Tensor& values, const Tensor& indices, std::int64_t extent) {
  Shape shape = values.shape();
  shape.set(0, extent);
  return placed(std::array{Piece{Piece::Kind::indices, values, indices}}, shape, false);
}

}  // namespace

Tensor GradientTable::dense(const Entry& entry) {
  return entry.rows.defined() ? rows_placed(entry.gradient, entry.rows, entry.extent) : entry.gradient;
}

GradientTable::Entry GradientTable::sum(const Entry& a, const Entry& b) {
  const bool is_outdated = a.is_outdated || b.is_outdated;
  if (!a.rows.defined() || !b.rows.defined() || a.rows.size() + b.rows.size() > 2 * a.extent)
    return {a.identity, dense(a) + dense(b), is_outdated};
  return {a.identity, concat({a.gradient, b.gradient}, 0), is_outdated, concat({a.rows, b.rows}, 0), a.extent};
}

GradientTable::Entry GradientTable::with_distinct_rows(const Entry& entry) {
  if (!entry.rows.defined() || entry.has_distinct_rows) return entry;
  const Node& rows = value_of(entry.rows, "gradients");
  const RowMajor given(rows);
  const Tensor distinct = uninitialised(rows.shape, i64, "gradients"),
               places = uninitialised(rows.shape, i64, "gradients");
  auto* const found = node_of(distinct).elements<std::int64_t>();
  // A hash table of positions in `found`.
  const int bits = static_cast<int>(std::bit_width(2 * static_cast<std::uint64_t>(rows.size) + 1));
  PoolVector<std::int64_t> table(std::size_t{1} << bits, -1);
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < rows.size; ++i) {
    const std::int64_t index = given.elements<std::int64_t>()[i], row = index < 0 ? index + entry.extent : index;
    std::size_t slot = static_cast<std::uint64_t>(row) * 0x9E3779B97F4A7C15U >> (64 - bits);
    while (table[slot] >= 0 && found[table[slot]] != row) slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) found[table[slot] = count++] = row;
    node_of(places).elements<std::int64_t>()[i] = table[slot];
  }
  Entry merged = entry;
  merged.rows = slice(distinct, 0, 0, count);
  merged.has_distinct_rows = true;
  if (count < rows.size) merged.gradient = rows_placed(entry.gradient, places, count);
  return merged;
}

}  // namespace pullback
