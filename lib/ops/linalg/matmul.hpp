// Matrix products with a weight that many share.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// The right operand of `uses` products, with matrices of `rows` rows. It is packed once for them all, and once for
/// their rules.
class RepeatedFactor {
 public:
  RepeatedFactor(Tensor b, std::int64_t rows, std::int64_t uses);

  /// matmul(a, b)
  Tensor after(const Tensor& a) const;

 private:
  Tensor b_, packed_, packed_transposed_;
};

/// Pieces of its gradient, as one product. They must all have one selection.
Tensor sum_of_products(std::span<const Piece> pieces);

Piece transposed_product(Piece piece);

}  // namespace pullback::detail
