/// @file
/// @ingroup topic_checking
/// Assertions for GoogleTest suites. Include GoogleTest yourself. A failure prints the whole report.
#pragma once

#include "pullback/check.hpp"

/// Takes the `GradientReport` of `check_gradients` or `compare_gradients`, and fails the GoogleTest test if that has.
/// @ingroup topic_checking
#define PULLBACK_EXPECT_OK(...) PULLBACK_DETAIL_OK(ADD_FAILURE, __VA_ARGS__)
/// Takes a `GradientReport`, and ends the test if that has failed.
/// @ingroup topic_checking
#define PULLBACK_ASSERT_OK(...) PULLBACK_DETAIL_OK(GTEST_FAIL, __VA_ARGS__)

/// Takes the actual tensor, the expected one and a relative tolerance, and fails the GoogleTest test if they differ
/// by more. Shapes must be equal.
/// @ingroup topic_checking
#define PULLBACK_EXPECT_NEAR(...) PULLBACK_DETAIL_NEAR(ADD_FAILURE, __VA_ARGS__)
/// Takes the actual tensor, the expected one and a relative tolerance, and ends the test if they differ by more.
/// @ingroup topic_checking
#define PULLBACK_ASSERT_NEAR(...) PULLBACK_DETAIL_NEAR(GTEST_FAIL, __VA_ARGS__)

/// @cond
#define PULLBACK_DETAIL_OK(failure, ...)                                                      \
  if (const ::pullback::GradientReport pullback_report = __VA_ARGS__; pullback_report.ok()) { \
  } else                                                                                      \
    failure() << pullback_report

#define PULLBACK_DETAIL_NEAR(failure, ...)                                                                   \
  if (const auto pullback_difference = ::pullback::describe_difference(__VA_ARGS__); !pullback_difference) { \
  } else                                                                                                     \
    failure() << *pullback_difference
/// @endcond
