// One call of a function, on inputs that have shapes but no values.
#pragma once

#include <functional>

#include "core/node_map.hpp"
#include "core/op.hpp"

namespace pullback::detail {

class Trace final : private Recorder {
 public:
  using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  /// The inputs come first, and each value after those that it reads. What no input reaches is really computed.
  struct Value {
    Tensor tensor;
    std::vector<std::size_t> inputs{};  ///< None for a leaf. For an expanded op, only the value that stands for it.
    bool expanded = false;

    const Node& node() const { return *Access::node(tensor); }
  };

  /// The examples have the shapes to use.
  Trace(const Function& function, const std::vector<std::pair<Shape, DType>>& examples);

  std::vector<Value> values;
  std::vector<std::size_t> outputs;

 private:
  void record(Node& result, Inputs inputs) override;
  std::size_t index_of(Node& node);

  NodeMap indices_;
};

inline bool has_export(const Op& op) { return !op.onnx.type.empty() || op.onnx.write != nullptr; }

}  // namespace pullback::detail
