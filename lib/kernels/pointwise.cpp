#include "kernels/pointwise.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/parallel.hpp"

namespace pullback::kernels {

const void* BlockReader::read_strided(std::int64_t begin, std::int64_t count) {
  const Strided& layout = source_->layout;
  const std::int64_t width = source_->width;
  const std::int64_t row = layout.extents[layout.rank - 1];
  const std::int64_t column = begin == 0 ? 0 : begin % row;
  const bool adjacent = layout.strides[layout.rank - 1] == 1;
  if (adjacent && column + count <= row) return source_->data + layout.offset_of(begin) * width;

  // A short row that every sample shares, such as a bias, is repeated once and then serves every block.
  if (adjacent && layout.rank == 2 && layout.strides[0] == 0 && row <= block_elements) {
    if (repeated_ == 0) {
      std::memcpy(copy_.data(), source_->data, static_cast<std::size_t>(row * width));
      repeated_ = row;
    }
    while (repeated_ < column + count) {
      const std::int64_t more = std::min(repeated_, 2 * block_elements - repeated_);
      std::memcpy(copy_.data() + repeated_ * width, copy_.data(), static_cast<std::size_t>(more * width));
      repeated_ += more;
    }
    return copy_.data() + column * width;
  }
  gather(*source_, begin, count, copy_.data());
  return copy_.data();
}

void map_elements(Loop loop, std::span<const Source> operands, void* result, std::int64_t result_width,
                  std::int64_t count, double nanoseconds) {
  const auto map_blocks = [&](std::int64_t first_block, std::int64_t end_block) {
    std::array<BlockReader, most_operands> readers;
    unsigned uniform = 0;
    bool copies = false;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      readers[i].open(operands[i]);
      if (operands[i].layout.is_uniform()) {
        uniform |= 1U << i;
      } else {
        copies |= !operands[i].layout.is_contiguous();
      }
    }
    const std::int64_t end = std::min(count, end_block * block_elements);
    const std::int64_t stride = copies ? block_elements : count;
    for (std::int64_t begin = first_block * block_elements; begin < end; begin += stride) {
      const std::int64_t length = std::min(stride, end - begin);
      std::array<const void*, most_operands> blocks{};
      for (std::size_t i = 0; i < operands.size(); ++i) blocks[i] = readers[i].read(begin, length);
      loop(blocks.data(), uniform, static_cast<std::byte*>(result) + begin * result_width, length);
    }
  };
  parallel_for(divide_up(count, block_elements), static_cast<double>(count) * nanoseconds, map_blocks);
}

}  // namespace pullback::kernels
