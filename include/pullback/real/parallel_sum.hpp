/// @file
/// @ingroup topic_scalar_derivatives
/// A long sum of scalars, and its gradient, on all threads.
#pragma once

#include <pullback/real/callee.hpp>

namespace pullback::real {
namespace inner {

/// The sum of the terms from `begin` up to `end`.
template <class T>
using PartialSum = std::function<T(std::span<const T> shared, std::int64_t begin, std::int64_t end)>;

/// T is `double` or a scalar.
template <class T>
T sum_in_pieces(std::int64_t count, std::span<const T> shared, const PartialSum<T>& piece);

}  // namespace inner

/// The sum of `term(shared, i)` for each i from 0 up to `count`. `term` takes a `std::span<const T>` and a
/// `std::int64_t`. It is called from several threads, and must get every scalar that is no constant from `shared`.
///
/// Each piece of the sum is differentiated at once, on a short tape of its own, and the result is one entry on the
/// caller's. The bits do not depend on the number of threads. Only `Real` and `double` use threads.
template <class Range, class Term, class T = inner::CommonOrDouble<inner::ScalarOf<Range>>>
T parallel_sum(std::int64_t count, const Range& shared, const Term& term) {
  const auto piece = [&](std::span<const T> own, std::int64_t begin, std::int64_t end) {
    T total = 0;
    for (std::int64_t i = begin; i < end; ++i) total += term(own, i);
    return total;
  };
  return inner::sum_in_pieces<T>(count, inner::listed<T>(shared), piece);
}

}  // namespace pullback::real
