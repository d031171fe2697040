// Reads and writes arrays whose elements are not adjacent, in row-major order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <pullback/shape.hpp>

namespace pullback::kernels {

/// Extents and strides (in elements), with axes of extent 1 dropped and neighbours merged where they can be.
struct Strided {
  /// Adds the next axis inward.
  void append(std::int64_t extent, std::int64_t stride) {
    if (extent == 1) return;
    if (rank > 0 && strides[rank - 1] == extent * stride) {
      extents[rank - 1] *= extent;
      strides[rank - 1] = stride;
    } else {
      extents[rank] = extent;
      strides[rank++] = stride;
    }
  }

  bool is_contiguous() const { return rank == 0 || (rank == 1 && strides[0] == 1); }
  bool is_uniform() const { return rank == 0 || (rank == 1 && strides[0] == 0); }

  std::int64_t size() const {
    std::int64_t count = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) count *= extents[axis];
    return count;
  }

  /// Where the element with row-major number `index` lies.
  std::int64_t offset_of(std::int64_t index) const {
    std::int64_t offset = 0;
    for (std::size_t axis = rank; axis-- > 1 && index > 0; index /= extents[axis])
      offset += index % extents[axis] * strides[axis];
    return rank == 0 ? 0 : offset + index * strides[0];
  }

  std::size_t rank = 0;
  std::array<std::int64_t, max_rank> extents;
  std::array<std::int64_t, max_rank> strides;
};

/// A strided array of elements that are 1, 2, 4 or 8 bytes wide.
struct Source {
  const std::byte* data;
  std::int64_t width;
  Strided layout;
};

/// Copies elements [begin, begin + count) of `source` to adjacent places.
void gather(const Source& source, std::int64_t begin, std::int64_t count, void* to);

/// Copies all of `source` to adjacent places, on several threads where that pays.
void gather_all(const Source& source, void* to);

/// Copies adjacent elements to the places that `layout` gives, which must not overlap.
void scatter_all(const void* from, std::int64_t width, const Strided& layout, void* to);

/// The same elements in two arrays.
struct Box {
  struct Axis {
    std::int64_t extent, from, to;  ///< And its stride in each. The first may be negative.
  };

  Box() = default;
  Box(std::initializer_list<Axis> given) {
    for (const Axis& axis : given) append(axis);
  }

  /// Adds the next axis inward.
  void append(const Axis& axis) {
    if (axis.extent == 1) return;
    if (rank > 0 && axes[rank - 1].from == axis.extent * axis.from && axes[rank - 1].to == axis.extent * axis.to) {
      axes[rank - 1] = {axes[rank - 1].extent * axis.extent, axis.from, axis.to};
    } else {
      axes[rank++] = axis;
    }
  }

  std::size_t rank = 0;
  std::array<Axis, max_rank> axes;
};

/// In tiles, if the arrays lie in different orders. Places in `to` must not overlap.
void copy_box(Box box, std::int64_t width, const void* from, void* to);

/// `copy_box`, on several threads where that pays.
void copy_all(const Box& box, std::int64_t width, const void* from, void* to);

}  // namespace pullback::kernels
