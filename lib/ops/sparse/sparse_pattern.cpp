#include "ops/sparse/sparse_pattern.hpp"

#include <numeric>
#include <pullback/ops/shapes.hpp>

#include "kernels/sparse/factor_cache.hpp"
#include "ops/support/promotion.hpp"

namespace pullback::detail {
namespace {

Tensor index_vector(std::span<const std::int64_t> indices) {
  Tensor vector = uninitialised({std::ssize(indices)}, i64, "sparse");
  std::ranges::copy(indices, node_of(vector).elements<std::int64_t>());
  return vector;
}

std::span<const std::int64_t> indices_in(const Tensor& vector) {
  return {node_of(vector).elements<std::int64_t>(), static_cast<std::size_t>(vector.size())};
}

/// Where each row starts, once entries with these rows are sorted.
std::vector<std::int64_t> starts_of_rows(std::span<const std::int64_t> rows, std::int64_t row_count) {
  std::vector<std::int64_t> starts(static_cast<std::size_t>(row_count) + 1);
  for (const std::int64_t row : rows) ++starts[static_cast<std::size_t>(row) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

/// The numbers of the triplets, by row and then by column.
std::vector<std::size_t> sorted_triplets(std::span<const std::int64_t> rows, std::span<const std::int64_t> columns,
                                         std::int64_t row_count) {
  std::vector<std::int64_t> ends = starts_of_rows(rows, row_count);
  std::vector<std::size_t> order(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    order[static_cast<std::size_t>(ends[static_cast<std::size_t>(rows[i])]++)] = i;
  const auto comes_first = [&](std::size_t a, std::size_t b) { return columns[a] < columns[b]; };
  std::int64_t begin = 0;
  for (const std::int64_t end : ends) {
    std::sort(order.begin() + begin, order.begin() + end, comes_first);
    begin = end;
  }
  return order;
}

std::uint64_t next_pattern_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

}  // namespace

PatternInputs PatternInputs::of(const RuleInputs& rule) {
  return {rule.any_input(starts_input), rule.any_input(rows_input), rule.any_input(columns_input)};
}

PatternInputs PatternInputs::of(std::span<const Tensor> inputs) {
  return {inputs[starts_input], inputs[rows_input], inputs[columns_input]};
}

Tensor PatternInputs::apply(const Op& op, const Tensor& first, const Tensor& second, const Attributes& attributes,
                            const Shape& shape) const {
  const Promotion dtype = common_dtype(std::array{first, second}, Domain::floats, op.name);
  const std::array floats{convert(first, dtype), convert(second, dtype)};
  const std::array nodes{&node_of(floats[0]), &node_of(floats[1]), &node_of(starts), &node_of(rows), &node_of(columns)};
  return run(op, nodes, attributes, &shape);
}

kernels::CompressedRows compressed_rows(Inputs inputs, std::int64_t column_count) {
  const Node& starts = *inputs[PatternInputs::starts_input];
  return {.row_count = starts.size - 1,
          .column_count = column_count,
          .starts = starts.elements<std::int64_t>(),
          .columns = inputs[PatternInputs::columns_input]->elements<std::int64_t>()};
}

struct SparsePattern::KeptCache {
  std::once_flag is_found;
  std::shared_ptr<kernels::FactorCache> cache;
};

SparsePattern::SparsePattern(const Shape& extents, std::span<const std::int64_t> rows,
                             std::span<const std::int64_t> columns)
    : shape(extents),
      serial(next_pattern_serial()),
      triplet_count_(std::ssize(rows)),
      kept_cache_(std::make_shared<KeptCache>()) {
  std::vector<std::int64_t> entry_rows;
  std::vector<std::int64_t> entry_columns;
  std::vector<std::int64_t> entry_of_triplet(rows.size());
  bool is_in_order = true;
  for (const std::size_t i : sorted_triplets(rows, columns, shape[0])) {
    const bool is_duplicate = !entry_rows.empty() && entry_rows.back() == rows[i] && entry_columns.back() == columns[i];
    if (!is_duplicate) {
      entry_rows.push_back(rows[i]);
      entry_columns.push_back(columns[i]);
    }
    entry_of_triplet[i] = std::ssize(entry_rows) - 1;
    is_in_order = is_in_order && entry_rows.size() == i + 1;
  }
  inputs = {index_vector(starts_of_rows(entry_rows, shape[0])), index_vector(entry_rows), index_vector(entry_columns)};
  if (!is_in_order) entry_of_triplet_ = index_vector(entry_of_triplet);
  hold_definition(node_of(inputs.starts), kept_cache_);
}

Tensor SparsePattern::assembled(const Tensor& triplet_values) const {
  Tensor values = promote(triplet_values, Domain::floats, "sparse");
  if (!entry_of_triplet_.defined()) return values;
  return index_add(constant_like(values, {entry_count()}, 0), 0, entry_of_triplet_, values);
}

const std::shared_ptr<const SparsePattern>& SparsePattern::transposed() const {
  std::call_once(has_transposed_, [&] {
    transposed_ = std::make_shared<const SparsePattern>(Shape{shape[1], shape[0]}, indices_in(inputs.columns),
                                                        indices_in(inputs.rows));
  });
  return transposed_;
}

void SparsePattern::keep_factors() const {
  std::call_once(kept_cache_->is_found, [&] {
    kept_cache_->cache = kernels::FactorCache::of(
        {shape[0], shape[1], indices_in(inputs.starts).data(), indices_in(inputs.columns).data()});
  });
}

}  // namespace pullback::detail
