#include "io/decode.hpp"

#include <cmath>

#include "core/layout.hpp"
#include "core/recorder.hpp"
#include "ops/shapes/views.hpp"

namespace pullback::detail {
namespace {

using kernels::BrainFloat;
using kernels::Half;
using Decoder = void (*)(const char*, std::endian, std::int64_t, void*);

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

DType StoredType::dtype(bool keep_half) const {
  if (kind != 'f' && kind != 'B') return kind == 'b' ? boolean : i64;
  if (width == 8) return f64;
  if (width == 4 || !keep_half) return f32;
  return kind == 'f' ? f16 : bf16;
}

StoredType stored_type_of(DType dtype) {
  const auto bytes = static_cast<std::size_t>(width_of(dtype));
  if (is_float(dtype)) return {dtype == bf16 ? 'B' : 'f', bytes};
  return {dtype == i64 ? 'i' : 'b', bytes};
}

void StoredArray::check_bytes(const FileContext& file, std::uint64_t bytes) const {
  const std::uint64_t needed =
      static_cast<std::uint64_t>(checked_size(shape, sentence(file.caller, ": ", file.path, ": ", what))) * type.width;
  if (needed != bytes)
    file.refuse(what, " ", shape, " needs ", needed, " bytes but has ", bytes,
                needed > bytes ? ": it is truncated" : "");
}

void StoredArray::read_into(const FileContext& file, const NextBytes& next, const Node& node) const {
  const auto width = static_cast<std::int64_t>(type.width);
  const bool is_native = order == std::endian::native;
  if (width == width_of(node.dtype) && node.dtype != boolean && (is_native || is_half(node.dtype))) {
    next(static_cast<std::uint64_t>(node.size * width), node.data);
    if (!is_native) decode<std::uint16_t, std::uint16_t>(node.elements<char>(), order, node.size, node.data);
  } else {
    const std::int64_t at_once = std::min<std::int64_t>(node.size, 1 << 16);
    const kernels::Scratch<char> bytes(at_once * width);
    for (std::int64_t first = 0; first < node.size; first += at_once) {
      const std::int64_t count = std::min(at_once, node.size - first);
      next(static_cast<std::uint64_t>(count * width), bytes.data());
      decoder_for(type)(bytes.data(), order, count, node.elements<char>() + first * width_of(node.dtype));
    }
  }
  if (type.kind == 'u' && std::any_of(node.elements<std::int64_t>(), node.elements<std::int64_t>() + node.size,
                                      [](std::int64_t value) { return value < 0; }))
    throw file.unsupported(what, " holds a number that is too large for i64");
}

Tensor StoredArray::read(const FileContext& file, const NextBytes& next, bool keep_half) const {
  std::vector<std::int64_t> extents(shape.begin(), shape.end()), reversed;
  if (is_column_major) std::ranges::reverse(extents);
  const Tensor stored = uninitialised(extents, type.dtype(keep_half), file.caller);
  read_into(file, next, node_of(stored));
  for (std::int64_t axis = stored.rank(); axis-- > 0;) reversed.push_back(axis);
  return is_column_major ? contiguous(permute(stored, reversed)) : stored;
}

}  // namespace pullback::detail
