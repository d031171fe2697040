/// @file
/// Export to ONNX. Link to `pullback::onnx`.
#pragma once

#include <functional>
#include <pullback/tensor.hpp>
#include <string>
#include <vector>

namespace pullback::onnx {

/// Options of `write`.
struct Options {
  std::vector<std::string> input_names{};   ///< The default is "input", or "input0", "input1", ...
  std::vector<std::string> output_names{};  ///< Likewise "output".
  /// The axis of each input, but a scalar, whose extent may vary. `fixed_batch` keeps the examples' own.
  std::int64_t batch_axis = 0;
  bool fixed_batch = false;
};

/// Writes `function` in opset 17, with the current weights, as after `eval()`. The file may hold 2 GiB.
///
/// Only the shapes and dtypes of the examples are used. Throws if the function reads a value that depends on its
/// input, applies other ops at other batch sizes, or uses an op that has no export.
void write(const std::string& path, const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
           const std::vector<Tensor>& examples, const Options& options = {});

/// For one input and one output, such as a layer.
inline void write(const std::string& path, const std::function<Tensor(const Tensor&)>& function, const Tensor& example,
                  const Options& options = {}) {
  write(
      path, [&](const std::vector<Tensor>& inputs) { return std::vector{function(inputs[0])}; }, std::vector{example},
      options);
}

}  // namespace pullback::onnx
