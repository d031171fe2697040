// The training steps that are timed on a device. jax_steps.py and pytorch_steps.py have the same ones.
#pragma once

#include <functional>
#include <memory>
#include <pullback/pullback.hpp>
#include <string>

namespace pullback::bench {

struct DeviceWorkload {
  /// Throws for an unknown name.
  explicit DeviceWorkload(const std::string& name);

  std::function<Tensor(const Tensor& inputs, const Tensor& targets)> loss;
  std::unique_ptr<optim::Optimizer> optimizer;
  std::int64_t rows = 0;     ///< In a batch.
  std::int64_t batches = 0;  ///< In an epoch.
  std::function<Dataset(std::int64_t samples)> data;
};

}  // namespace pullback::bench
