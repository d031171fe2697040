// Every copy comes down to rectangles. A box's axes are put in an order in which the last is adjacent in the target,
// and the one before it in the source. Those two are then copied by rows, or transposed in registers, and the outer
// axes are plain loops.
#include "kernels/array/strided.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/matmul/pack-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using Axis = kernels::Box::Axis;

/// `rows` are adjacent in the source, and `columns` in the target.
template <class T>
void transpose(const Axis& rows, const Axis& columns, const T* from, T* to) {
  constexpr std::int64_t line = 64 / sizeof(T), at_once = 256;
  for (std::int64_t left = 0; left < columns.extent; left += at_once) {
    const std::int64_t count = std::min(at_once, columns.extent - left);
    for (std::int64_t top = 0; top < rows.extent; top += line) {
      const T* const corner = from + top + left * columns.from;
      for (std::int64_t i = 0; rows.extent >= line && i < count; ++i)  // The last too, for a caller that goes by bands.
        kernels::prefetch(corner + i * columns.from + 2 * line - 1);
      pack(kernels::Matrix<T>{corner, 1, columns.from}, std::min(line, rows.extent - top), count,
           to + top * rows.to + left, rows.to);
    }
  }
}

/// Reads down from `last`.
template <class T>
HWY_INLINE void copy_reversed(const T* last, std::int64_t length, T* to) {
  using D = hn::ScalableTag<T>;
  std::int64_t i = 0;
  if constexpr (sizeof(T) >= 4) {
    for (; i + lanes_of<D> <= length; i += lanes_of<D>)
      hn::StoreU(hn::Reverse(D{}, hn::LoadU(D{}, last - (i + lanes_of<D> - 1))), D{}, to + i);
  }
  for (; i < length; ++i) std::memcpy(to + i, last - i, sizeof(T));
}

/// Each row is less than a vector.
template <class T>
void copy_short_rows(const Axis rows, std::int64_t length, const T* from, T* to) {
  const FirstLanes<hn::ScalableTag<T>> lanes(length);
  for (std::int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to)
    lanes.store(lanes.load_part(from), to);
}

template <class T>
void copy_rectangle(const Axis& rows, const Axis& columns, const T* from, T* to) {
  using D = hn::ScalableTag<T>;
  const auto [length, from_step, to_step] = columns;
  if constexpr (sizeof(T) >= 4) {
    using Float = std::conditional_t<sizeof(T) == 4, float, double>;
    if (to_step == 1 && from_step > 1 && rows.from == 1)
      return transpose(rows, columns, reinterpret_cast<const Float*>(from), reinterpret_cast<Float*>(to));
    if (to_step == 1 && from_step == 1 && length > 4 && length < lanes_of<D>)
      return copy_short_rows(rows, length, from, to);
  }
  for (std::int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    if (to_step == 1 && from_step == -1) {
      copy_reversed(from, length, to);
    } else if (to_step != 1 || from_step > 1 || from_step < 0 || length < lanes_of<D>) {
      _Pragma("GCC unroll 4") for (std::int64_t i = 0; i < length; ++i)
          std::memcpy(to + i * to_step, from + i * from_step, sizeof(T));
    } else if (from_step == 0) {
      T element = 0;
      std::memcpy(&element, from, sizeof(T));
      for (std::int64_t i = 0; i + lanes_of<D> < length; i += lanes_of<D>)
        hn::StoreU(hn::Set(D{}, element), D{}, to + i);
      hn::StoreU(hn::Set(D{}, element), D{}, to + length - lanes_of<D>);
    } else {
      for (std::int64_t i = 0; i + lanes_of<D> < length; i += lanes_of<D>)
        hn::StoreU(hn::LoadU(D{}, from + i), D{}, to + i);
      hn::StoreU(hn::LoadU(D{}, from + length - lanes_of<D>), D{}, to + length - lanes_of<D>);
    }
  }
}

void copy_any(const Axis& rows, const Axis& columns, std::int64_t width, const std::byte* from, std::byte* to) {
  const auto as = [&]<class T>(T) {
    copy_rectangle(rows, columns, reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to));
  };
  if (width == 4) return as(std::uint32_t{});
  if (width == 8) return as(std::uint64_t{});
  if (width == 2) return as(std::uint16_t{});
  return as(std::uint8_t{});
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

void copy_from_axis(const Box& box, std::size_t axis, std::int64_t width, const std::byte* from, std::byte* to) {
  static constexpr PerTarget<void(const Box::Axis&, const Box::Axis&, std::int64_t, const std::byte*, std::byte*)>
      targets = PULLBACK_PER_TARGET(copy_any);
  if (axis + 2 >= box.rank) {
    constexpr Box::Axis single{1, 0, 0};
    return for_this_processor(targets)(box.rank < 2 ? single : box.axes[axis],
                                       box.rank == 0 ? single : box.axes[box.rank - 1], width, from, to);
  }
  const auto [extent, from_step, to_step] = box.axes[axis];
  for (std::int64_t i = 0; i < extent; ++i)
    copy_from_axis(box, axis + 1, width, from + i * from_step * width, to + i * to_step * width);
}

