#include "kernels/strided.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/parallel.hpp"

namespace pullback::kernels {
namespace {

/// Calls `visit(offset, stride, done, length)` for each stretch of the innermost axis in [begin, begin + count).
template <class Visit>
void for_each_run(const Strided& layout, std::int64_t begin, std::int64_t count, Visit visit) {
  if (count == 0) return;
  if (layout.rank == 0) return visit(0, 1, 0, 1);
  const std::size_t inner = layout.rank - 1;
  std::array<std::int64_t, max_rank> index{};
  std::int64_t offset = 0;
  for (std::size_t axis = layout.rank; axis-- > 0 && begin > 0; begin /= layout.extents[axis]) {
    index[axis] = begin % layout.extents[axis];
    offset += index[axis] * layout.strides[axis];
  }
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t length = std::min(count - done, layout.extents[inner] - index[inner]);
    visit(offset, layout.strides[inner], done, length);
    done += length;
    offset -= index[inner] * layout.strides[inner];
    index[inner] = 0;
    for (std::size_t axis = inner; axis-- > 0;) {
      offset += layout.strides[axis];
      if (++index[axis] < layout.extents[axis]) break;
      offset -= index[axis] * layout.strides[axis];
      index[axis] = 0;
    }
  }
}

template <std::int64_t width>
void copy_run(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
              std::int64_t length) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, static_cast<std::size_t>(length * width));
  } else if (to_stride == 1 && from_stride == 0) {
    std::array<std::byte, width> value;
    std::memcpy(value.data(), from, width);
    for (std::int64_t i = 0; i < length; ++i) std::memcpy(to + i * width, value.data(), width);
  } else {
    for (std::int64_t i = 0; i < length; ++i) {
      std::memcpy(to + i * to_stride * width, from + i * from_stride * width, width);
    }
  }
}

template <class Body>
void with_width(std::int64_t width, Body body) {
  if (width == 4) return body(std::integral_constant<std::int64_t, 4>{});
  if (width == 8) return body(std::integral_constant<std::int64_t, 8>{});
  body(std::integral_constant<std::int64_t, 1>{});
}

double copy_nanoseconds(const Strided& layout) {
  const bool in_runs = layout.rank == 0 || layout.strides[layout.rank - 1] <= 1;
  return static_cast<double>(layout.size()) * (in_runs ? 0.15 : 0.6);
}

}  // namespace

void gather(const Source& source, std::int64_t begin, std::int64_t count, void* to) {
  with_width(source.width, [&](auto width) {
    for_each_run(source.layout, begin, count,
                 [&](std::int64_t offset, std::int64_t stride, std::int64_t done, std::int64_t length) {
                   copy_run<width>(source.data + offset * width, stride, static_cast<std::byte*>(to) + done * width, 1,
                                   length);
                 });
  });
}

void gather_all(const Source& source, void* to) {
  parallel_for(source.layout.size(), copy_nanoseconds(source.layout), [&](std::int64_t begin, std::int64_t end) {
    gather(source, begin, end - begin, static_cast<std::byte*>(to) + begin * source.width);
  });
}

void scatter_all(const void* from, std::int64_t width, const Strided& layout, void* to) {
  parallel_for(layout.size(), copy_nanoseconds(layout), [&](std::int64_t begin, std::int64_t end) {
    with_width(width, [&](auto bytes) {
      for_each_run(layout, begin, end - begin,
                   [&](std::int64_t offset, std::int64_t stride, std::int64_t done, std::int64_t length) {
                     copy_run<bytes>(static_cast<const std::byte*>(from) + (begin + done) * bytes, 1,
                                     static_cast<std::byte*>(to) + offset * bytes, stride, length);
                   });
    });
  });
}

}  // namespace pullback::kernels
