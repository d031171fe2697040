// One head of attention, a block of queries at a time, so that the scores never exist all at once.
#pragma once

#include <array>
#include <limits>
#include "kernels/array/philox.hpp"
#include "kernels/matmul/matmul.hpp"

namespace pullback::kernels {

template <class T>
struct Head {
  std::int64_t queries, keys, width, outputs;
  Matrix<T> q, k, v;
  Matrix<T> mask;  ///< [queries, keys], added to the scores. Its data may be null.
  T scale;
  std::int64_t reach;  ///< Query i sees the keys up to number i + reach.
  DropoutMask dropout;
  std::int64_t first_weight;  ///< The number, in the dropout's mask, of this head's first weight.

  bool hides_any() const { return reach + 1 < keys || mask.data != nullptr; }
  bool hides(std::int64_t query, std::int64_t key) const {
    return key > query + reach ||
           (mask.data != nullptr && *mask.from(query, key).data == -std::numeric_limits<T>::infinity());
  }
};

inline constexpr std::int64_t attention_block = 64;

/// Writes the rows of the result [queries, outputs] for the block of queries that starts at `first`.
template <class T>
void attend(const Head<T>& head, std::int64_t first, T* result);

/// Given the result's gradient `g`, writes those of q, k and v, each with no gaps. If `g` is `selective`, its −0 are
/// selected zeros. What nothing depends on gets those too.
template <class T>
void attend_backward(const Head<T>& head, const Matrix<T>& g, bool selective, const std::array<T*, 3>& gradients);

}  // namespace pullback::kernels
