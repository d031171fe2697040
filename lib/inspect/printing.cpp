#include <algorithm>
#include <ostream>
#include <pullback/tensor.hpp>

#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr std::int64_t most_in_full = 1000;  // Elements. In a larger tensor, only the ends of long axes are shown.
constexpr std::int64_t edge = 3;
constexpr std::size_t line_width = 100;

class Printer {
 public:
  Printer(const Node& node, int digits) : node_(node), strides_(strides_of(node)), digits_(digits) {}

  std::string text() {
    write(0, 0);  // Once to find the widest element, then again to align to it.
    text_.clear();
    write(0, 0);
    return text_;
  }

 private:
  std::string element(std::int64_t offset) const {
    if (node_.dtype == boolean) return node_.elements<bool>()[offset] ? "true" : "false";
    if (node_.dtype == i64) return std::to_string(node_.elements<std::int64_t>()[offset]);
    return with_stored_type(
        node_.dtype, [&]<class T>(T) { return to_text(static_cast<double>(node_.elements<T>()[offset]), digits_); });
  }

  void separate(std::size_t axis) {
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    const std::size_t inner_axes = node_.rank() - axis - 1;
    if (inner_axes == 0 && column + width_ + 2 < line_width) {
      text_ += ", ";
    } else {
      text_ += ',' + std::string(inner_axes > 1 ? 2 : 1, '\n') + std::string(axis + 1, ' ');
    }
  }

  void write(std::size_t axis, std::int64_t offset) {
    if (axis == node_.rank()) {
      const std::string value = element(offset);
      width_ = std::max(width_, value.size());
      text_ += std::string(width_ - value.size(), ' ') + value;
      return;
    }
    const std::int64_t extent = node_.extent(axis);
    text_ += '[';
    for (std::int64_t i = 0; i < extent; ++i) {
      if (i > 0) separate(axis);
      if (i == edge && extent > 2 * edge && node_.size > most_in_full) {
        text_ += "...";
        i = extent - edge - 1;
      } else {
        write(axis + 1, offset + i * strides_[axis]);
      }
    }
    text_ += ']';
  }

  const Node& node_;
  Strides strides_;
  int digits_;
  std::size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  if (!tensor.defined()) return stream << "(no tensor)";
  const Node& node = value_of(tensor, "print");
  const int digits = static_cast<int>(std::clamp<std::streamsize>(stream.precision(), 1, 17));
  return stream << sentence(node.size == 0 ? "[]" : Printer(node, digits).text(), "  ", node.dtype, " ", node);
}

}  // namespace pullback
