// The parts in which a derivative rule may give its gradient, so that it need not write out a whole array.
#pragma once

#include <array>
#include <pullback/tensor.hpp>

namespace pullback::detail {

/// Which zeros in one operand of a matrix product or convolution stop the other operand's elements.
enum class Zeros : std::uint8_t { none, selected, all };

/// The last part of the attributes of such an op. A forward pass has the default.
struct Selection {
  std::array<Zeros, 2> stop{};
  std::uint16_t marks = 0;  ///< Whether an element whose terms were all stopped must be −0.

  auto operator<=>(const Selection&) const = default;
  bool is_plain() const { return stop[0] == Zeros::none && stop[1] == Zeros::none; }
  /// For the product whose operands have changed places.
  Selection swapped() const { return {{stop[1], stop[0]}, marks}; }
};

enum class PieceKind : std::uint8_t {
  slice,     ///< Every `step`-th index along `axis`, from the number in `place`.
  indices,   ///< The indices along `axis` that `place` lists, as for `take`.
  elements,  ///< Each value has its own index along `axis`, as for `gather`.
  result,    ///< The gradient of one result of an op with several.
  product,   ///< valuesᵀ · place
};

struct Piece {
  static Piece of_result(Tensor gradient, std::size_t number) {
    return {.kind = PieceKind::result, .values = std::move(gradient), .result = static_cast<std::uint32_t>(number)};
  }
  static Piece outer_product(Tensor left, Tensor right, Selection selection) {
    return {.kind = PieceKind::product, .values = std::move(left), .place = std::move(right), .selection = selection};
  }

  PieceKind kind = PieceKind::indices;
  Tensor values{};
  Tensor place{};
  std::uint32_t axis = 0;
  std::int64_t step = 1;
  std::uint32_t result = 0;
  Selection selection{};  ///< Of a product.
};

}  // namespace pullback::detail
