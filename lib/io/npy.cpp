#include "io/npy.hpp"

#include <charconv>
#include <optional>

#include "io/byte_source.hpp"
#include "io/encode.hpp"
#include "pullback/pullback.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, with the keys in any order.
class NpyHeader {
 public:
  NpyHeader(const FileContext& file, std::string_view text) : file_(file), text_(text) {
    for (expect("{"); !eat("}"); eat(",")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (eat("[")) throw file.unsupported("it holds records with named fields. Save each field as an array");
        descr = quoted();
      } else if (key == "fortran_order") {
        fortran_order = eat("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        read_shape();
      } else {
        file.refuse("the header has an unknown key, ", shortened(key, 40));
      }
    }
    if (!descr || !fortran_order || !shape) file.refuse("the header lacks descr, fortran_order or shape");
  }

  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;

 private:
  bool eat(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    file_.refuse("the header is damaged: expected ", wanted, " at \"", shortened(text_, 20), "\"");
  }

  void expect(std::string_view token) {
    if (!eat(token)) refuse(token);
  }

  std::string_view quoted() {
    const char* quote = eat("'") ? "'" : nullptr;
    if (quote == nullptr && eat("\"")) quote = "\"";
    if (quote == nullptr || text_.find(quote) == std::string_view::npos) refuse("a string");
    const std::string_view inside = text_.substr(0, text_.find(quote));
    text_.remove_prefix(inside.size() + 1);
    return inside;
  }

  void read_shape() {
    shape.emplace();
    for (expect("("); !eat(")"); eat(",")) {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(text_.begin(), text_.end(), extent);
      if (error != std::errc{}) refuse("an extent");
      if (shape->size() == max_rank) throw file_.unsupported("it has more than the limit of ", max_rank, " axes");
      shape->push_back(extent);
      text_ = {end, text_.end()};
      eat("L");  // As Python 2 wrote long integers.
    }
  }

  const FileContext& file_;
  std::string_view text_;
};

/// The header's dictionary, and how many bytes of elements follow it.
std::pair<std::string, std::uint64_t> read_dictionary(const FileContext& file, const NextBytes& next,
                                                      std::uint64_t size) {
  std::string bytes;
  const auto read_up_to = [&](std::uint64_t end) {
    const std::size_t done = bytes.size();
    bytes.resize(std::max<std::uint64_t>(std::min(end, size), done));
    next(bytes.size() - done, bytes.data() + done);
  };
  read_up_to(12);
  if (bytes.starts_with("PK")) file.refuse("it is a zip archive, such as an .npz. Use read_npz");
  if (bytes.substr(0, npy_magic.size()) != npy_magic.substr(0, bytes.size()))
    file.refuse("not a .npy file: it does not start with \\x93NUMPY");
  if (bytes.size() < 12) file.refuse("the file is truncated, within its header");
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) file.refuse("it is version ", version, " of the format, and only 1 to 3 are known");
  const std::size_t start = version == 1 ? 10 : 12;
  const std::size_t length = version == 1 ? load_number<std::uint16_t>(&bytes[8], std::endian::little)
                                          : load_number<std::uint32_t>(&bytes[8], std::endian::little);
  if (length > size - start) file.refuse("the file is truncated, within its header");
  if (length > 1 << 20) file.refuse("the header claims ", length, " bytes, and the limit is 1 MiB");
  read_up_to(start + length);
  return {bytes.substr(start, length), size - start - length};
}

}  // namespace

StoredArray detail::read_npy_header(const FileContext& file, const NextBytes& next, std::uint64_t size) {
  const auto [dictionary, element_bytes] = read_dictionary(file, next, size);
  const NpyHeader header(file, dictionary);
  const std::string_view descr = *header.descr;
  if (descr.find('O') == 1)
    throw file.unsupported("it holds Python objects, which only pickle can read. Save an array of numbers");
  const StoredType type =
      descr.size() == 3 ? StoredType{descr[1], static_cast<std::size_t>(descr[2] - '0')} : StoredType{};
  if (!type.is_known() || type.kind == 'B' || descr.find_first_of("<>|=") != 0)
    throw file.unsupported("its elements are ", shortened(descr, 20), ". Save it as floats, integers or booleans");
  StoredArray array{"the array", type, *header.shape, descr[0] == '>' ? std::endian::big : std::endian::little,
                    *header.fortran_order};
  array.check_bytes(file, element_bytes);
  return array;
}

std::string detail::read_npy_word(const FileContext& file, const NextBytes& next, std::uint64_t size) {
  const auto [dictionary, element_bytes] = read_dictionary(file, next, size);
  const NpyHeader header(file, dictionary);
  const bool is_text = header.descr->find_first_of("SU") == 1;
  if (!is_text || !header.shape->empty() || element_bytes > 256) file.refuse("it is not one short string");
  std::string word(element_bytes, '\0');
  next(word.size(), word.data());
  std::erase(word, '\0');  // That leaves ASCII from either byte order of UTF-32 too.
  return word;
}

Tensor io::read_npy(const std::string& path, const ReadOptions& options) {
  const ByteSource source({"read_npy", path});
  const NextBytes next = source.from(0);
  return read_npy_header(source.file(), next, source.size()).read(source.file(), next, options.keep_half);
}

void io::write_npy(const std::string& path, const Tensor& tensor) {
  const Node& node = node_of(tensor, "write_npy");
  if (node.dtype == bf16) fail("write_npy", "NumPy has no bf16. Convert ", node, " to f32, or use write_safetensors");
  const StoredType type = stored_type_of(node.dtype);
  std::string header = sentence("{'descr': '", type.width == 1 ? "|" : "<", std::string(1, type.kind), type.width,
                                "', 'fortran_order': False, 'shape': (");
  for (std::size_t axis = 0; axis < node.rank(); ++axis) header += sentence(axis == 0 ? "" : ", ", node.extent(axis));
  header += node.rank() == 1 ? ",), }" : "), }";
  header += std::string(63 - (header.size() + 10) % 64, ' ') + '\n';  // The elements start at a multiple of 64.
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  header.insert(0, std::string(npy_magic) + version_and_length);
  write_file({"write_npy", path}, header_and_elements(header, {tensor}, "write_npy"));
}

}  // namespace pullback
