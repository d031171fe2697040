// Brings lines of an array to a mean of 0 and a variance of 1, then applies a weight and a bias.
#pragma once

#include "kernels/array/reduce.hpp"

namespace pullback::kernels {

/// Any of the arrays but x and the results may be null.
template <class T>
struct Standardising {
  /// Further on by some elements, and by some weights.
  Standardising from(std::int64_t element, std::int64_t channel) const {
    const auto moved = [](auto* array, std::int64_t count) { return array != nullptr ? array + count : array; };
    return {x + element,
            moved(weight, channel),
            moved(bias, channel),
            eps,
            centres,
            results + element,
            moved(g, element),
            moved(first_sums, channel),
            moved(second_sums, channel),
            is_by_run};
  }

  const T *x, *weight, *bias;
  double eps;
  bool centres;
  T* results;
  /// The gradient of the usual results. If it is given, the results are the gradient of x.
  const T* g = nullptr;
  /// With g, the gradients of the weight and bias. Without, each channel's mean and variance.
  T *first_sums = nullptr, *second_sums = nullptr;
  /// Whether a line of several runs has a weight, a bias and sums for each of them.
  bool is_by_run = false;
};

/// Along each row. The weight and bias have an element for each column.
template <class T>
void standardise_rows(const Standardising<T>& arrays, std::int64_t rows, std::int64_t length);

/// Over the outer and inner axes. The weight and bias have an element for each channel, along the middle one.
template <class T>
void standardise_channels(const Standardising<T>& arrays, Folding shape);

/// Over each group of `channels` runs of `length`. The weight and bias have an element for each channel of `groups`
/// groups, which repeat for each of `samples`. The sums have one for every run.
template <class T>
void standardise_groups(Standardising<T> arrays, std::int64_t samples, std::int64_t groups, std::int64_t channels,
                        std::int64_t length);

}  // namespace pullback::kernels
