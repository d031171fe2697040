#include <pullback/creation.hpp>
#include <pullback/dataset.hpp>
#include <pullback/ops/shapes.hpp>

#include <mutex>
#include "core/node.hpp"
#include "core/option_checks.hpp"

namespace pullback {

using namespace detail;

Dataset::Dataset(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {
  for (const Tensor& tensor : tensors_) {
    const Node& node = node_of(tensor, "Dataset");
    if (node.rank() == 0) fail("Dataset", "each tensor needs a first axis of samples, but one is ", node);
    if (node.extent(0) != size())
      fail("Dataset", "the numbers of rows differ: ", node_of(tensors_.front()), " and ", node);
  }
}

Dataset Dataset::indices(Index begin, Index end) {
  if (begin < 0 || end < begin) fail("Dataset", "[", begin, ", ", end, ") is not a range of sample numbers");
  return {arange(begin.value, end.value)};
}

Dataset Dataset::on_demand(Index count, Maker maker, const OnDemandOptions& options) {
  if (!maker) fail("Dataset", "on_demand needs a function");
  Dataset data = indices(count);
  data.options_ = options;
  // Copies of the dataset call one and the same function.
  const auto shared = std::make_shared<std::pair<std::mutex, Maker>>();
  shared->second = std::move(maker);
  data.maker_ = [shared, options](std::span<const std::int64_t> samples) {
    if (options.thread_safe) return shared->second(samples);
    const std::lock_guard lock(shared->first);
    return shared->second(samples);
  };
  return data;
}

std::vector<Tensor> Dataset::rows(const Tensor& positions) const {
  if (node_of(positions, "Dataset").rank() != 1)
    fail("Dataset", "the positions must be a vector, but are ", node_of(positions));
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors_) parts.push_back(take(tensor, positions, 0));
  if (!maker_) return parts;
  const Dataset made(maker_(parts[0].to_vector<std::int64_t>()));
  if (made.size() != positions.size())
    fail("Dataset", "its function was asked for ", positions.size(), " samples, but made ", made.size());
  return made.tensors_;
}

Batching Batching::mini_batch(Index size) {
  check_positive("mini_batch", "the size", size);
  return Batching(size);
}

}  // namespace pullback
