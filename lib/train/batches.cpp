#include "train/batches.hpp"

#include <algorithm>
#include <pullback/ops/shapes.hpp>

#include "kernels/parallel.hpp"

namespace pullback::detail {

Batches::Batches(const Dataset& data, Batching batching, Tensor order)
    : data_(data),
      rows_(data.size()),
      size_(std::min(batching.size(), rows_)),
      count_(batching.drops_last() ? rows_ / size_ : kernels::divide_up(rows_, size_)),
      order_(std::move(order)) {}

Batch Batches::at(std::int64_t index, const Team* team) const {
  const std::int64_t first = index * size_, all_rows = std::min(size_, rows_ - first);
  std::int64_t begin = first, end = first + all_rows;
  if (team != nullptr) {
    begin = first + kernels::divide_up(all_rows * team->rank(), team->size());
    end = first + kernels::divide_up(all_rows * (team->rank() + 1), team->size());
  }
  Batch batch{{}, end - begin, all_rows};
  if (begin == end) begin = first, end = first + 1;
  const Tensor rows = order_.defined() ? slice(order_, 0, begin, end) : Tensor{};
  batch.tensors.reserve(data_.tensors().size());
  for (const Tensor& tensor : data_.tensors()) {
    batch.tensors.push_back(rows.defined()         ? take(tensor, rows, 0)
                            : end - begin == rows_ ? tensor
                                                   : slice(tensor, 0, begin, end));
  }
  return batch;
}

}  // namespace pullback::detail
