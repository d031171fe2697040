/// @file
/// @ingroup topic_fit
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
  /// A dataset with no samples.
  Dataset() = default;
  /// Holds the tensors of a list in braces. Throws unless they all have a first axis of the same extent.
  Dataset(std::initializer_list<Tensor> tensors) : Dataset(std::vector<Tensor>(tensors)) {}
  /// Holds the tensors of a vector. Throws unless they all have a first axis of the same extent.
  explicit Dataset(std::vector<Tensor> tensors);

  /// The sample numbers from 0 up to `count`, for samples that are kept elsewhere, such as trees.
  static Dataset indices(Index count) { return indices(0, count); }
  /// The sample numbers from `begin` up to but not including `end`. Throws unless 0 ≤ begin ≤ end.
  static Dataset indices(Index begin, Index end);

  /// Gives the tensors of the samples with these numbers, one in each row.
  using Maker = std::function<std::vector<Tensor>(std::span<const std::int64_t> samples)>;
  /// Samples that are made when they are needed. `fit` asks for each batch while it trains on the one before, on
  /// another thread, but never twice at once unless the options allow it. A member of a team asks only for its own
  /// share.
  static Dataset on_demand(Index count, Maker maker, const OnDemandOptions& options = {});

  /// The tensors of the samples at these i64 positions.
  std::vector<Tensor> rows(const Tensor& positions) const;
  /// Whether it came from `on_demand`, and so makes its samples when they are asked for.
  bool is_on_demand() const { return static_cast<bool>(maker_); }
  /// The options that `on_demand` was given, or the defaults for any other dataset.
  const OnDemandOptions& on_demand_options() const { return options_; }

  /// The number of samples.
  std::int64_t size() const { return tensors_.empty() ? 0 : tensors_.front().shape()[0]; }
  /// The tensors that it holds. For a dataset that is made on demand, this is one tensor of sample numbers.
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  Maker maker_;
  OnDemandOptions options_;
};

/// How many samples go into one update. The last batch of an epoch may be short.
class Batching {
 public:
  /// One sample in each update.
  static Batching stochastic() { return Batching(1); }
  /// `size` samples in each update. Throws unless `size` is positive.
  static Batching mini_batch(Index size);
  /// All the samples in one update, so that an epoch is one step.
  static Batching full() { return Batching(INT64_MAX); }

  /// A copy with which an epoch leaves out the samples of a short last batch. Validation still sees all.
  [[nodiscard]] Batching drop_last() const {
    Batching dropping = *this;
    dropping.drops_last_ = true;
    return dropping;
  }
  /// Whether an epoch leaves out a short last batch, as `drop_last` asks.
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
  /// The scaler that takes each column of `rows` to mean 0 and population deviation 1. Throws if there are no rows, or
  /// a value is not finite.
  static Scaler standard(const Tensor& rows);
  /// The scaler that takes each column of `rows` to the range [0, 1]. Throws if there are no rows, or a value is not
  /// finite.
  static Scaler min_max(const Tensor& rows);

  /// (rows − offset) / scale. The result is f32 for floats of up to 32 bits, and otherwise f64. Throws if the columns
  /// are not those that the scaler was made from.
  Tensor apply(const Tensor& rows) const;
  /// rows · scale + offset, which undoes `apply`. The result is f32 for floats of up to 32 bits, and otherwise f64.
  /// Throws if the columns are not those that the scaler was made from.
  Tensor invert(const Tensor& rows) const;

  Tensor offset;  ///< What is subtracted from each column. It is f64, with the shape of one row.
  Tensor scale;   ///< What each column is then divided by. It is f64, with the shape of one row.
};

}  // namespace pullback
