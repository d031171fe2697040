// Runs a pointwise loop over operands of any layout, one cache-sized block at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/memory_pool.hpp"
#include "kernels/array/strided.hpp"

namespace pullback::kernels {

inline constexpr std::size_t most_operands = 4;

/// Computes `count` adjacent results. An operand is `count` adjacent elements or, where its bit in `uniform` is set,
/// one element that stands for them all. `result` may be one of the operands.
using Loop = void (*)(const void* const* operands, unsigned uniform, void* result, std::int64_t count);

/// An op's loops for one SIMD target, by the dtype of its last operand. Null where the op does not take that dtype.
using Loops = std::array<Loop, 6>;

inline constexpr std::int64_t block_elements = 1024;

inline constexpr std::int64_t least_common_row = 160;

/// How many elements in a row each of these can give without a copy, if that is enough to pay for a call. Else 0.
std::int64_t common_row(std::span<const Source> sources);

/// Serves a `Source` in the form that a `Loop` takes, and copies only when it must.
class BlockReader {
 public:
  struct Block {
    const void* data;
    bool is_uniform;
  };

  /// With `in_order`, it may copy more than it is asked for, to serve the next calls.
  void open(const Source& source, bool in_order);

  /// Elements [begin, begin + count), good until the next call. `count` is at most `block_elements`, unless they lie in
  /// one `common_row`.
  Block read(std::int64_t begin, std::int64_t count) {
    if (source_->layout.is_uniform()) return {source_->data, true};
    if (source_->layout.is_contiguous()) return {source_->data + begin * source_->width, false};
    return read_strided(begin, count);
  }

 private:
  Block read_strided(std::int64_t begin, std::int64_t count);

  const Source* source_;
  std::int64_t repeated_;  ///< How many elements of a repeating row `copy_` holds.
  // A transposed source is copied a band of rows at a time, so that each of its cache lines is fetched once.
  std::int64_t band_row_, band_size_, band_begin_, band_end_;
  std::optional<Scratch<std::byte>> band_;
  alignas(64) std::array<std::byte, 2 * block_elements * sizeof(double)> copy_;
};

/// Fills `result` with `count` elements of `result_width` bytes. `nanoseconds` is the rough cost of one.
void map_elements(Loop loop, std::span<const Source> operands, void* result, std::int64_t result_width,
                  std::int64_t count, double nanoseconds);

}  // namespace pullback::kernels
