#include <pullback/creation.hpp>
#include <pullback/dataset.hpp>

#include "core/node.hpp"
#include "core/settings.hpp"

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

Batching Batching::mini_batch(Index size) {
  check_positive("mini_batch", "the size", size);
  return Batching(size);
}

}  // namespace pullback
