// safetensors: the header's length in 8 bytes, a JSON header, then the elements with no gaps.
#pragma once

#include "io/file.hpp"
#include "io/named_tensors.hpp"

namespace pullback::detail {

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata{};
};

/// The file, to be written with no copy of the tensors. The metadata comes first in the header.
FileContents stream_safetensors(const FileContext& file, const Safetensors& contents);

}  // namespace pullback::detail
