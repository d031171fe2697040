// Applies the batches of a schedule, as ordinary ops.
#pragma once

#include "batching/schedule.hpp"

namespace pullback::detail {

/// The ops make an eager graph of their own, so the backward pass of a batch is batched too.
class BatchedRun {
 public:
  explicit BatchedRun(const Schedule& schedule);

  /// The result of one of the graphs.
  Tensor result(std::size_t graph) const;
  /// The sum of all their results, each of which has one element.
  Tensor sum_of_results() const;

 private:
  using Id = Schedule::Id;

  /// A row of a batch, or a whole tensor.
  struct BatchRow {
    static constexpr Id whole = Schedule::none;
    bool operator==(const BatchRow&) const = default;

    Node* tensor;
    Id row;
  };

  struct BatchResult {
    Tensor tensor;
    bool is_batched;  ///< Otherwise the members all had the same operands, and share one result.
    Id last_reader;
  };

  BatchRow source_of(Id item) const;
  Tensor applied(std::span<const Id> members);
  /// With a row for each.
  static Tensor gathered(std::span<const BatchRow> sources);

  const Schedule& schedule_;
  PoolVector<BatchResult> values_;
};

}  // namespace pullback::detail
