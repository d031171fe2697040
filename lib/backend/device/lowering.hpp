// Writes a program in StableHLO.
#pragma once

#include "core/lowered_op.hpp"
#include "program/program.hpp"

namespace pullback::detail {

struct LoweringOptions {
  Precision precision = Precision::full;
  bool has_cudnn_attention = false;
  /// Whether products apply selected zeros, which takes five products in place of one. Without it, a value may be NaN
  /// where the CPU's is not, and is otherwise the same.
  bool is_careful = false;
  bool are_leaves_spoilt = false;  ///< Whether they may hold such a NaN, as the state of a loop may.
};

struct LoweredProgram {
  struct Output {
    hlo::Value value;
    bool may_be_spoilt;  ///< If it holds a NaN, only the careful form can say whether it should.
  };

  std::vector<Output> outputs;
  hlo::Values failures;  ///< Scalar flags. If any is set, an op would have thrown on the CPU.
  hlo::Values doubts;    ///< If any is set, such a NaN may have gone into a comparison, and so left no trace.
  bool has_plain_products = false;        ///< Whether the careful form is another.
  std::vector<Program::Id> fixed_leaves;  ///< The text depends on the numbers that these stand for.
};

/// The values that the outputs and the checks need.
std::vector<bool> needed_values(const Program& program);

/// Appends the ops to `function`. `leaves` has a value for each leaf that is needed.
/// Throws if an op has neither a form in StableHLO nor an expansion.
LoweredProgram lower(const Program& program, const hlo::Values& leaves, hlo::Function& function,
                     const LoweringOptions& options);

/// A node's elements as a constant, whose value the compiler may not use.
hlo::Value lowered_constant(hlo::Function& function, const Node& node);

inline hlo::Type lowered_type(const Node& node) {
  return {hlo::scalar_of(node.dtype), {node.shape.begin(), node.shape.end()}};
}

/// Whether any of these scalar flags is set.
hlo::Value any_of(hlo::Function& function, const hlo::Values& flags);

}  // namespace pullback::detail
