#include "autodiff/cotangent.hpp"

#include <algorithm>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "ops/placing.hpp"
#include "ops/views.hpp"

namespace pullback::detail {

void Cotangent::add(Piece piece, const Shape& whole, bool marks) {
  // A piece weighs its elements and a little for its nodes. A few may always wait.
  constexpr std::int64_t overhead = 16;
  if (pieces_ != nullptr && pieces_->weight > 2 * checked_size(whole, "backward") + 8 * overhead) assemble();
  if (pieces_ == nullptr) pieces_ = std::make_unique<Pieces>(Pieces{whole, marks});
  pieces_->weight += node_of(piece.values).size + overhead;
  pieces_->list.push_back(std::move(piece));
}

void Cotangent::assemble() {
  const std::unique_ptr<Pieces> pieces = std::move(pieces_);
  // One op takes those that are like the first.
  for (PoolVector<Piece> left = std::move(pieces->list); !left.empty();) {
    const std::pair kind(left[0].axis, left[0].step);
    PoolVector<Piece> alike, others;
    for (Piece& piece : left) (std::pair(piece.axis, piece.step) == kind ? alike : others).push_back(std::move(piece));
    add(placed(alike, pieces->shape, pieces->marks));
    left = std::move(others);
  }
}

Piece Cotangent::joined_rows() const {
  const bool is_small = 4 * pieces_->weight < checked_size(pieces_->shape, "backward");
  const auto fits = [&](const Piece& piece) {
    return piece.axis == 0 && (is_small || piece.step == Piece::by_indices) && !is_symbolic(node_of(piece.values)) &&
           !is_symbolic(node_of(piece.place));
  };
  if (!std::ranges::all_of(pieces_->list, fits)) return {};
  const auto flattened = [&](const Piece& piece) -> Piece {
    if (piece.step != Piece::by_indices) {
      const std::int64_t begin = *node_of(piece.place).elements<std::int64_t>();
      return {piece.values, arange(begin, begin + piece.values.shape()[0] * piece.step, piece.step)};
    }
    Shape shape = pieces_->shape;
    shape.set(0, piece.place.size());
    return {reshaped(piece.values, shape), reshaped(piece.place, {shape[0]})};
  };
  if (pieces_->list.size() == 1) return flattened(pieces_->list[0]);
  std::vector<Tensor> values, indices;
  for (const Piece& piece : pieces_->list) {
    Piece flat = flattened(piece);
    values.push_back(std::move(flat.values));
    indices.push_back(std::move(flat.place));
  }
  return {concat(values, 0), concat(indices, 0)};
}

}  // namespace pullback::detail
