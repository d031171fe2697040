// A function of one sample, made into one of a batch.
#pragma once

#include <pullback/transforms.hpp>

#include "program/program.hpp"

namespace pullback::detail {

class BatchedFunction {
 public:
  /// Calls `function` once, on tensors that are like one sample of each of `batches` but have no elements.
  BatchedFunction(const TensorFunction& function, std::span<const Tensor> batches);

  /// For batches that differ from the first ones only in their elements and their size.
  std::vector<Tensor> operator()(std::span<const Tensor> batches) const;

  /// A batch size at which products are fast and memory is bounded.
  std::int64_t best_batch_size() const;

 private:
  Program program_;
  std::vector<bool> is_needed_;
  std::vector<bool> is_tracked_;  // Whether a derivative of an output can reach it.
  std::vector<Program::Id> last_reader_;
};

}  // namespace pullback::detail
