// One head of attention, a block of queries at a time, so that the scores never exist all at once.
#pragma once

#include <array>
#include "kernels/matmul.hpp"

namespace pullback::kernels {

template <class T>
struct Head {
  std::int64_t queries, keys, width, outputs;
  Matrix<T> q, k, v;
  Matrix<T> mask;  ///< [queries, keys], added to the scores. Its data may be null.
  T scale;
  bool causal;
};

inline constexpr std::int64_t attention_block = 64;

/// Writes the rows of the result [queries, outputs] for the block of queries that starts at `first`.
template <class T>
void attend(const Head<T>& head, std::int64_t first, T* result);

/// Given the result's gradient `g`, writes those of q, k and v, each with no gaps.
template <class T>
void attend_backward(const Head<T>& head, const Matrix<T>& g, const std::array<T*, 3>& gradients);

}  // namespace pullback::kernels
