// Turns tensors and numbers into the bytes of a file.
#pragma once

#include <vector>

#include "io/file.hpp"

namespace pullback::detail {

/// A header and then the elements of each tensor, row-major and little-endian. It holds the tensors and copies none.
/// Throws now if one has no elements to read.
FileContents header_and_elements(std::string header, std::vector<Tensor> tensors, std::string_view caller);

/// A number as protocol buffers write it: seven bits a byte from the lowest, with the top bit set if more follow.
inline std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

}  // namespace pullback::detail
