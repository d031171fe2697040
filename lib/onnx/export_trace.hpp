// One call of the function that is being exported.
#pragma once

#include <map>
#include <pullback/pullback.hpp>

#include "core/op.hpp"
#include "program/program.hpp"

namespace pullback::detail {

inline bool has_export(const Op& op) {
  return !op.onnx.type.empty() || op.onnx.write != nullptr || (op.several != nullptr && op.several->onnx != nullptr);
}

/// An RNN, GRU or LSTM node, which gives the same results as some steps of the trace.
struct RecurrentNode {
  std::string type;
  std::string activation;  ///< Only for an RNN.
  bool is_reversed;
  OnnxWriter::Settings settings;
  std::vector<Program::Id> inputs, results;  ///< In ONNX's order. An input may be absent.
};

struct ExportTrace : Program {
  const RecurrentNode* node_that_gives(Id id) const {
    const auto found = recurrent.lower_bound(id);
    return found != recurrent.end() && found->second.results[0] <= id ? &found->second : nullptr;
  }

  std::map<Id, RecurrentNode> recurrent;  ///< By the last of its results, which follow one another.
};

/// As after eval(), and with each float argument a variable. What no argument reaches is really computed.
ExportTrace traced(const TensorFunction& function, const std::vector<std::pair<Shape, DType>>& examples);

/// The trace of a program that an op holds.
ExportTrace traced(const Subprogram& subprogram);

}  // namespace pullback::detail
