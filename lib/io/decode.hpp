// Turns numbers as files store them into a tensor.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "core/node.hpp"
#include "io/file.hpp"

namespace pullback::detail {

template <class Stored>
Stored load_number(const char* bytes, std::endian order) {
  std::array<char, sizeof(Stored)> copy{};
  std::memcpy(copy.data(), bytes, sizeof(Stored));
  if (order != std::endian::native) std::ranges::reverse(copy);
  return std::bit_cast<Stored>(copy);
}

/// `bytes` holds `count` of `Stored`, at any alignment. Each becomes a `Held`.
template <class Stored, class Held>
void decode(const char* bytes, std::endian order, std::int64_t count, void* to) {
  Held* const elements = static_cast<Held*>(to);
  for (std::int64_t i = 0; i < count; ++i, bytes += sizeof(Stored))
    elements[i] =
        static_cast<Held>(load_number<Stored>(bytes, order));  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
}

/// A type of element as NumPy writes it, such as f4: 'f', 'i', 'u' or 'b', and here also 'B' for bfloat16.
struct StoredType {
  char kind;
  std::size_t width;

  bool is_known() const;
  /// What it is read as.
  DType dtype(bool keep_half) const;
};

StoredType stored_type_of(DType dtype);

/// Gives the next bytes of an array.
using NextBytes = std::function<void(std::uint64_t count, void* to)>;

/// An array as a file's header describes it.
struct StoredArray {
  /// Throws unless it takes just that many bytes.
  void check_bytes(const FileContext& file, std::uint64_t bytes) const;
  /// Fills a contiguous node, whose dtype is one that `type` is read as. No other copy is made.
  void read_into(const FileContext& file, const NextBytes& next, const Node& node) const;
  Tensor read(const FileContext& file, const NextBytes& next, bool keep_half) const;

  std::string what;  ///< As errors call it.
  StoredType type;
  Shape shape;
  std::endian order = std::endian::little;
  bool is_column_major = false;
};

}  // namespace pullback::detail
