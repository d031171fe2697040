// The pattern of a sparse matrix, and how ops are given it.
//
// An op takes a pattern as three constant tensors of indices, after its two float inputs. So a program holds it as it
// holds any constant, and no tracer or back end needs to know of sparse matrices.
#pragma once

#include <mutex>
#include <pullback/sparse.hpp>

#include "core/op.hpp"
#include "kernels/sparse/sparse_products.hpp"

namespace pullback::detail {

struct PatternInputs {
  // Their places among an op's inputs.
  static constexpr std::size_t starts_input = 2, rows_input = 3, columns_input = 4;

  /// What each rule of such an op reads, besides its float inputs.
  static constexpr Reads reads = reads_third | reads_later;

  static PatternInputs of(const RuleInputs& rule);
  static PatternInputs of(std::span<const Tensor> inputs);

  /// Applies an op to two float tensors and this pattern.
  Tensor apply(const Op& op, const Tensor& first, const Tensor& second, const Attributes& attributes,
               const Shape& shape) const;

  Tensor starts;
  Tensor rows;
  Tensor columns;
};

/// The pattern among an op's inputs, for its kernel.
kernels::CompressedRows compressed_rows(Inputs inputs, std::int64_t column_count);

class SparsePattern {
 public:
  /// The indices must lie within the shape.
  SparsePattern(const Shape& extents, std::span<const std::int64_t> rows, std::span<const std::int64_t> columns);

  /// The stored values, from one value for each of the triplets that it was made from.
  Tensor assembled(const Tensor& triplet_values) const;
  std::int64_t triplet_count() const { return triplet_count_; }
  std::int64_t entry_count() const { return inputs.columns.size(); }

  /// Its triplets are this one's entries.
  const std::shared_ptr<const SparsePattern>& transposed() const;

  /// Makes its cache of factors last as long as it does, or as any graph or program that has its inputs.
  void keep_factors() const;

  Shape shape;
  PatternInputs inputs;
  std::uint64_t serial;
  bool has_users_triplets = false;

 private:
  struct KeptCache;

  std::int64_t triplet_count_;
  Tensor entry_of_triplet_;  // Undefined if the triplets are the entries, in order.
  std::shared_ptr<KeptCache> kept_cache_;
  mutable std::once_flag has_transposed_;
  mutable std::shared_ptr<const SparsePattern> transposed_;
};

/// The library's way into a `SparseTensor`.
struct SparseAccess {
  static SparseTensor make(std::shared_ptr<const SparsePattern> pattern, Tensor values);
  /// Throws if the matrix is undefined, or if a transform has given it values that do not fit.
  static const SparsePattern& pattern(const SparseTensor& a, std::string_view caller);
};

/// "sparse W [3, 4]"
std::string describe(const SparseTensor& a);

/// `sparse_from_triplets`, with errors that name another caller.
SparseTensor from_triplets(const Tensor& rows, const Tensor& columns, const Tensor& values, const Shape& shape,
                           std::string_view caller);

enum class Compressed { rows, columns };

/// `sparse_from_csr`, or the same for compressed columns.
SparseTensor from_compressed(Compressed lines, const Tensor& starts, const Tensor& indices, const Tensor& values,
                             const Shape& shape, std::string_view caller);

}  // namespace pullback::detail
