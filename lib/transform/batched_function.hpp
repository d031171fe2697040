// A function of one sample, made into one of a batch.
#pragma once

#include <pullback/transforms.hpp>

#include "program/subprogram.hpp"

namespace pullback::detail {

class BatchedFunction {
 public:
  /// Calls `function` once, on tensors that are like one sample of each of `batches` but have no elements.
  BatchedFunction(const TensorFunction& function, std::span<const Tensor> batches);

  /// For batches that differ from the first ones only in their elements and their size.
  Tensors operator()(std::span<const Tensor> batches) const;

  /// A batch size at which products are fast and memory is bounded.
  std::int64_t best_batch_size() const;

 private:
  Program program_;   // Its first argument is the number of the sample.
  Flags is_tracked_;  // Whether a derivative of an output can reach it.
  std::optional<std::int64_t> size_drawn_for_;
};

/// The outputs of a subprogram for `size` samples. An argument or output that differs between them has one more axis in
/// front.
Tensors batched_outputs(const Subprogram& subprogram, Tensors arguments, std::int64_t size);

/// A stand-in for each argument of a subprogram, for a batch of `size` where `is_batched` says so.
Tensors batched_stand_ins(const Subprogram& subprogram, const Flags& is_batched, std::int64_t size);

/// The subprogram for such a batch. Every output has the batch axis.
SubprogramPtr batched_subprogram(const Subprogram& subprogram, const Flags& is_batched, std::int64_t size);

/// A vector with a flag for each sample, in a shape that broadcasts against `batch`.
Tensor along_first_axis(const Tensor& flags, const Tensor& batch);

/// Gives each sample whose flag is not set the batched `arguments` of one whose flag is. A subprogram that runs for the
/// whole batch then meets nothing that it would not have met anyway, and so cannot throw for a sample that should not
/// run.
void copy_from_active_sample(const Tensor& is_active, const Flags& is_batched, Tensors& arguments);

}  // namespace pullback::detail
