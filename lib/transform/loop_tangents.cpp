// Forward mode through a loop: the same loop, with a tangent beside each value that moves.
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

/// States, sequences and the other inputs, each followed by their tangents.
Tensors interleaved(const Loop& loop, const Tensors& values, const Tensors& tangents) {
  const std::array<std::size_t, 4> bounds{0, loop.states, loop.first_fixed(), values.size()};
  Tensors all;
  for (std::size_t i = 0; i + 1 < bounds.size(); ++i)
    all = all_defined({all, part_of(values, bounds[i], bounds[i + 1]), part_of(tangents, bounds[i], bounds[i + 1])});
  return all;
}

/// It gives the states, and then the tangents of the outputs that `is_given` marks.
SubprogramPtr tangent_body(const Loop& loop, const Flags& is_tracked, const Flags& moves, const Flags& is_given) {
  const Subprogram& body = *loop.body;
  return derived_from(body, CacheKey("tangent loop", loop.states, loop.sequences, is_tracked, moves, is_given), [&] {
    const Tensors arguments = stand_ins_for(body, is_tracked);
    const Tensors tangents = tangent_stand_ins(body, moves);
    return trace_subprogram(interleaved(loop, arguments, tangents), [&] {
      const Pushforward pushed(body, arguments, tangents);
      Tensors outputs = part_of(pushed.outputs, 0, loop.states);
      pushed.append_tangents(body, is_given, outputs);
      return outputs;
    });
  });
}

}  // namespace

Tensors loop_tangents(const Node& node, std::span<const Tensor> given, const Flags& wanted) {
  const auto loop = node.attributes.as<Loop>();
  const std::size_t outputs = loop.body->output_count();
  const Flags is_tracked = spread_over_turns(loop, tracked_among(node.inputs()), Dependence::differentiable);
  const Flags moves = spread_over_turns(loop, defined_among(given), Dependence::differentiable);
  Flags is_given = outputs_reached(*loop.body, moves, Dependence::differentiable);
  for (std::size_t i = 0; i < outputs; ++i) is_given[i] = i < loop.states ? moves[i] : is_given[i] && wanted[i];

  Tensors tangents(given.size());
  std::size_t moving_states = 0;
  std::size_t moving_sequences = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!moves[i]) continue;
    tangents[i] = filled_derivative(*node.inputs()[i], given[i]);
    if (i < loop.states) {
      ++moving_states;
    } else if (i < loop.first_fixed()) {
      ++moving_sequences;
    }
  }
  const SubprogramPtr body = tangent_body(loop, is_tracked, moves, is_given);
  Loop doubled = loop.with_body(*body, loop.states + moving_states, loop.sequences + moving_sequences);
  const bool wants_checkpoints = std::ranges::count(part_of(wanted, outputs, wanted.size()), true) > 0;
  if (!wants_checkpoints) doubled.segments = 0;
  const Tensors inputs = interleaved(loop, inputs_of(node), tangents);
  const Tensors results = wants_checkpoints ? run_loop(doubled, inputs) : apply_loop(doubled, inputs);

  Tensors pushed(wanted.size());
  std::size_t next = loop.states;
  for (std::size_t i = 0; i < outputs; ++i) {
    if (is_given[i]) pushed[i] = results[next++];
  }
  next += loop.states;
  for (std::size_t i = 0; wants_checkpoints && i < loop.states; ++i) {
    if (moves[i]) pushed[outputs + i] = results[next++];
  }
  return pushed;
}

}  // namespace pullback::detail
