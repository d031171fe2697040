#include "autodiff/cotangent.hpp"

#include <algorithm>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "ops/linalg/matmul.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {
namespace {

template <PieceKind kind>
bool is_of_kind(const Piece& piece) {
  return piece.kind == kind;
}

}  // namespace

void Cotangent::add(Piece piece, const Shape& whole, bool marks) {
  // A piece weighs its elements and a little for its nodes. A few may always wait, and products until they are deep
  // enough to run at full speed. A small weight's are joined sooner, while they are in the first caches.
  constexpr std::int64_t overhead = 16;
  const bool is_product = piece.kind == PieceKind::product;
  const std::int64_t deep_enough = is_product && whole[0] * whole[1] <= 4096 ? 96 : 256;
  const std::int64_t allowance = is_product ? deep_enough * (whole[0] + whole[1]) : 8 * overhead;
  if (pieces_ != nullptr && piece.kind != PieceKind::result &&
      pieces_->weight > 2 * checked_size(whole, "backward") + allowance)
    assemble();
  if (pieces_ == nullptr) pieces_ = std::make_unique<Pieces>(Pieces{whole, marks});
  pieces_->marks |= marks;
  pieces_->weight += node_of(piece.values).size + (is_product ? node_of(piece.place).size : 0) + overhead;
  pieces_->list.push_back(std::move(piece));
}

void Cotangent::assemble() {
  const std::unique_ptr<Pieces> pieces = std::move(pieces_);
  // One op takes those that are like the first.
  for (PoolVector<Piece> left = std::move(pieces->list); !left.empty();) {
    const auto sort_of = [](const Piece& piece) {
      return std::tuple(piece.kind, piece.axis, piece.step, piece.selection);
    };
    const auto sort = sort_of(left[0]);
    PoolVector<Piece> alike, others;
    for (Piece& piece : left) (sort_of(piece) == sort ? alike : others).push_back(std::move(piece));
    if (alike[0].kind == PieceKind::product) {
      add(sum_of_products(alike));
    } else {
      dense_ = placed(alike, pieces->shape, pieces->marks, dense_);
    }
    left = std::move(others);
  }
}

PoolVector<Piece> Cotangent::take_if(bool (*is_chosen)(const Piece&)) {
  PoolVector<Piece> taken;
  if (pieces_ == nullptr) return taken;
  auto kept = pieces_->list.begin();
  for (Piece& piece : pieces_->list) {
    if (is_chosen(piece)) {
      taken.push_back(std::move(piece));
    } else {
      std::swap(*kept++, piece);
    }
  }
  pieces_->list.erase(kept, pieces_->list.end());
  if (pieces_->list.empty()) pieces_.reset();
  return taken;
}

PoolVector<Tensor> Cotangent::take_results(const Node& node) {
  PoolVector<Tensor> results(result_types(node, node.inputs()).size());
  for (const Piece& piece : take_if(is_of_kind<PieceKind::result>)) {
    Tensor& result = results[piece.result];
    result = result.defined() ? result + piece.values : piece.values;
  }
  return results;
}

void Cotangent::pass_products_transposed(Cotangent& to, const Shape& whole) {
  for (Piece& piece : take_if(is_of_kind<PieceKind::product>))
    to.add(transposed_product(std::move(piece)), whole, false);
}

Piece Cotangent::joined_rows() const {
  const bool is_small = 4 * pieces_->weight < checked_size(pieces_->shape, "backward");
  const auto fits = [&](const Piece& piece) {
    return piece.axis == 0 && (piece.kind == PieceKind::indices || (is_small && piece.kind == PieceKind::slice)) &&
           !(is_watched() && (is_symbolic(node_of(piece.values)) || is_symbolic(node_of(piece.place))));
  };
  if (!std::ranges::all_of(pieces_->list, fits)) return {};
  const auto flattened = [&](const Piece& piece) -> Piece {
    if (piece.kind == PieceKind::slice) {
      const std::int64_t begin = *node_of(piece.place).elements<std::int64_t>();
      return {PieceKind::indices, piece.values,
              arange(begin, begin + piece.values.shape()[0] * piece.step, piece.step)};
    }
    Shape shape = pieces_->shape;
    shape.set(0, piece.place.size());
    return {PieceKind::indices, reshaped(piece.values, shape), reshaped(piece.place, {shape[0]})};
  };
  if (pieces_->list.size() == 1) return flattened(pieces_->list[0]);
  std::vector<Tensor> values, indices;
  for (const Piece& piece : pieces_->list) {
    Piece flat = flattened(piece);
    values.push_back(std::move(flat.values));
    indices.push_back(std::move(flat.place));
  }
  return {PieceKind::indices, concat(values, 0), concat(indices, 0)};
}

}  // namespace pullback::detail
