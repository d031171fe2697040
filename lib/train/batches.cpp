#include "train/batches.hpp"

#include <algorithm>
#include <cstring>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>

#include "base/parallel.hpp"
#include "core/op.hpp"

namespace pullback::detail {

Batches::Batches(const Dataset& data, Batching batching, Tensor order)
    : data_(data),
      rows_(data.size()),
      size_(std::min(batching.size(), rows_)),
      count_(batching.drops_last() ? rows_ / size_ : kernels::divide_up(rows_, size_)),
      order_(std::move(order)) {}

namespace {

/// Copies rows [begin, end) of `all`, in `order` if there is one. False if views or `take` would do better.
bool copy_rows(const Node& all, const Tensor& order, std::int64_t begin, std::int64_t end, Tensor& part) {
  const std::int64_t row = all.size / all.extent(0) * width_of(all.dtype), bytes = row * (end - begin);
  if (all.tracked || all.layout != Layout::contiguous || !all.is(ValueState::ready) || bytes == 0 ||
      bytes > (order.defined() ? 1 << 16 : 1 << 11))
    return false;
  const Node* own = Access::node(part);
  if (own == nullptr || own->op != nullptr || own->extent(0) != end - begin || !is_overwritable(*own)) {
    Shape shape = all.shape;
    shape.set(0, end - begin);
    own = &node_of(part = uninitialised(shape, all.dtype, "fit"));
    node_of(part).traits = all.traits & trait::chosen;
  }
  if (!order.defined()) {
    std::memcpy(own->data, all.elements<std::byte>() + begin * row, static_cast<std::size_t>(bytes));
    return true;
  }
  const std::int64_t* const rows = value_of(order, "fit").elements<std::int64_t>();
  for (std::int64_t i = begin; i < end; ++i)
    std::memcpy(own->elements<std::byte>() + (i - begin) * row, all.elements<std::byte>() + rows[i] * row,
                static_cast<std::size_t>(row));
  return true;
}

}  // namespace

kernels::Interval Batches::place(Batch& batch, std::int64_t index, const Team* team) const {
  const std::int64_t first = index * size_, all_rows = std::min(size_, rows_ - first);
  std::int64_t begin = first, end = first + all_rows;
  if (team != nullptr) {
    begin = first + kernels::divide_up(all_rows * team->rank(), team->size());
    end = first + kernels::divide_up(all_rows * (team->rank() + 1), team->size());
  }
  batch.rows = end - begin;
  batch.all_rows = all_rows;
  batch.source = this;
  batch.index = index;
  return begin == end ? kernels::Interval{first, first + 1} : kernels::Interval{begin, end};
}

Tensor Batches::rows_at(kernels::Interval positions) const {
  const auto [begin, end] = positions;
  return order_.defined() ? slice(order_, 0, begin, end) : arange(begin, end);
}

// The user's function has the same modes on any thread.
std::vector<Tensor> Batches::made(kernels::Interval positions, DType default_dtype) const {
  const ModeScope scope({.default_dtype = default_dtype});
  return data_.rows(rows_at(positions));
}

void Batches::fill(Batch& batch, std::int64_t index, const Team* team, bool looks_ahead) const {
  const auto [begin, end] = place(batch, index, team);
  if (data_.is_on_demand()) {
    if (next_index_ == index) making_next_->wait();
    making_next_.reset();
    if (std::exchange(next_index_, -1) != index) next_ = made({begin, end}, modes.default_dtype);
    batch.tensors.assign(next_.begin(), next_.end());
    if (Batch later; looks_ahead && index + 1 < count_) {
      making_next_.emplace(
          [this, rows = place(later, index + 1, team), dtype = modes.default_dtype] { next_ = made(rows, dtype); });
      next_index_ = index + 1;
    }
    return;
  }
  batch.tensors.resize(data_.tensors().size());
  for (auto part = batch.tensors.begin(); const Tensor& tensor : data_.tensors()) {
    if (!order_.defined() && end - begin == rows_) {
      *part = tensor;
    } else if (!copy_rows(node_of(tensor), order_, begin, end, *part)) {
      *part = {};
      *part = order_.defined() ? take(tensor, slice(order_, 0, begin, end), 0) : slice(tensor, 0, begin, end);
    }
    ++part;
  }
}

}  // namespace pullback::detail
