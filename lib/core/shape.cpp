#include <array>
#include <ostream>
#include <pullback/shape.hpp>

#include "core/failure.hpp"

namespace pullback {

std::string to_string(DType dtype) {
  constexpr std::array names{"f32", "f64", "i64", "boolean", "bf16", "f16"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

void Shape::refuse_axis(std::int64_t axis) const { detail::fail("shape", "there is no axis ", axis, " in ", *this); }

void Shape::refuse_rank() const {
  detail::fail("shape", "a tensor has at most ", max_rank, " axes, and ", *this, " is full");
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(extent);
  return text + ']';
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

}  // namespace pullback
