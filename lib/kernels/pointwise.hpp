// Runs a pointwise loop over operands of any layout, one cache-sized block at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/strided.hpp"

namespace pullback::kernels {

inline constexpr std::size_t most_operands = 3;

/// Computes `count` adjacent results. An operand is `count` adjacent elements or, where its bit in `uniform` is set,
/// one element that stands for them all. `result` may be one of the operands.
using Loop = void (*)(const void* const* operands, unsigned uniform, void* result, std::int64_t count);

/// An op's loops for one SIMD target, by the dtype of its last operand. Null where the op does not take that dtype.
using Loops = std::array<Loop, 4>;

inline constexpr std::int64_t block_elements = 1024;

/// Serves a `Source` in the form that a `Loop` takes, and copies only when it must.
class BlockReader {
 public:
  void open(const Source& source) {
    source_ = &source;
    repeated_ = 0;
  }

  /// Elements [begin, begin + count), good until the next call. `count` is at most `block_elements`.
  const void* read(std::int64_t begin, std::int64_t count) {
    if (source_->layout.is_uniform()) return source_->data;
    if (source_->layout.is_contiguous()) return source_->data + begin * source_->width;
    return read_strided(begin, count);
  }

 private:
  const void* read_strided(std::int64_t begin, std::int64_t count);

  const Source* source_;
  std::int64_t repeated_;  ///< How many elements of a repeating row `copy_` holds.
  alignas(64) std::array<std::byte, 2 * block_elements * sizeof(double)> copy_;
};

/// Fills `result` with `count` elements of `result_width` bytes. `nanoseconds` is the rough cost of one.
void map_elements(Loop loop, std::span<const Source> operands, void* result, std::int64_t result_width,
                  std::int64_t count, double nanoseconds);

}  // namespace pullback::kernels
