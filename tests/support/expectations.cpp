#include "support/expectations.hpp"

#include <bit>
#include <cmath>
#include <iomanip>

namespace pullback::test {

testing::AssertionResult near(const Tensor& actual, const Values& expected, double tolerance) {
  const Values values = actual.to_vector<double>();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << actual.shape() << " does not hold " << expected.size() << " elements";
  }
  double scale = 0;
  for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    if (std::abs(values[i] - expected[i]) <= tolerance * scale) continue;
    return testing::AssertionFailure() << "element " << i << " of " << actual.shape() << " is " << values[i] << ", not "
                                       << expected[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "the shape is " << actual.shape() << ", not " << expected.shape();
  }
  return near(actual, expected.to_vector<double>(), tolerance);
}

testing::AssertionResult same_bits(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) {
    return testing::AssertionFailure() << a.dtype() << a.shape() << " against " << b.dtype() << b.shape();
  }
  const Values left = a.to_vector<double>(), right = b.to_vector<double>();
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (std::bit_cast<std::uint64_t>(left[i]) == std::bit_cast<std::uint64_t>(right[i])) continue;
    if (std::isnan(left[i]) && std::isnan(right[i])) continue;
    return testing::AssertionFailure() << "element " << i << " of " << a.shape() << ": " << left[i] << " against "
                                       << right[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_bits(const Tensors& a, const Tensors& b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << a.size() << " tensors against " << b.size();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (auto result = same_bits(a[i], b[i]); !result) return result << " in tensor " << i;
  }
  return testing::AssertionSuccess();
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace pullback::test
