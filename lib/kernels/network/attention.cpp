// Scores are held transposed, [keys, queries]: each lane follows one query, and a softmax needs no sum across lanes.
#include "kernels/network/attention.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/memory_pool.hpp"
#include "kernels/array/reduce.hpp"
#include "kernels/simd/elementary-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// Turns scores into weights. Query i sees the keys up to number `reach + i`.
template <class T>
void softmax_of_scores(T* scores, std::int64_t keys, std::int64_t queries, std::int64_t stride, T scale,
                       std::int64_t reach) {
  using D = hn::ScalableTag<T>;
  const D d;
  const auto hidden = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (std::int64_t column = 0; column < queries && keys > 0; column += lanes_of<D>) {
    const std::int64_t query = reach + column;
    const std::int64_t seen = std::min(keys, query + lanes_of<D>);
    T* const top = scores + column;
    auto largest = hidden;
    for (std::int64_t key = 0; key < seen; ++key) {
      auto score = hn::Mul(hn::Load(d, top + key * stride), hn::Set(d, scale));
      if (key > query) score = hn::IfThenElse(hn::FirstN(d, static_cast<std::size_t>(key - query)), hidden, score);
      hn::Store(score, d, top + key * stride);
      largest = hn::Max(largest, score);  // A NaN may be lost here, but not from the total.
    }
    const auto shift = hn::IfThenElseZero(hn::IsFinite(largest), largest);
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
void softmax_backward(const T* weights, T* of_scores, std::int64_t keys, std::int64_t queries, std::int64_t stride,
                      T scale) {
  using D = hn::ScalableTag<T>;
  const D d;
  const auto weighted = [&](std::int64_t at, auto value) {
    const auto weight = hn::Load(d, weights + at);
    return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), hn::Mul(weight, value));
  };
  for (std::int64_t column = 0; column < queries; column += lanes_of<D>) {
    auto mean = hn::Zero(d);
    for (std::int64_t at = column; at < keys * stride; at += stride)
      mean = hn::Add(mean, weighted(at, hn::Load(d, of_scores + at)));
    for (std::int64_t at = column; at < keys * stride; at += stride) {
      hn::Store(weighted(at, hn::Mul(hn::Sub(hn::Load(d, of_scores + at), mean), hn::Set(d, scale))), d,
                of_scores + at);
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
struct QueryBlock {
  QueryBlock(const Head<T>& head, std::int64_t first)
      : queries(std::min(attention_block, head.queries - first)),
        keys(std::clamp<std::int64_t>(first + queries + head.reach, 0, head.keys)),
        stride(divide_up(queries, 16) * 16),
        weights(keys * stride),
        gains(head.dropout.p > 0 ? keys * stride : 0) {
    static constexpr PerTarget<void(T*, std::int64_t, std::int64_t, std::int64_t, T, std::int64_t)> targets =
        PULLBACK_PER_TARGET(softmax_of_scores<T>);
    by_keys(head.k, head.q.from(first, 0), head.width, weights.data());
    for (std::int64_t key = 0; head.mask.data != nullptr && key < keys; ++key) {
      T* row = weights.data() + key * stride;
      for (std::int64_t i = 0; i < queries; ++i) {
        const T added = *head.mask.from(first + i, key).data;
        row[i] = added == -std::numeric_limits<T>::infinity() ? added : row[i] * head.scale + added;
      }
    }
    for_this_processor(targets)(weights.data(), keys, queries, stride, head.mask.data != nullptr ? 1 : head.scale,
                                first + head.reach);
    const std::array<T, 2> factors{0, static_cast<T>(head.dropout.gain())};
    for (std::int64_t i = 0; gains.data() != nullptr && i < queries; ++i) {
      const std::int64_t row = head.first_weight + (first + i) * head.keys;
      head.dropout.for_each(
          row, row + keys, [&](std::int64_t at, bool kept) { gains[(at - row) * stride + i] = factors[kept ? 1 : 0]; });
    }
  }

  void drop_from(const Scratch<T>& scores) const {
    for (std::int64_t at = 0; gains.data() != nullptr && at < keys * stride; at += stride) {
      for (std::int64_t i = at; i < at + queries; ++i) scores[i] *= gains[i];
    }
  }

  /// The products of each row of `of_keys` with each of `of_queries`. The lanes past a short block are zeros.
  void by_keys(const Matrix<T>& of_keys, const Matrix<T>& of_queries, std::int64_t depth, T* to) const {
    if (queries < stride) std::fill_n(to, keys * stride, T{});
    multiply<T>({keys, queries, depth, of_keys, of_queries.transposed(), to, stride});
  }

  Matrix<T> matrix(const Scratch<T>& scores) const { return {scores.data(), stride, 1}; }

  std::int64_t queries, keys;
  std::int64_t stride;  ///< Between keys: whole vectors of any target.
  Scratch<T> weights;
  Scratch<T> gains;  ///< Dropout's factor for each weight, if there is any.
};

/// 0 · ∞ is NaN, so each element of a product that is not finite is summed again, without the terms that do not count.
template <class T, class Counts>
void recompute(const Product<T>& p, Counts counts) {
  if (p.rows == 0 || all_finite(p.c, (p.rows - 1) * p.c_stride + p.columns)) return;
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t column = 0; column < p.columns; ++column) {
      T& element = p.c[row * p.c_stride + column];
      if (std::isfinite(element)) continue;
      double total = 0;
      for (std::int64_t k = 0; k < p.depth; ++k) {
        if (counts(row, k, column)) total += *p.a.from(row, k).data * *p.b.from(k, column).data;
      }
      element = static_cast<T>(total);
    }
  }
}

template <class T>
class BackwardPass {
 public:
  BackwardPass(const Head<T>& head, const Matrix<T>& g, bool selective)
      : head_(head), g_(g), selective_(selective), is_idle_(selective ? head.queries : 0) {
    for (std::int64_t query = 0; selective && query < head.queries; ++query) {
      std::int64_t output = 0;
      while (output < head.outputs && is_selected(query, output)) ++output;
      is_idle_[query] = output == head.outputs;
    }
  }

  void add_block(std::int64_t first, const std::array<T*, 3>& gradients) const {
    static constexpr PerTarget<void(const T*, T*, std::int64_t, std::int64_t, std::int64_t, T)> targets =
        PULLBACK_PER_TARGET(softmax_backward<T>);
    const auto [of_q, of_k, of_v] = gradients;
    const QueryBlock<T> block(head_, first);
    const Scratch<T> of_scores(block.keys * block.stride);
    const Matrix<T> g = g_.from(first, 0);
    block.by_keys(head_.v, g, head_.outputs, of_scores.data());
    if (selective_) {
      recompute<T>({block.keys, block.queries, head_.outputs, head_.v, g.transposed(), of_scores.data(), block.stride},
                   [&](std::int64_t, std::int64_t output, std::int64_t i) { return !is_selected(first + i, output); });
    }
    block.drop_from(of_scores);
    for_this_processor(targets)(block.weights.data(), of_scores.data(), block.keys, block.queries, block.stride,
                                head_.scale);
    // A weight falls to 0 faster than its key or query grows, so it stops an infinite one.
    const auto has_gradient = [&](std::int64_t i, std::int64_t key) {
      return counts(first + i, key) && block.weights[key * block.stride + i] != 0;
    };
    accumulate({block.queries, head_.width, block.keys, block.matrix(of_scores).transposed(), head_.k,
                of_q + first * head_.width, head_.width},
               true, [&](std::int64_t i, std::int64_t key, std::int64_t) { return has_gradient(i, key); });
    accumulate(
        {block.keys, head_.width, block.queries, block.matrix(of_scores), head_.q.from(first, 0), of_k, head_.width},
        first == 0, [&](std::int64_t key, std::int64_t i, std::int64_t) { return has_gradient(i, key); });
    block.drop_from(block.weights);
    accumulate({block.keys, head_.outputs, block.queries, block.matrix(block.weights), g, of_v, head_.outputs},
               first == 0, [&](std::int64_t key, std::int64_t i, std::int64_t output) {
                 return counts(first + i, key) && !is_selected(first + i, output);
               });
  }

  void mark_selected(const std::array<T*, 3>& gradients) const {
    const auto [of_q, of_k, of_v] = gradients;
    const auto none_of = [](std::int64_t count, auto holds) {
      std::int64_t i = 0;
      while (i < count && !holds(i)) ++i;
      return i == count;
    };
    for (std::int64_t query = 0; query < head_.queries; ++query) {
      if (is_idle(query) || none_of(head_.keys, [&](std::int64_t key) { return counts(query, key); }))
        std::fill_n(of_q + query * head_.width, head_.width, -T{0});
    }
    for (std::int64_t key = 0; key < head_.keys; ++key) {
      const bool is_unseen = none_of(head_.queries, [&](std::int64_t i) { return counts(head_.queries - 1 - i, key); });
      if (is_unseen) std::fill_n(of_k + key * head_.width, head_.width, -T{0});
      for (std::int64_t output = 0; (is_unseen || selective_) && output < head_.outputs; ++output) {
        T& element = of_v[key * head_.outputs + output];
        const auto reaches = [&](std::int64_t query) { return counts(query, key) && !is_selected(query, output); };
        if (is_unseen || (element == 0 && none_of(head_.queries, reaches))) element = -T{0};
      }
    }
  }

 private:
  bool is_selected(std::int64_t query, std::int64_t output) const {
    const T value = *g_.from(query, output).data;
    return selective_ && value == 0 && std::signbit(value);
  }
  bool is_idle(std::int64_t query) const { return selective_ && is_idle_[query]; }
  bool counts(std::int64_t query, std::int64_t key) const { return !is_idle(query) && !head_.hides(query, key); }

  /// Adds the product to c, unless it is the first to reach it.
  template <class Counts>
  void accumulate(Product<T> product, bool is_first, Counts term_counts) const {
    const Scratch<T> part(is_first ? 0 : product.rows * product.columns);
    T* const total = is_first ? nullptr : std::exchange(product.c, part.data());
    multiply(product);
    recompute(product, term_counts);
    for (std::int64_t i = 0; !is_first && i < product.rows * product.columns; ++i) total[i] += part[i];
  }

  const Head<T>& head_;
  Matrix<T> g_;
  bool selective_;
  Scratch<bool> is_idle_;  ///< For each query: whether its whole gradient is selected zeros.
};

}  // namespace