double copy_nanoseconds(const Box& box, std::int64_t width) {
  auto bytes = static_cast<double>(width);
  for (std::size_t axis = 0; axis < box.rank; ++axis) bytes *= static_cast<double>(box.axes[axis].extent);
  const Box::Axis& last = box.axes[std::max<std::size_t>(box.rank, 1) - 1];
  return bytes / (box.rank == 0 || (last.from <= 1 && last.to == 1 && last.extent >= 16) ? 32 : 10);
}

/// The axes from `first` on, of which that one has only `count` indices, against a row-major target.
Box box_of(const Strided& layout, std::size_t first, std::int64_t count, std::int64_t row) {
  Box box;
  for (std::size_t axis = first; axis < layout.rank; ++axis) {
    if (axis > first) row /= layout.extents[axis];
    box.append({axis == first ? count : layout.extents[axis], layout.strides[axis], row});
  }
  return box;
}

Box box_of(const Strided& layout) {
  return layout.rank == 0 ? Box{} : box_of(layout, 0, layout.extents[0], layout.size() / layout.extents[0]);
}

/// A range is some whole rows of `axis`, each of `row` elements, between parts of two others.
void gather_range(const Source& source, std::size_t axis, std::int64_t row, const std::byte* from, std::int64_t begin,
                  std::int64_t end, std::byte* to) {
  const Strided& layout = source.layout;
  while (begin < end) {
    const std::int64_t index = begin / row, within = begin % row, whole = within == 0 ? (end - begin) / row : 0;
    const std::int64_t count = whole > 0 ? whole * row : std::min(end - begin, row - within);
    const std::byte* const start = from + index * layout.strides[axis] * source.width;
    if (whole > 0) {
      copy_box(box_of(layout, axis, whole, row), source.width, start, to);
    } else {
      gather_range(source, axis + 1, row / layout.extents[axis + 1], start, within, within + count, to);
    }
    begin += count;
    to += count * source.width;
  }
}

}  // namespace

void copy_box(Box box, std::int64_t width, const void* from, void* to) {
  const auto end = box.axes.begin() + static_cast<std::ptrdiff_t>(box.rank);
  if (std::any_of(box.axes.begin(), end, [](const Box::Axis& axis) { return axis.extent == 0; })) return;
  // The axis that is adjacent in the target goes last, and the one that is in the source before it.
  const auto move_before = [&](auto limit, std::int64_t Box::Axis::*stride) {
    const auto found = std::find_if(box.axes.begin(), limit, [&](const Box::Axis& axis) { return axis.*stride == 1; });
    if (found != limit) std::rotate(found, found + 1, limit);
  };
  if (box.rank > 1) move_before(end, &Box::Axis::to);
  if (box.rank > 2 && end[-1].from > 1) move_before(end - 1, &Box::Axis::from);
  copy_from_axis(box, 0, width, static_cast<const std::byte*>(from), static_cast<std::byte*>(to));
}

void copy_all(const Box& box, std::int64_t width, const void* from, void* to) {
  const double nanoseconds = copy_nanoseconds(box, width);
  if (nanoseconds < least_parallel_nanoseconds) return copy_box(box, width, from, to);
  std::size_t split = 0;
  while (split + 1 < box.rank && box.axes[split].extent < 8 * parts_for(nanoseconds)) ++split;
  const Box::Axis axis = box.axes[split];
  parallel_for(axis.extent, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    Box part = box;
    part.axes[split].extent = end - begin;
    copy_box(part, width, static_cast<const std::byte*>(from) + begin * axis.from * width,
             static_cast<std::byte*>(to) + begin * axis.to * width);
  });
}

void gather(const Source& source, std::int64_t begin, std::int64_t count, void* to) {
  if (count == 0) return;
  if (source.layout.rank == 0) return copy_box({}, source.width, source.data, to);
  gather_range(source, 0, source.layout.size() / source.layout.extents[0], source.data, begin, begin + count,
               static_cast<std::byte*>(to));
}

void gather_all(const Source& source, void* to) {
  if (source.layout.size() > 0) copy_all(box_of(source.layout), source.width, source.data, to);
}

void scatter_all(const void* from, std::int64_t width, const Strided& layout, void* to) {
  Box box = box_of(layout);
  for (Box::Axis& axis : std::span(box.axes).first(box.rank)) std::swap(axis.from, axis.to);
  copy_all(box, width, from, to);
}

}  // namespace pullback::kernels
#endif
