// Cuts a dataset into batches, and evaluates a user's loss function on them.
#pragma once

#include <pullback/fit.hpp>
#include <pullback/pool_allocator.hpp>

namespace pullback::detail {

using Batch = PoolVector<Tensor>;

/// One epoch's batches.
class Batches {
 public:
  /// `order` lists the rows, or is a placeholder for the dataset's own order.
  Batches(const Dataset& data, Batching batching, Tensor order = {});

  std::int64_t count() const { return (rows_ - 1) / size_ + 1; }
  std::int64_t rows_in(std::int64_t index) const { return std::min(size_, rows_ - index * size_); }
  /// With a team, this member's share of it. The lower ranks take the odd rows, and a share may be empty.
  Batch at(std::int64_t index, const Team* team = nullptr) const;

 private:
  const Dataset& data_;
  std::int64_t rows_;
  std::int64_t size_;
  Tensor order_;
};

/// Throws unless the loss function can take the batches of `data`, which the message calls `role`.
void check_fits(const Objective& objective, const Dataset& data, std::string_view role);

Evaluation loss_and_gradients(const Objective& objective, const Batch& batch);

/// The loss over all of `data`, with batches weighted by size.
double mean_loss(const Objective& objective, const Dataset& data, Batching batching, Team* team);

}  // namespace pullback::detail
