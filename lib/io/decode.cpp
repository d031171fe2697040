#include "io/decode.hpp"

#include <cmath>

#include "core/layout.hpp"
#include "core/recorder.hpp"

namespace pullback::detail {
namespace {

struct Half {
  explicit operator float() const {
    const std::uint32_t magnitude = (bits & 0x7FFFU) << 13;
    // Read as an f32, the exponent is 112 too small.
    const float size = magnitude >= 0x1FU << 23 ? std::bit_cast<float>(magnitude | 0xFFU << 23)
                       : magnitude < 1U << 23   ? static_cast<float>(bits & 0x3FFU) * 0x1p-24F
                                                : std::bit_cast<float>(magnitude + (112U << 23));
    return bits >> 15 != 0 ? -size : size;
  }
  std::uint16_t bits;
};

struct BrainFloat {
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
  std::uint16_t bits;
};

using Decoder = Tensor (*)(const char*, std::endian, const Shape&);

Decoder decoder_for(StoredType type) {
  using Wide = std::int64_t;
  static constexpr std::array<std::tuple<char, std::size_t, Decoder>, 13> decoders{
      {{'f', 2, decode<Half, float>},
       {'B', 2, decode<BrainFloat, float>},
       {'f', 4, decode<float, float>},
       {'f', 8, decode<double, double>},
       {'i', 1, decode<std::int8_t, Wide>},
       {'i', 2, decode<std::int16_t, Wide>},
       {'i', 4, decode<std::int32_t, Wide>},
       {'i', 8, decode<Wide, Wide>},
       {'u', 1, decode<std::uint8_t, Wide>},
       {'u', 2, decode<std::uint16_t, Wide>},
       {'u', 4, decode<std::uint32_t, Wide>},
       {'u', 8, decode<Wide, Wide>},
       {'b', 1, decode<std::uint8_t, bool>}}};
  for (const auto& [kind, width, decoder] : decoders) {
    if (kind == type.kind && width == type.width) return decoder;
  }
  return nullptr;
}

}  // namespace

bool StoredType::is_known() const { return decoder_for(*this) != nullptr; }

StoredType stored_type_of(DType dtype) {
  return {is_float(dtype) ? 'f' : dtype == i64 ? 'i' : 'b', static_cast<std::size_t>(width_of(dtype))};
}

Tensor decode_checked(const FileContext& file, std::string_view what, std::string_view bytes, StoredType type,
                      std::endian order, const Shape& shape) {
  const std::size_t needed =
      static_cast<std::size_t>(checked_size(shape, sentence(file.caller, ": ", file.path, ": ", what))) * type.width;
  if (needed != bytes.size())
    file.refuse(what, " ", shape, " needs ", needed, " bytes but has ", bytes.size(),
                needed > bytes.size() ? ": it is truncated" : "");
  Tensor tensor = decoder_for(type)(bytes.data(), order, shape);
  const Node& node = node_of(tensor);
  if (type.kind == 'u' && std::any_of(node.elements<std::int64_t>(), node.elements<std::int64_t>() + node.size,
                                      [](std::int64_t value) { return value < 0; })) {
    file.refuse(what, " holds a number that is too large for i64");
  }
  return tensor;
}

void append_elements(const Tensor& tensor, std::string& bytes, std::string_view caller) {
  static_assert(std::endian::native == std::endian::little);
  const Node& node = value_of(tensor, caller);
  const auto size = static_cast<std::size_t>(node.size * width_of(node.dtype));
  if (bytes.size() + size > most_file_bytes) fail(caller, "the file would be larger than the limit of 8 GiB");
  bytes.resize(bytes.size() + size);
  if (size > 0) kernels::gather_all(source_of(node, node.shape), bytes.data() + bytes.size() - size);
}

}  // namespace pullback::detail
