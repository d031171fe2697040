// A gradient on its way.
#pragma once

#include <memory>
#include <pullback/ops/pointwise.hpp>

#include "core/op.hpp"

namespace pullback::detail {

/// A dense part, and pieces that are put into place only when the whole is read, or once they outweigh it. So a slice
/// costs its own size, and not that of the array that it was cut from.
class Cotangent {
 public:
  bool empty() const { return !dense_.defined() && pieces_ == nullptr; }

  void add(Tensor dense) {
    if (dense_.defined()) dense = dense_ + dense;
    dense_ = std::move(dense);
  }
  /// `whole` is the shape of the array, and `marks` is as for `placed`.
  void add(Piece piece, const Shape& whole, bool marks);

  /// A placeholder if it is empty.
  Tensor& whole() {
    if (pieces_ != nullptr) assemble();
    return dense_;
  }

  /// If it is nothing but some rows, then those as one piece, with a vector of indices. Else the values are a
  /// placeholder.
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
