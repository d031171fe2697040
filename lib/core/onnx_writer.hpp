// What an op needs in order to write itself in ONNX's opset 17. The optional component implements it.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "core/node.hpp"

namespace pullback::detail {

class Subprogram;

class OnnxWriter {
 public:
  /// Of a value in the exported graph.
  using Name = std::string;
  using Integers = std::vector<std::int64_t>;
  using Settings = std::vector<std::pair<std::string, std::variant<std::int64_t, Integers>>>;

  /// The op that is being written, and its inputs.
  virtual const Node& node() const = 0;
  virtual const std::vector<Name>& inputs() const = 0;

  virtual Name add(std::string_view type, const std::vector<Name>& inputs, const Settings& settings = {}) = 0;
  virtual Name cast(const Name& value, DType dtype) = 0;
  /// A scalar of the dtype of the op's last input.
  virtual Name number(double value) = 0;
  /// An i64 vector. `of` is called for the op at several batch sizes, so the result may follow the batch.
  virtual Name integers(const std::function<Integers(const Node&)>& of) = 0;

  using Names = std::vector<Name>;
  /// A graph that is an attribute of a node. It may use the values of the graphs around it.
  struct Subgraph {
    std::string attribute;
    std::vector<std::pair<DType, std::size_t>> inputs{}, outputs{};  ///< With their ranks.
    std::function<Names(const Names& inputs)> write{};
  };
  /// A node that holds graphs. Returns its outputs.
  virtual Names add_with_graphs(std::string_view type, const Names& inputs, std::size_t outputs,
                                const std::vector<Subgraph>& graphs, const Settings& settings = {}) = 0;
  /// Within such a graph: writes the op's program number `which`, and gives its outputs.
  virtual Names write_program(std::size_t which, const Names& arguments) = 0;

  const Name& x(std::size_t i = 0) const { return inputs()[i]; }
  Name integer(std::int64_t value) {
    return integers([=](const Node&) { return Integers{value}; });
  }
  Name shape() {
    return integers([](const Node& op) { return Integers(op.shape.begin(), op.shape.end()); });
  }
  Name in_own_shape(const Name& value) { return add("Reshape", {value, shape()}, {{"allowzero", 1}}); }

 protected:
  ~OnnxWriter() = default;
};

/// One ONNX op on the same inputs, or a function that writes several. With neither, the op's expansion is used.
struct OnnxExport {
  std::string_view type{};
  OnnxWriter::Name (*write)(OnnxWriter& w) = nullptr;
  bool needs_numbers = false;  ///< The ONNX ops take no booleans, so those go through as f32.
};

}  // namespace pullback::detail
