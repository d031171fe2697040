// Cuts a dataset into batches.
#pragma once

#include <list>
#include <optional>
#include <pullback/dataset.hpp>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/team.hpp>

#include "base/parallel.hpp"

namespace pullback::detail {

class Batches;

struct Batch {
  PoolVector<Tensor> tensors;
  std::int64_t rows = 0;            ///< This process's. If it has none, the tensors hold the batch's first row.
  std::int64_t all_rows = 0;        ///< The whole team's.
  const Batches* source = nullptr;  ///< With `index`, how a member of a team gets all the rows.
  std::int64_t index = 0;
};

/// One epoch's batches.
class Batches {
 public:
  /// `order` lists the rows, or is undefined for the dataset's own order.
  Batches(const Dataset& data, Batching batching, Tensor order = {});

  std::int64_t count() const { return count_; }

  /// With a team, this member's share of it. The lower ranks take the odd rows.
  Batch at(std::int64_t index, const Team* team = nullptr) const {
    Batch batch;
    fill(batch, index, team, false);
    return batch;
  }
  /// Makes a batch in the arrays of the last one where those are small and nothing else holds them.
  /// If the data are made on demand, it also starts on the next batches.
  void fill(Batch& batch, std::int64_t index, const Team* team, bool looks_ahead = true) const;

  /// Sets only the batch's counts, and returns the positions of its rows in the order.
  kernels::Interval place(Batch& batch, std::int64_t index, const Team* team) const;
  /// The numbers of the rows at those positions.
  Tensor rows_at(kernels::Interval positions) const;

 private:
  /// A batch that another thread makes.
  struct Coming {
    std::int64_t index;
    std::vector<Tensor> tensors{};
    std::optional<kernels::Background> making{};
  };

  std::vector<Tensor> made(kernels::Interval positions, DType default_dtype) const;
  std::vector<Tensor> take_made(std::int64_t index, kernels::Interval positions) const;
  void start_those_after(std::int64_t index, const Team* team) const;

  const Dataset& data_;
  std::int64_t rows_;
  std::int64_t size_;
  std::int64_t count_;
  Tensor order_;
  mutable std::list<Coming> coming_;  // In order, with no gaps.
};

}  // namespace pullback::detail
