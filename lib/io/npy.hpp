// .npy: a magic string, a version, the header's length, a Python dictionary, then the elements.
#pragma once

#include "io/decode.hpp"

namespace pullback::detail {

/// Reads the header of a file of `size` bytes, and checks that the elements fill the rest.
/// Throws `UnsupportedArray` for text, objects and the like.
StoredArray read_npy_header(const FileContext& file, const NextBytes& next, std::uint64_t size);

/// Reads a file of `size` bytes that holds one short string in ASCII, as bytes or as Unicode.
std::string read_npy_word(const FileContext& file, const NextBytes& next, std::uint64_t size);

}  // namespace pullback::detail
