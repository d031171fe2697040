#include "train/batches.hpp"

#include <pullback/autodiff.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/op.hpp"

namespace pullback::detail {
namespace {

Tensor checked_loss(Tensor loss) {
  if (node_of(loss, "fit").size != 1)
    fail("fit", "the loss function must return one number, but returned ", node_of(loss));
  return loss;
}

}  // namespace

Batches::Batches(const Dataset& data, Batching batching, Tensor order)
    : data_(data), rows_(data.size()), size_(std::min(batching.size(), rows_)), order_(std::move(order)) {}

Batch Batches::at(std::int64_t index, const Team* team) const {
  std::int64_t begin = index * size_, end = begin + rows_in(index);
  if (team != nullptr) {
    end = begin + kernels::divide_up(rows_in(index) * (team->rank() + 1), team->size());
    begin += kernels::divide_up(rows_in(index) * team->rank(), team->size());
  }
  const Tensor rows = order_.defined() ? slice(order_, 0, begin, end) : Tensor{};
  Batch batch;
  batch.reserve(data_.tensors().size());
  for (const Tensor& tensor : data_.tensors()) {
    batch.push_back(rows.defined()         ? take(tensor, rows, 0)
                    : end - begin == rows_ ? tensor
                                           : slice(tensor, 0, begin, end));
  }
  return batch;
}

void check_fits(const Objective& objective, const Dataset& data, std::string_view role) {
  const std::vector<Tensor>& tensors = data.tensors();
  if (data.size() == 0) fail("fit", role, " has no samples");
  if (objective.of_sample && (tensors.size() != 1 || tensors[0].dtype() != i64 || tensors[0].rank() != 1)) {
    fail("fit", "the loss function takes a sample's number, so ", role, " must be Dataset::indices");
  }
  if (objective.tensors != 0 && objective.tensors != tensors.size()) {
    fail("fit", "the loss function takes ", objective.tensors, " tensors, but ", role, " has ", tensors.size());
  }
}

Evaluation loss_and_gradients(const Objective& objective, const Batch& batch) {
  if (objective.of_batch) return checked_loss(objective.of_batch(batch));
  const auto samples = batch[0].to_vector<std::size_t>();
  Evaluation total = sum_gradients(samples.size(), [&](std::size_t i) { return objective.of_sample(samples[i]); });
  total /= static_cast<double>(samples.size());
  total.loss /= samples.size();
  return total;
}

// Graphs are still built, because a loss may take derivatives of its own.
double mean_loss(const Objective& objective, const Dataset& data, Batching batching, Team* team) {
  const ModeScope scope(modes);
  modes.evaluating = true;
  double total = 0;
  const Batches batches(data, batching);
  for (std::int64_t i = 0; i < batches.count(); ++i) {
    const Batch batch = batches.at(i, team);
    const std::int64_t rows = batch[0].shape()[0];
    if (objective.of_sample) {
      for (const std::size_t sample : batch[0].to_vector<std::size_t>())
        total += checked_loss(objective.of_sample(sample)).item();
    } else if (rows > 0) {
      total += checked_loss(objective.of_batch(batch)).item() * static_cast<double>(rows);
    }
  }
  if (team != nullptr) team->sum({&total, 1});
  return total / static_cast<double>(data.size());
}

}  // namespace pullback::detail
