// Turns numbers as files store them into a tensor.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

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

/// `bytes` holds one `Stored` for each element of `shape`, at any alignment. Each becomes a `Held`.
template <class Stored, class Held>
Tensor decode(const char* bytes, std::endian order, const Shape& shape) {
  Tensor result = uninitialised(shape, dtype_of<Held>, "read");
  const Node& node = node_of(result);
  Held* elements = node.elements<Held>();
  for (std::int64_t i = 0, count = node.size; i < count; ++i, bytes += sizeof(Stored)) {
    elements[i] =
        static_cast<Held>(load_number<Stored>(bytes, order));  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
  return result;
}

/// A type of element as NumPy writes it, such as f4: 'f', 'i', 'u' or 'b', and here also 'B' for bfloat16.
struct StoredType {
  char kind;
  std::size_t width;

  bool is_known() const;
};

StoredType stored_type_of(DType dtype);

/// `bytes` must be exactly the elements of `shape`. `what` is what an error calls them.
Tensor decode_checked(const FileContext& file, std::string_view what, std::string_view bytes, StoredType type,
                      std::endian order, const Shape& shape);

/// Adds the elements to `bytes`: row-major and little-endian.
void append_elements(const Tensor& tensor, std::string& bytes, std::string_view caller);

}  // namespace pullback::detail
