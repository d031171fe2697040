// Softmax, its logarithms, and their slopes.
#pragma once

#include "kernels/array/reduce.hpp"

namespace pullback::kernels {

enum class Normalise {
  softmax,
  log_softmax,
  logsumexp,            ///< One result for each line.
  softmax_slope,        ///< From the softmax and its gradient.
  log_softmax_slope,    ///< From the log-softmax and its gradient.
  cross_entropy,        ///< −log softmax(row)[label] for each row.
  cross_entropy_slope,  ///< From the logits, and one gradient for each row.
};

template <class T>
struct SoftmaxArrays {
  const T* values;
  const T* gradient;
  const std::int64_t* labels;
  T* results;
};

/// A line that is all −∞ has softmax 0 and logarithms of −∞.
template <class T>
void normalise(Normalise kind, const SoftmaxArrays<T>& arrays, Folding shape);

}  // namespace pullback::kernels