template <class T>
void attend(const Head<T>& head, std::int64_t first, T* result) {
  const QueryBlock<T> block(head, first);
  block.drop_from(block.weights);
  const Product<T> mixed{block.queries, head.outputs,
                         block.keys,    block.matrix(block.weights).transposed(),
                         head.v,        result + first * head.outputs,
                         head.outputs};
  multiply(mixed);
  if (head.hides_any())
    recompute(mixed, [&](std::int64_t i, std::int64_t key, std::int64_t) { return !head.hides(first + i, key); });
}

template <class T>
void attend_backward(const Head<T>& head, const Matrix<T>& g, bool selective, const std::array<T*, 3>& gradients) {
  std::fill_n(gradients[1], head.keys * head.width, T{});
  std::fill_n(gradients[2], head.keys * head.outputs, T{});
  const BackwardPass<T> pass(head, g, selective);
  for (std::int64_t first = 0; first < head.queries; first += attention_block) pass.add_block(first, gradients);
  if (selective || head.hides_any()) pass.mark_selected(gradients);
}

template void attend(const Head<float>&, std::int64_t, float*);
template void attend(const Head<double>&, std::int64_t, double*);
template void attend_backward(const Head<float>&, const Matrix<float>&, bool, const std::array<float*, 3>&);
template void attend_backward(const Head<double>&, const Matrix<double>&, bool, const std::array<double*, 3>&);

}  // namespace pullback::kernels
#endif
