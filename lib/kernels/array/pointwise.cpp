#include "kernels/array/pointwise.hpp"

#include <algorithm>
#include <cstring>

#include "base/parallel.hpp"

namespace pullback::kernels {
namespace {

/// Whether one row repeats throughout, as a bias does.
bool repeats_one_row(const Strided& layout) {
  return layout.rank == 2 && layout.strides[0] == 0 && layout.strides[1] == 1;
}

}  // namespace

std::int64_t common_row(std::span<const Source> sources) {
  std::int64_t row = INT64_MAX;
  for (const Source& source : sources) {
    const Strided& layout = source.layout;
    if (layout.rank == 0) continue;
    if (layout.strides[layout.rank - 1] > 1) return 0;
    row = std::min(row, layout.extents[layout.rank - 1]);
  }
  return row >= least_common_row ? row : 0;
}

void BlockReader::open(const Source& source, bool in_order) {
  source_ = &source;
  repeated_ = band_row_ = band_begin_ = band_end_ = 0;
  const Strided& layout = source.layout;
  if (!in_order || layout.rank < 2 || layout.strides[layout.rank - 1] * source.width < 32) return;
  std::int64_t row = 1;
  std::size_t axis = layout.rank - 1;
  for (; axis > 0 && layout.strides[axis] != 1; --axis) row *= layout.extents[axis];
  if (layout.strides[axis] != 1 || row * 8 <= block_elements || row > 1 << 16) return;
  band_row_ = row;
  band_size_ = std::max(64 / source.width, 2 + block_elements / row) * row;
}

BlockReader::Block BlockReader::read_strided(std::int64_t begin, std::int64_t count) {
  const Strided& layout = source_->layout;
  const std::int64_t width = source_->width;
  if (band_row_ != 0) {
    if (!band_) band_.emplace((band_size_ + block_elements) * width);
    if (begin < band_begin_ || begin + count > band_end_) {
      // What is left of the last band stays in front of the next.
      const std::int64_t left = begin >= band_begin_ && begin < band_end_ ? band_end_ - begin : 0;
      if (left > 0)
        std::memmove(band_->data(), band_->data() + (begin - band_begin_) * width,
                     static_cast<std::size_t>(left * width));
      const std::int64_t next = left > 0 ? band_end_ : begin / band_row_ * band_row_;
      band_begin_ = next - left;
      band_end_ = std::min(next + band_size_, layout.size());
      gather(*source_, next, band_end_ - next, band_->data() + left * width);
    }
    return {band_->data() + (begin - band_begin_) * width, false};
  }

  const std::int64_t row = layout.extents[layout.rank - 1], stride = layout.strides[layout.rank - 1];
  const std::int64_t column = begin == 0 ? 0 : begin % row;
  if (stride <= 1 && column + count <= row) return {source_->data + layout.offset_of(begin) * width, stride == 0};

  // A short row that every sample shares, such as a bias, is repeated once and then serves every block.
  if (repeats_one_row(layout) && row <= block_elements) {
    if (repeated_ == 0) {
      std::memcpy(copy_.data(), source_->data, static_cast<std::size_t>(row * width));
      repeated_ = row;
    }
    while (repeated_ < column + count) {
      const std::int64_t more = std::min(repeated_, 2 * block_elements - repeated_);
      std::memcpy(copy_.data() + repeated_ * width, copy_.data(), static_cast<std::size_t>(more * width));
      repeated_ += more;
    }
    return {copy_.data() + column * width, false};
  }
  gather(*source_, begin, count, copy_.data());
  return {copy_.data(), false};
}

namespace {

/// Steps through a source a row at a time, with a division only where it moves on to another axis.
class RowCursor {
 public:
  const std::byte* next(const Source& source, std::int64_t begin, std::int64_t row) {
    if (rows_left_-- > 0) return at_ += step_;
    const auto& [rank, extents, strides] = source.layout;
    const std::size_t axis = rank > 1 && extents[rank - 1] == row ? rank - 2 : rank - 1;
    std::int64_t rows = INT64_MAX;
    step_ = 0;
    if (rank != 0) {
      const bool is_innermost = axis == rank - 1;
      rows = is_innermost ? extents[axis] / row : extents[axis];
      step_ = strides[axis] * (is_innermost ? row : 1) * source.width;
    }
    rows_left_ = rows - 1 - begin / row % rows;
    return at_ = source.data + source.layout.offset_of(begin) * source.width;
  }

 private:
  const std::byte* at_ = nullptr;
  std::int64_t step_ = 0, rows_left_ = 0;
};

/// A row that is short, but long enough that a call for each costs less than a copy. Else 0.
std::int64_t short_row(std::span<const Source> sources) {
  std::int64_t row = INT64_MAX, copied_bytes = 0;
  for (const auto& [data, width, layout] : sources) {
    if (layout.is_contiguous() || layout.is_uniform()) continue;
    if (layout.strides[layout.rank - 1] > 1) return 0;
    row = std::min(row, layout.extents[layout.rank - 1]);
    copied_bytes += repeats_one_row(layout) ? 0 : width;
  }
  return row <= block_elements && (row >= least_common_row || row * copied_bytes >= 96) ? row : 0;
}

void map_rows(Loop loop, std::span<const Source> operands, std::byte* result, std::int64_t result_width,
              std::int64_t row, std::int64_t begin, std::int64_t end) {
  std::array<RowCursor, most_operands> cursors;
  std::array<const void*, most_operands> rows{};
  unsigned uniform = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Strided& layout = operands[i].layout;
    uniform |= layout.rank == 0 || layout.strides[layout.rank - 1] == 0 ? 1U << i : 0;
  }
  for (; begin < end; begin += row) {
    for (std::size_t i = 0; i < operands.size(); ++i) rows[i] = cursors[i].next(operands[i], begin, row);
    loop(rows.data(), uniform, result + begin * result_width, row);
  }
}

}  // namespace

void map_elements(Loop loop, std::span<const Source> operands, void* result, std::int64_t result_width,
                  std::int64_t count, double nanoseconds) {
  if (const std::int64_t row = count == 0 ? 0 : short_row(operands); row != 0) {
    const std::int64_t rows = count / row;
    return parallel_for(rows, static_cast<double>(count) * nanoseconds + 5 * static_cast<double>(rows),
                        [&](std::int64_t begin, std::int64_t end) {
                          map_rows(loop, operands, static_cast<std::byte*>(result), result_width, row, begin * row,
                                   end * row);
                        });
  }
  const std::int64_t row = common_row(operands);

  const auto map_blocks = [&](std::int64_t first_block, std::int64_t end_block) {
    std::array<BlockReader, most_operands> readers;
    for (std::size_t i = 0; i < operands.size(); ++i) readers[i].open(operands[i], true);
    const std::int64_t end = std::min(count, end_block * block_elements);
    for (std::int64_t begin = first_block * block_elements; begin < end;) {
      const std::int64_t length = std::min(row == 0 ? block_elements : row - begin % row, end - begin);
      std::array<const void*, most_operands> blocks{};
      unsigned uniform = 0;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const BlockReader::Block block = readers[i].read(begin, length);
        blocks[i] = block.data;
        uniform |= block.is_uniform ? 1U << i : 0;
      }
      loop(blocks.data(), uniform, static_cast<std::byte*>(result) + begin * result_width, length);
      begin += length;
    }
  };
  parallel_for(divide_up(count, block_elements),
               static_cast<double>(count) * (row == 0 ? nanoseconds + 0.2 : nanoseconds), map_blocks);
}

}  // namespace pullback::kernels
