// A gradient on its way.
#pragma once

#include <memory>

#include "core/op.hpp"
#include "pullback/ops/pointwise.hpp"

namespace pullback::detail {

/// A dense part, and pieces that are put into place only when the whole is read, or once they outweigh it. So a slice
/// costs its own size, and not that of the array that it was cut from, and the steps of a loop that share a weight give
/// its gradient in one product.
class Cotangent {
 public:
  bool empty() const { return !dense_.defined() && pieces_ == nullptr; }
  bool has_pieces() const { return pieces_ != nullptr; }

  void add(Tensor dense) {
    if (dense_.defined()) dense = dense_ + dense;
    dense_ = std::move(dense);
  }
  /// `whole` is the shape of the array, and `marks` is as for `placed`.
  void add(Piece piece, const Shape& whole, bool marks);

  /// Undefined if it is empty.
  Tensor& whole() {
    if (pieces_ != nullptr) assemble();
    return dense_;
  }
  /// Removes the pieces that are chosen, and returns them.
  PoolVector<Piece> take_if(bool (*is_chosen)(const Piece&));
  /// For the node of an op with several results: the gradient of each.
  PoolVector<Tensor> take_results(const Node& node);
  /// Adds the transposes of its products to another, and forgets them.
  void pass_products_transposed(Cotangent& to, const Shape& whole);

  /// If it is nothing but some rows, then those as one piece, with a vector of indices. Else the values are
  /// undefined.
  Piece rows() const { return pieces_ == nullptr || dense_.defined() ? Piece{} : joined_rows(); }

 private:
  struct Pieces {
    static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
    static void operator delete(void* block) { pool_free(block, sizeof(Pieces)); }

    Shape shape;
    bool marks;
    PoolVector<Piece> list{};
    std::int64_t weight = 0;
  };

  void assemble();
  Piece joined_rows() const;

  Tensor dense_;
  std::unique_ptr<Pieces> pieces_;
};

}  // namespace pullback::detail
