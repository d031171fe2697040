// Scores are held transposed, [keys, queries]: each lane follows one query, and a softmax needs no sum across lanes.
#include "kernels/attention.hpp"
#include <algorithm>
#include <utility>
#include "kernels/memory_pool.hpp"
#include "kernels/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

constexpr std::int64_t stride = kernels::attention_block;

/// Turns scores into weights. Under a causal mask, query `first + i` sees the keys up to that number.
template <class T>
void weigh(T* scores, std::int64_t keys, std::int64_t queries, T scale, std::int64_t first, bool causal) {
  using D = hn::ScalableTag<T>;
  const D d;
  const auto hidden = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (std::int64_t column = 0; column < queries && keys > 0; column += lanes_of<D>) {
    const std::int64_t query = first + column;
    const std::int64_t seen = causal ? std::min(keys, query + lanes_of<D>) : keys;
    T* const top = scores + column;
    auto largest = hidden;
    for (std::int64_t key = 0; key < seen; ++key) {
      auto score = hn::Mul(hn::Load(d, top + key * stride), hn::Set(d, scale));
      if (causal && key > query)
        score = hn::IfThenElse(hn::FirstN(d, static_cast<std::size_t>(key - query)), hidden, score);
      hn::Store(score, d, top + key * stride);
      largest = hn::Max(largest, score);  // A NaN may be lost here, but not from the total.
    }
    const auto shift = hn::IfThenZeroElse(hn::Eq(largest, hidden), largest);
    auto total = hn::Zero(d);
    for (std::int64_t chunk = 0; chunk < seen; chunk += 256) {
      auto sum = hn::Zero(d);
      for (std::int64_t key = chunk; key < std::min(seen, chunk + 256); ++key) {
        const auto weight = simd::exp(hn::Sub(hn::Load(d, top + key * stride), shift));
        hn::Store(weight, d, top + key * stride);
        sum = hn::Add(sum, weight);
      }
      total = hn::Add(total, sum);
    }
    const auto share = hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(hn::Set(d, 1), total));
    for (std::int64_t key = 0; key < keys; ++key)
      hn::Store(key < seen ? hn::Mul(hn::Load(d, top + key * stride), share) : hn::Zero(d), d, top + key * stride);
  }
}

/// Turns the weights' gradient into the scores': scale · P ⊙ (G − Σ P ⊙ G), and 0 wherever P is.
template <class T>
void unweigh(const T* weights, T* slopes, std::int64_t keys, std::int64_t queries, T scale) {
  using D = hn::ScalableTag<T>;
  const D d;
  const auto weighted = [&](std::int64_t at, auto value) {
    const auto weight = hn::Load(d, weights + at);
    return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), hn::Mul(weight, value));
  };
  for (std::int64_t column = 0; column < queries; column += lanes_of<D>) {
    auto mean = hn::Zero(d);
    for (std::int64_t at = column; at < keys * stride; at += stride)
      mean = hn::Add(mean, weighted(at, hn::Load(d, slopes + at)));
    for (std::int64_t at = column; at < keys * stride; at += stride) {
      hn::Store(weighted(at, hn::Mul(hn::Sub(hn::Load(d, slopes + at), mean), hn::Set(d, scale))), d, slopes + at);
    }
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

/// The weights of one block of queries.
template <class T>
struct Block {
  Block(const Head<T>& head, std::int64_t first)
      : queries(std::min(attention_block, head.queries - first)),
        keys(head.causal ? std::min(head.keys, first + queries) : head.keys),
        weights(keys * attention_block) {
    static constexpr PerTarget<void(T*, std::int64_t, std::int64_t, T, std::int64_t, bool)> targets =
        PULLBACK_PER_TARGET(weigh<T>);
    by_keys(head.k, head.q.from(first, 0), head.width, weights.data());
    for (std::int64_t key = 0; head.mask.data != nullptr && key < keys; ++key) {
      T* row = weights.data() + key * attention_block;
      for (std::int64_t i = 0; i < queries; ++i) row[i] = row[i] * head.scale + *head.mask.from(first + i, key).data;
    }
    for_this_processor(targets)(weights.data(), keys, queries, head.mask.data != nullptr ? 1 : head.scale, first,
                                head.causal);
  }

  /// The products of each row of `of_keys` with each of `of_queries`. The lanes past a short block are zeros.
  void by_keys(const Matrix<T>& of_keys, const Matrix<T>& of_queries, std::int64_t depth, T* to) const {
    if (queries < attention_block) std::fill_n(to, keys * attention_block, T{});
    multiply<T>({keys, queries, depth, of_keys, of_queries.transposed(), to, attention_block});
  }

  static Matrix<T> matrix(const Scratch<T>& scores) { return {scores.data(), attention_block, 1}; }

  std::int64_t queries, keys;
  Scratch<T> weights;
};

/// Adds the product to c, unless it is the first to reach it.
template <class T>
void accumulate(Product<T> product, bool is_first) {
  if (is_first) return multiply(product);
  const Scratch<T> part(product.rows * product.columns);
  T* const total = std::exchange(product.c, part.data());
  multiply(product);
  for (std::int64_t i = 0; i < product.rows * product.columns; ++i) total[i] += part[i];
}

}  // namespace

template <class T>
void attend(const Head<T>& head, std::int64_t first, T* result) {
  const Block<T> block(head, first);
  multiply<T>({block.queries, head.outputs, block.keys, block.matrix(block.weights).transposed(), head.v,
               result + first * head.outputs, head.outputs});
}

template <class T>
void attend_backward(const Head<T>& head, const Matrix<T>& g, const std::array<T*, 3>& gradients) {
  static constexpr PerTarget<void(const T*, T*, std::int64_t, std::int64_t, T)> targets =
      PULLBACK_PER_TARGET(unweigh<T>);
  const auto [of_q, of_k, of_v] = gradients;
  std::fill_n(of_k, head.keys * head.width, T{});
  std::fill_n(of_v, head.keys * head.outputs, T{});
  for (std::int64_t first = 0; first < head.queries; first += attention_block) {
    const Block<T> block(head, first);
    const Scratch<T> slopes(block.keys * attention_block);
    block.by_keys(head.v, g.from(first, 0), head.outputs, slopes.data());
    for_this_processor(targets)(block.weights.data(), slopes.data(), block.keys, block.queries, head.scale);
    multiply<T>({block.queries, head.width, block.keys, block.matrix(slopes).transposed(), head.k,
                 of_q + first * head.width, head.width});
    accumulate<T>(
        {block.keys, head.width, block.queries, block.matrix(slopes), head.q.from(first, 0), of_k, head.width},
        first == 0);
    accumulate<T>(
        {block.keys, head.outputs, block.queries, block.matrix(block.weights), g.from(first, 0), of_v, head.outputs},
        first == 0);
  }
}

template void attend(const Head<float>&, std::int64_t, float*);
template void attend(const Head<double>&, std::int64_t, double*);
template void attend_backward(const Head<float>&, const Matrix<float>&, const std::array<float*, 3>&);
template void attend_backward(const Head<double>&, const Matrix<double>&, const std::array<double*, 3>&);

}  // namespace pullback::kernels
#endif
