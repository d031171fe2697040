// The op behind `scan`, `iterate` and `while_loop`.
//
// Its inputs are the first states, then sequences, then whatever else the body reads. The body takes the states, one
// row of each sequence and those others. It gives the next states, and then rows, which are stacked. So the op's
// results are the last states and the stacks.
//
// Each rule of a loop is another loop, whose body is a transform of this one's. That is why loops nest and have
// derivatives of any order with nothing more.
#pragma once

#include "program/subprogram.hpp"

namespace pullback::detail {

/// The op's attributes.
struct Loop {
  enum class Ending : std::uint8_t {
    after_turns,
    by_flag,  ///< While state `flag_state` is set. State `counter_state` counts from 0, and `turns` is a limit.
    unknown,  ///< Only in equations, for the derivative of a loop that ends by a flag.
  };
  static constexpr std::size_t counter_state = 0, flag_state = 1;

  const Subprogram* body;
  std::int64_t turns;
  std::uint16_t states;
  std::uint16_t sequences = 0;
  /// If it is not 0, the turns fall into about so many runs. Further results then stack the states that each began
  /// with.
  std::uint16_t segments = 0;
  bool is_reversed = false;  ///< It takes the rows last to first.
  Ending ending = Ending::after_turns;

  std::size_t first_fixed() const { return std::size_t{states} + sequences; }
  std::size_t stacks() const { return body->output_count() - states; }
  std::int64_t turns_per_segment() const { return kernels::divide_up(turns, std::int64_t{segments}); }
  std::int64_t checkpoints() const { return kernels::divide_up(turns, turns_per_segment()); }

  /// The same turns of another body.
  Loop with_body(const Subprogram& other, std::size_t state_count, std::size_t sequence_count) const;
};

bool is_loop(const Node& node);

/// Applies the op as it is described.
Tensors run_loop(const Loop& loop, const Tensors& inputs);

/// Applies it so that a backward pass, if one may follow, finds what it needs. Gives only the states and the stacks.
Tensors apply_loop(const Loop& loop, const Tensors& inputs);

/// The marks of some inputs, with every state that comes to depend on one of those in some turn.
Flags spread_over_turns(const Loop& loop, Flags inputs, Dependence dependence);

/// The same loop with further results: what its rule reads of each turn or, if that is too much, checkpoints.
struct SavingLoop {
  SavingLoop(const Loop& plain, const Flags& is_tracked);

  SubprogramPtr body;
  Loop loop;
};

// The op's rules.
Tensor loop_rule(const RuleInputs& rule);
Tensor while_rule(const RuleInputs& rule);
Tensors loop_tangents(const Node& node, std::span<const Tensor> given, const Flags& wanted);
Tensors batch_loop(const BatchedOp& b);
OnnxWriter::Names export_loop(OnnxWriter& w);
hlo::Values lower_loop(const LoweredOp& op);

/// The gradient of each input that is `wanted`, from a seed for some results. `is_tracked` has been spread over the
/// turns. `results` may be empty, and the loop is run again if they lack something that the gradient needs.
Tensors loop_gradients(const Loop& loop, const Tensors& inputs, const Tensors& results, Tensors seeds,
                       const Flags& is_tracked, const Flags& wanted);
/// `loop_gradients` for a loop with checkpoints, which are among its results.
Tensors gradients_by_segments(const Loop& loop, const Tensors& inputs, const Tensors& results, const Tensors& seeds,
                              const Flags& is_tracked, const Flags& wanted);

}  // namespace pullback::detail
