/// @file
/// @ingroup topic_onnx
/// Reading and writing ONNX models. Link to `pullback::onnx`.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/nn/module.hpp>
#include <pullback/tensor.hpp>
#include <string>
#include <vector>

namespace pullback::detail::importing {
struct Graph;
struct Value;
}  // namespace pullback::detail::importing

namespace pullback::onnx {

/// An input, as a model's file declares it.
struct Input {
  std::string name;  ///< The name under which a call must give it.
  DType dtype;       ///< The type of its elements. Every integer type is `i64`.
  /// Its extents, with −1 for an axis that may have any. There is none if the file leaves even the rank open.
  std::optional<std::vector<std::int64_t>> shape;
};

/// Options of `read`.
struct ReadOptions {
  /// Stored floats to train as they stand, whatever the file says of them or does with them, such as a learned scalar.
  /// Each is named as in the file or, for PyTorch's exports, as in the original model.
  std::vector<std::string> also_parameters{};
  /// For a model that will not be trained. It has no parameters, and keeps a second copy of each matrix in the order
  /// that products read it. The results have the same bits, and come sooner.
  bool constant_weights = false;
  /// In place of the file's outputs: any values of its main graph, such as `Model::inner_names` lists. Nodes that they
  /// do not need are not run, and need not be supported.
  std::vector<std::string> outputs{};
  std::uint64_t seed = 0;  ///< The seed of the generator from which the random operators draw.
};

/// A model that was read from a file. Its stored arrays are parameters, under the names that the file gives them.
///
/// Only those that were learned are trained. The others, such as masks and the copies of a tied weight, start frozen
/// and get no gradient. A backward pass throws if it reaches a weight that the exporter has merged with another or
/// changed.
class Model : public nn::Layer {
 public:
  /// Takes the inputs by name, and gives every output. Throws if one is missing, unknown or of the wrong form.
  std::map<std::string, Tensor> operator()(const std::map<std::string, Tensor>& inputs) const;

  /// Runs a model that has one input and one output.
  Tensor forward(const Tensor& x) const override;
  using Layer::operator();

  /// The inputs that each call must give, in the file's order.
  const std::vector<Input>& inputs() const;
  /// The inputs for which the file stores a default. A call may give these too.
  const std::vector<Input>& optional_inputs() const;
  /// The names of the outputs, in the file's order.
  const std::vector<std::string>& output_names() const;

  /// The names of all that the nodes of its main graph give, in order. `ReadOptions::outputs` takes any of them.
  const std::vector<std::string>& inner_names() const;

  /// A copy of the model with its own parameters and buffers, as `nn::clone` makes it.
  [[nodiscard]] Model clone() const { return nn::clone(*this); }

 private:
  friend Model read(const std::string& path, const ReadOptions& options);
  friend void write(const std::string& path, const Model& model);
  friend std::ostream& operator<<(std::ostream& stream, const Model& model);

  Model(detail::importing::Graph graph, Rng seed);
  detail::PoolVector<detail::importing::Value> stored_values() const;

  std::shared_ptr<const detail::importing::Graph> graph_;
  std::vector<Parameter> parameters_;
  std::vector<nn::Buffer> buffers_;
  nn::Generator generator_;
};

/// Lists each tensor that the model's file stores, with its role in training.
std::ostream& operator<<(std::ostream& stream, const Model& model);

/// Reads a model of up to 2 GiB, and any weights that it keeps in other files within its own folder.
/// Throws if a file is damaged, or names the operators, the attribute or the type that is not supported.
[[nodiscard]] Model read(const std::string& path, const ReadOptions& options = {});

/// Writes the graph that was read, with the model's current weights, as one file of up to 2 GiB.
void write(const std::string& path, const Model& model);

/// Options of `write`.
struct Options {
  /// The inputs' names. The default is "input", or "input0", "input1" and so on.
  std::vector<std::string> input_names{};
  /// The outputs' names. The default is "output", or "output0", "output1" and so on.
  std::vector<std::string> output_names{};
  /// The axis of each input, but a scalar, whose extent may vary.
  std::int64_t batch_axis = 0;
  bool fixed_batch = false;  ///< Keeps the extents that the examples have, so that no axis may vary.
  /// In place of `batch_axis` and `fixed_batch`: the batch axis of each input, or `unbatched` for one whose shape is
  /// fixed.
  std::vector<std::optional<std::int64_t>> batch_axes{};
  /// In place of the other options on axes: for each input, the names of its first axes. An axis with a name may have
  /// any extent, which is the same wherever that name is. One with "" or with no entry is fixed. There may be five
  /// different names.
  std::vector<std::vector<std::string>> free_axes{};
};

/// Writes `function` in opset 17, with the current weights, as after `eval()`. The file may hold 2 GiB.
///
/// Only the shapes and dtypes of the examples are used. Throws if the function reads a value that depends on its
/// input, applies other ops at other sizes of its free axes, or uses an op that has no export.
void write(const std::string& path, const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
           const std::vector<Tensor>& examples, const Options& options = {});

/// Writes a function of one input and one output, such as a layer, in opset 17, as after `eval()`. Only the shape and
/// dtype of the example are used.
inline void write(const std::string& path, const std::function<Tensor(const Tensor&)>& function, const Tensor& example,
                  const Options& options = {}) {
  write(
      path, [&](const std::vector<Tensor>& inputs) { return std::vector{function(inputs[0])}; }, std::vector{example},
      options);
}

}  // namespace pullback::onnx
