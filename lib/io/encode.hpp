// Turns tensors into the bytes of a file.
#pragma once

#include <vector>

#include "io/file.hpp"

namespace pullback::detail {

/// A header and then the elements of each tensor, row-major and little-endian. It holds the tensors and copies none.
/// Throws now if one has no elements to read.
FileContents header_and_elements(std::string header, std::vector<Tensor> tensors, std::string_view caller);

}  // namespace pullback::detail
