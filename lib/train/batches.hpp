// Cuts a dataset into batches.
#pragma once

#include <pullback/dataset.hpp>
#include <pullback/pool_allocator.hpp>
#include <pullback/team.hpp>

namespace pullback::detail {

struct Batch {
  PoolVector<Tensor> tensors;
  std::int64_t rows = 0;      ///< This process's. If it has none, the tensors hold the batch's first row.
  std::int64_t all_rows = 0;  ///< The whole team's.
};

/// One epoch's batches.
class Batches {
 public:
  /// `order` lists the rows, or is a placeholder for the dataset's own order.
  Batches(const Dataset& data, Batching batching, Tensor order = {});

  std::int64_t count() const { return count_; }

  /// With a team, this member's share of it. The lower ranks take the odd rows.
  Batch at(std::int64_t index, const Team* team = nullptr) const {
    Batch batch;
    return fill(batch, index, team), batch;
  }
  /// The same, in the arrays of the last batch where those are small and nothing else holds them.
  void fill(Batch& batch, std::int64_t index, const Team* team) const;

 private:
  const Dataset& data_;
  std::int64_t rows_;
  std::int64_t size_;
  std::int64_t count_;
  Tensor order_;
};

}  // namespace pullback::detail
