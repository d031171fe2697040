#include "cases.hpp"

#include <algorithm>
#include <cmath>

namespace survey {

std::int64_t Draw::size(double least, double most) {
  const double share = pb::rand({}, rng, pb::f64).item();
  return std::llround(is_large_ ? least * std::pow(most / least, share) : std::min(most, 2 + 5 * share));
}

pb::Shape Draw::matrix(double elements) {
  const std::int64_t columns = size(20, 5000);
  const double rows = scale * elements / static_cast<double>(columns);
  return {size(rows / 2 + 2, 2 * rows + 2), columns};
}

pb::Shape Draw::cube(double elements) {
  const std::int64_t middle = size(10, 300), inner = size(10, 300);
  const double outer = scale * elements / static_cast<double>(middle * inner);
  return {size(outer / 2 + 2, 2 * outer + 2), middle, inner};
}

pb::Shape Draw::images(double least_channels, double most_channels, double elements) {
  const std::int64_t channels = size(least_channels, most_channels), height = 6 + size(2, 70),
                     width = height + size(1, 9) - 1;
  const double batch = std::max(scale * elements / static_cast<double>(channels * height * width), 2.0);
  return {size(batch / 2, batch), channels, height, width};
}

Cases all_cases() {
  Cases cases;
  add_elementwise_cases(cases);
  add_axis_cases(cases);
  add_product_cases(cases);
  add_layer_cases(cases);
  add_signal_cases(cases);
  add_control_cases(cases);
  add_effect_cases(cases);
  return cases;
}

}  // namespace survey
