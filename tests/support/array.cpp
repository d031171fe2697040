#include "support/array.hpp"

namespace pullback::test {

double Array::operator[](const Position& position) const {
  std::int64_t offset = 0;
  const std::int64_t* index = position.data() + (position.size() - shape.size());
  for (const std::int64_t extent : shape) {
    if (extent != 1 && (*index < 0 || *index >= extent)) throw std::out_of_range("a formula reads outside an array");
    offset = offset * extent + (extent == 1 ? 0 : *index);
    ++index;
  }
  return values[static_cast<std::size_t>(offset)];
}

Array tabulate(const Shape& shape, const std::function<double(const Position&)>& element) {
  std::int64_t size = 1;
  for (const std::int64_t extent : shape) size *= extent;
  Array array{shape, {}};
  Position position(shape.size());
  for (std::int64_t i = 0; i < size; ++i) {
    array.values.push_back(element(position));
    for (std::size_t axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];) position[axis] = 0;
  }
  return array;
}

double sum_of(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double total = 0;
  for (std::int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

double central_difference(const std::function<double(double)>& function, double step) {
  return (8 * (function(step) - function(-step)) - (function(2 * step) - function(-2 * step))) / (12 * step);
}

}  // namespace pullback::test
