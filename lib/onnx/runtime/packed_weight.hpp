// A matrix that never changes, so that products need to rearrange it only once.
#pragma once

#include <mutex>
#include <optional>
#include <pullback/ops/shapes.hpp>

#include "ops/linalg/matmul.hpp"

namespace pullback::detail::importing {

class PackedWeight {
 public:
  explicit PackedWeight(Tensor weight) : weight_(std::move(weight)) {}

  /// `a` times the matrix or its transpose, with the bits that `matmul` gives. The first such product packs it.
  Tensor after(const Tensor& a, bool is_transposed) {
    std::optional<RepeatedFactor>& kept = factors_[is_transposed ? 1 : 0];
    std::unique_lock lock(mutex_);
    if (!kept) {
      // Packing uses the thread pool, where a thread that waits may take up another call of the model.
      lock.unlock();
      const ModeScope outside_any_trace({.tracking = false});
      RepeatedFactor made(is_transposed ? transpose(weight_) : weight_);
      lock.lock();
      if (!kept) kept.emplace(std::move(made));
    }
    lock.unlock();
    return kept->after(a);
  }

 private:
  Tensor weight_;
  std::mutex mutex_;
  std::array<std::optional<RepeatedFactor>, 2> factors_;
};

}  // namespace pullback::detail::importing
