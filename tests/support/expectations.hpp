// Assertions on tensors and errors.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <limits>
#include <pullback/pullback.hpp>
#include <string>
#include <vector>

namespace pullback::test {

using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Each element is within `tolerance` times the largest finite expected magnitude. NaN matches NaN.
testing::AssertionResult near(const Tensor& actual, const Values& expected, double tolerance = 0);
testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance);

/// The same dtype, shape and bits, but for the payload of a NaN.
testing::AssertionResult same_bits(const Tensor& a, const Tensor& b);
testing::AssertionResult same_bits(const Tensors& a, const Tensors& b);

/// The message of the `Error` that `action` throws, or "no error".
std::string error_from(const std::function<void()>& action);

/// A vector of f32.
inline Tensor floats(const Values& values) { return tensor(values).to(f32); }

inline Tensors values_of(const Parameters& parameters) { return {parameters.begin(), parameters.end()}; }

/// The gradient of Σ f(x).
inline Tensor slope_of(const std::function<Tensor(const Tensor&)>& function, const Tensor& at) {
  const Tensor x = variable(at);
  return sum(function(x)).backward()[x];
}

}  // namespace pullback::test

/// Expects `statement` to throw an `Error` whose message holds `words`.
#define EXPECT_REFUSED(statement, words) \
  EXPECT_THAT(pullback::test::error_from([&] { static_cast<void>(statement); }), testing::HasSubstr(words))
