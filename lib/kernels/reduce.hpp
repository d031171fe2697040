// Sums, maxima and softmaxes of contiguous arrays.
#pragma once

#include <cstdint>

namespace pullback::kernels {

enum class Fold { sum, max };

/// An array seen as [outer, length, inner], where `length` is the axis to fold.
struct Folding {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

/// Writes [outer, inner] results. Long axes are folded in chunks, then the chunks likewise: a tree that the shape alone
/// fixes, so rounding grows with the logarithm of the length and never depends on threads. A maximum passes NaN on.
template <class T>
void fold(Fold kind, const T* values, Folding shape, T* results);

/// With `and_no_plain_zero`, +0 counts against it too.
template <class T>
bool all_finite(const T* values, std::int64_t count, bool and_no_plain_zero = false);

enum class Normalise { softmax, log_softmax, logsumexp };

/// Works along each of `rows` rows. logsumexp writes one result a row, the others `length`.
/// A row that is all −∞ has softmax 0 and logarithms of −∞.
template <class T>
void normalise(Normalise kind, const T* values, std::int64_t rows, std::int64_t length, T* results);

/// Writes −log softmax(row)[label] for each row.
template <class T>
void negative_log_likelihoods(const T* logits, const std::int64_t* labels, std::int64_t rows, std::int64_t length,
                              T* results);

}  // namespace pullback::kernels
