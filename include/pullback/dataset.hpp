/// @file
/// Samples to train on, how they are batched, and how they are scaled.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <pullback/tensor.hpp>
#include <span>
#include <vector>

namespace pullback {

/// How `Dataset::on_demand` may call its function.
struct OnDemandOptions {
  /// Whether several threads may call it at once. `fit` then makes as many batches ahead as there are threads.
  bool thread_safe = false;
};

/// Tensors with one sample in each row: `Dataset{x, y}`. Throws unless their first axes agree.
class Dataset {
 public:
  /// No samples.
  Dataset() = default;
  Dataset(std::initializer_list<Tensor> tensors) : Dataset(std::vector<Tensor>(tensors)) {}
  explicit Dataset(std::vector<Tensor> tensors);

  /// Sample numbers, for samples that are kept elsewhere, such as trees.
  static Dataset indices(Index count) { return indices(0, count); }
  static Dataset indices(Index begin, Index end);

  /// Gives the tensors of the samples with these numbers, one in each row.
  using Maker = std::function<std::vector<Tensor>(std::span<const std::int64_t> samples)>;
  /// Samples that are made when they are needed. `fit` asks for each batch while it trains on the one before, on
  /// another thread, but never twice at once unless the options allow it. A member of a team asks only for its own
  /// share.
  static Dataset on_demand(Index count, Maker maker, const OnDemandOptions& options = {});

  /// The tensors of the samples at these i64 positions.
  std::vector<Tensor> rows(const Tensor& positions) const;
  bool is_on_demand() const { return static_cast<bool>(maker_); }
  /// Those that `on_demand` was given.
  const OnDemandOptions& on_demand_options() const { return options_; }

  /// The number of samples.
  std::int64_t size() const { return tensors_.empty() ? 0 : tensors_.front().shape()[0]; }
  /// If it is made on demand, these are the samples' numbers.
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  Maker maker_;
  OnDemandOptions options_;
};

/// How many samples go into one update. The last batch of an epoch may be short.
class Batching {
 public:
  static Batching stochastic() { return Batching(1); }
  /// Throws unless `size` is positive.
  static Batching mini_batch(Index size);
  static Batching full() { return Batching(INT64_MAX); }

  /// The same, but an epoch leaves out the samples of a short last batch. Validation still sees all.
  [[nodiscard]] Batching drop_last() const {
    Batching dropping = *this;
    dropping.drops_last_ = true;
    return dropping;
  }
  bool drops_last() const { return drops_last_; }

  /// The most samples in a batch.
  std::int64_t size() const { return size_; }

 private:
  explicit Batching(std::int64_t size) : size_(size) {}
  std::int64_t size_;
  bool drops_last_ = false;
};

/// Maps each column x to (x − offset) / scale. Make it from the training rows, and apply it to all.
/// A column that is constant, or differs only by rounding, gets a scale of 1.
struct Scaler {
  /// To mean 0 and population deviation 1. Throws if there are no rows, or a value is not finite.
  static Scaler standard(const Tensor& rows);
  /// To the range [0, 1].
  static Scaler min_max(const Tensor& rows);

  /// Both keep a float tensor's dtype, and throw if its columns are not those that the scaler was made from.
  Tensor apply(const Tensor& rows) const;
  Tensor invert(const Tensor& rows) const;

  Tensor offset;  ///< f64, with the shape of one row.
  Tensor scale;
};

}  // namespace pullback
