// Matrix products with a weight that many share.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// A matrix that never changes, packed once for all the products that it is the right operand of.
class RepeatedFactor {
 public:
  explicit RepeatedFactor(Tensor b);

  /// matmul(a, b)
  Tensor after(const Tensor& a) const;

 private:
  Tensor b_, packed_;
};

/// Pieces of its gradient, as one product. They must all have one selection.
Tensor sum_of_products(std::span<const Piece> pieces);

Piece transposed_product(Piece piece);

}  // namespace pullback::detail
