#include "io/encode.hpp"

#include <algorithm>
#include <bit>

#include "core/layout.hpp"
#include "core/recorder.hpp"

namespace pullback::detail {
namespace {

/// Joins small arrays into one write, and puts a view in order a piece at a time. Other arrays go from where they lie.
class BufferedSink {
 public:
  explicit BufferedSink(const ByteSink& sink) : sink_(sink) {}

  void add(std::string_view bytes) {
    if (buffer_.size() + bytes.size() > capacity) flush();
    if (bytes.size() > capacity) {
      sink_(bytes);
    } else {
      buffer_ += bytes;
    }
  }

  void add(const Node& node) {
    const std::int64_t width = width_of(node.dtype);
    if (node.layout == Layout::contiguous) {
      add({node.elements<char>(), static_cast<std::size_t>(node.size * width)});
      return;
    }
    const kernels::Source source = source_of(node, node.shape);
    const std::int64_t at_once = std::min(node.size, std::int64_t{capacity} / width);
    const kernels::Scratch<char> piece(at_once * width);
    for (std::int64_t first = 0; first < node.size; first += at_once) {
      const std::int64_t count = std::min(at_once, node.size - first);
      kernels::gather(source, first, count, piece.data());
      add({piece.data(), static_cast<std::size_t>(count * width)});
    }
  }

  void flush() {
    if (!buffer_.empty()) sink_(buffer_);
    buffer_.clear();
  }

 private:
  static constexpr std::size_t capacity = 1 << 19;

  const ByteSink& sink_;
  std::string buffer_;
};

}  // namespace

FileContents header_and_elements(std::string header, std::vector<Tensor> tensors, std::string_view caller) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t size = header.size();
  for (const Tensor& tensor : tensors) {
    const Node& node = value_of(tensor, caller);
    size += static_cast<std::uint64_t>(node.size * width_of(node.dtype));
  }
  return {size, [header = std::move(header), tensors = std::move(tensors)](const ByteSink& sink) {
            BufferedSink buffered(sink);
            buffered.add(header);
            for (const Tensor& tensor : tensors) buffered.add(node_of(tensor));
            buffered.flush();
          }};
}

}  // namespace pullback::detail
