// Gradients that hold only some rows of their parameter's.
#include <bit>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"
#include "core/layout.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor rows_placed(const Tensor& values, const Tensor& indices, std::int64_t extent) {
  Shape shape = values.shape();
  shape.set(0, extent);
  return placed(std::array{Piece{PieceKind::indices, values, indices}}, shape, false);
}

/// Calls `visit(i, row, first)` for each index: the row that it stands for, and the first index that does too.
template <class Visit>
void for_each_row_listed(const Node& rows, std::int64_t extent, Visit visit) {
  const RowMajor given(rows);
  const auto row_at = [&](std::int64_t i) {
    const std::int64_t index = given.elements<std::int64_t>()[i];
    return index < 0 ? index + extent : index;
  };
  // A hash table of positions.
  const int bits = static_cast<int>(std::bit_width(2 * static_cast<std::uint64_t>(rows.size) + 1));
  PoolVector<std::int64_t> table(std::size_t{1} << bits, -1);
  for (std::int64_t i = 0; i < rows.size; ++i) {
    const std::int64_t row = row_at(i);
    std::size_t slot = static_cast<std::uint64_t>(row) * 0x9E3779B97F4A7C15U >> (64 - bits);
    while (table[slot] >= 0 && row_at(table[slot]) != row) slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) table[slot] = i;
    visit(i, row, table[slot]);
  }
}

constexpr Op first_places_op{
    .name = "first_places",
    .kernel =
        [](const Node& result, Inputs inputs) {
          for_each_row_listed(*inputs[0], result.attributes.as<std::int64_t>(),
                              [&](std::int64_t i, std::int64_t /*row*/, std::int64_t first) {
                                result.elements<std::int64_t>()[i] = first;
                              });
        },
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const auto extent = op.node.attributes.as<std::int64_t>();
                        const hlo::Value rows = hlo::from_start(op.x[0], extent);
                        const hlo::Value unseen = hlo::broadcast(hlo::most_of(rows), {extent});
                        const hlo::Value firsts =
                            hlo::scatter("minimum", unseen, rows, hlo::iota(op.function(), op.type(), 0), 0);
                        return hlo::take(firsts, rows, 0);
                      }},
};

}  // namespace

Tensor GradientTable::with_repeats_merged(const Entry& entry) {
  if (!entry.rows.defined()) return entry.gradient;
  const Tensor places = run(use<first_places_op>(), std::array{&node_of(entry.rows)}, Attributes::of(entry.extent));
  return rows_placed(entry.gradient, places, places.size());
}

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
  const Tensor distinct = uninitialised(rows.shape, i64, "gradients");
  const Tensor places = uninitialised(rows.shape, i64, "gradients");
  auto* const found = node_of(distinct).elements<std::int64_t>();
  auto* const place = node_of(places).elements<std::int64_t>();
  std::int64_t count = 0;
  for_each_row_listed(rows, entry.extent, [&](std::int64_t i, std::int64_t row, std::int64_t first) {
    if (first == i) found[count] = row;
    place[i] = first == i ? count++ : place[first];
  });
  Entry merged = entry;
  merged.rows = slice(distinct, 0, 0, count);
  merged.has_distinct_rows = true;
  if (count < rows.size) merged.gradient = rows_placed(entry.gradient, places, count);
  return merged;
}

}  // namespace pullback
