// IDX: two zero bytes, a type code, the rank, each extent as a big-endian 32-bit number, then the big-endian elements.
#include <pullback/io.hpp>

#include "base/parallel.hpp"
#include "io/decode.hpp"
#include "io/file.hpp"

namespace pullback::io {

using namespace detail;

namespace {

std::string read_exactly(UnpackedFile& stream, const FileContext& file, std::size_t count, std::string_view what) {
  std::string bytes = stream.read_up_to(count);
  if (bytes.size() < count)
    file.refuse("the file is truncated: ", what, " needs ", count, " bytes, but ", bytes.size(), " are left");
  return bytes;
}

template <class Stored>
Tensor read_elements(UnpackedFile& stream, const FileContext& file, const Shape& shape, std::optional<DType> dtype) {
  const auto bytes =
      static_cast<std::uint64_t>(checked_size(shape, sentence(file.caller, ": ", file.path))) * sizeof(Stored);
  if (bytes > most_buffered_bytes) file.refuse("the shape ", shape, " is larger than the limit of 8 GiB");
  const std::string data = read_exactly(stream, file, bytes, sentence("the shape ", shape));
  if (!stream.read_up_to(1).empty()) file.refuse("there is more data than the shape ", shape, " holds");
  const auto as = [&]<class Held>(Held) {
    Tensor result = uninitialised(shape, dtype_of<Held>, file.caller);
    kernels::parallel_for(result.size(), 0.5 * static_cast<double>(result.size()),
                          [&](std::int64_t begin, std::int64_t end) {
                            decode<Stored, Held>(data.data() + begin * std::int64_t{sizeof(Stored)}, std::endian::big,
                                                 end - begin, node_of(result).elements<Held>() + begin);
                          });
    return result;
  };
  constexpr DType own_float = sizeof(Stored) == 4 ? f32 : f64;
  const Tensor read =
      std::floating_point<Stored> ? with_float_type(own_float, as) : with_type(widened(dtype.value_or(i64)), as);
  return read.to(dtype.value_or(read.dtype()));
}

}  // namespace

Tensor read_idx(const std::string& path, std::optional<DType> dtype) {
  const FileContext file{"read_idx", path};
  UnpackedFile stream(file);
  const std::string magic = read_exactly(stream, file, 4, "the header");
  if (magic[0] != 0 || magic[1] != 0) file.refuse("not an IDX file: it does not start with two zero bytes");
  const std::size_t rank = static_cast<unsigned char>(magic[3]);
  if (rank > max_rank) file.refuse("it has ", rank, " axes, and the limit is ", max_rank);
  const std::string extents = read_exactly(stream, file, 4 * rank, "the header");
  Shape shape;
  for (std::size_t axis = 0; axis < rank; ++axis)
    shape.push_back(load_number<std::uint32_t>(&extents[4 * axis], std::endian::big));

  switch (magic[2]) {
    case 0x08:
      return read_elements<std::uint8_t>(stream, file, shape, dtype);
    case 0x09:
      return read_elements<std::int8_t>(stream, file, shape, dtype);
    case 0x0B:
      return read_elements<std::int16_t>(stream, file, shape, dtype);
    case 0x0C:
      return read_elements<std::int32_t>(stream, file, shape, dtype);
    case 0x0D:
      return read_elements<float>(stream, file, shape, dtype);
    case 0x0E:
      return read_elements<double>(stream, file, shape, dtype);
    default:
      file.refuse("not an IDX file: ", static_cast<unsigned char>(magic[2]), " is not a type code");
  }
}

}  // namespace pullback::io
