#include "train/batches.hpp"

#include <algorithm>
#include <cstring>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/runtime.hpp>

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
    part = uninitialised(shape, all.dtype, "fit");
    own = &node_of(part);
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

std::vector<Tensor> Batches::take_made(std::int64_t index, kernels::Interval positions) const {
  if (coming_.empty() || coming_.front().index != index) {
    coming_.clear();
    return made(positions, modes.default_dtype);
  }
  coming_.front().making->wait();
  std::vector<Tensor> tensors = std::move(coming_.front().tensors);
  coming_.pop_front();
  return tensors;
}

void Batches::start_those_after(std::int64_t index, const Team* team) const {
  const std::int64_t last = std::min(index + (data_.on_demand_options().thread_safe ? threads() : 1), count_ - 1);
  for (std::int64_t next = index + 1 + std::ssize(coming_); next <= last; ++next) {
    Batch later;
    Coming& coming = coming_.emplace_back();
    coming.index = next;
    coming.making.emplace([this, &coming, rows = place(later, next, team), dtype = modes.default_dtype] {
      coming.tensors = made(rows, dtype);
    });
  }
}

void Batches::fill(Batch& batch, std::int64_t index, const Team* team, bool looks_ahead) const {
  const auto [begin, end] = place(batch, index, team);
  if (data_.is_on_demand()) {
    const std::vector<Tensor> tensors = take_made(index, {begin, end});
    batch.tensors.assign(tensors.begin(), tensors.end());
    if (looks_ahead) start_those_after(index, team);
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
