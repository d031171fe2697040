// The loss of a whole batch, as a formula of terms that each part of the batch adds to.
//
// A mean over the rows is one term, and needs no formula. A mean over tokens is a quotient of two terms. In general the
// loss is F(t₁, t₂, ...), where each t is a weighted sum over the parts. Its gradient is then that of Σ (∂F/∂t) t.
#pragma once

#include "train/loss_watcher.hpp"

namespace pullback::detail {

/// How a sum or a constant in a tail follows the rows, as the numbers in `sum / rows` and `sum * (1 / rows)` do.
enum class Growth : std::uint8_t { none, proportional, reciprocal };

class LossFormula {
 public:
  /// That of a mean over the rows.
  LossFormula() : terms_(1) {}
  /// `growth` has an entry for each value of the tail.
  LossFormula(const Tail& tail, std::span<const Growth> growth);

  bool is_mean() const { return steps_.empty() && terms_[0].joining == Joining::by_rows; }
  /// Parts can be joined only if theirs are equal.
  std::uint64_t digest() const { return digest_; }

  /// What one part adds to each term, from the tail that this formula was made from.
  PoolVector<Tensor> terms_in(const Tail& tail) const;
  /// The factor on a part's term in the whole batch's.
  double weight(std::size_t term, std::int64_t rows, std::int64_t all_rows) const;

  /// Adds a part's terms to `totals`, which are f64 and start empty.
  void add(PoolVector<Tensor>& totals, std::span<const Tensor> terms, std::int64_t rows) const;
  /// The whole batch's loss. That of a single term stays f64.
  Tensor value(std::span<const Tensor> totals, std::int64_t all_rows) const;
  /// Its derivative by each tracked term, with undefined tensors for the others.
  PoolVector<Tensor> slopes(std::span<const Tensor> totals, std::int64_t all_rows) const;
  std::size_t tracked_terms() const;

 private:
  enum class Joining : std::uint8_t { by_rows, added, reciprocals_added };
  struct Term {
    std::uint32_t place = 0;  ///< In the tail.
    Joining joining = Joining::by_rows;
    DType dtype = f64;
    bool is_tracked = true;
  };
  /// Values are numbered with the terms first, and then the steps.
  struct Operation {
    const Op* op;
    Attributes attributes;
    Shape shape;
    PoolVector<std::uint32_t> inputs;
  };

  PoolVector<Tensor> whole_terms(std::span<const Tensor> totals, std::int64_t all_rows) const;
  Tensor applied_to(PoolVector<Tensor> values) const;

  PoolVector<Term> terms_;
  PoolVector<Operation> steps_;
  std::uint64_t digest_ = 0;
};

}  // namespace pullback::detail
