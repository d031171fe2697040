// Chooses what a loop keeps of each turn for its backward pass.
//
// That pass has the body's inputs, and could make any value again from the states. So a value that a rule reads is kept
// only if making it again would be slow, and is then one more stack among the loop's results. If all of that is large,
// the loop keeps just some of its states, and the backward pass runs the turns between two of them again.
#include <cmath>

#include "ops/support/results.hpp"
#include "program/interpret.hpp"
#include "transform/loop.hpp"

namespace pullback::detail {
namespace {

constexpr double most_saved_bytes = 16 << 20;
constexpr std::int64_t least_turns_for_checkpoints = 64;
/// A loop whose sequences and stacks are large may keep this many times as much.
constexpr double most_saved_per_given = 8;

bool is_cheap(const Node& node) {
  const Op& op = *node.op;
  if (op.view != nullptr || op.kind == OpKind::linear || op.kind == OpKind::joining) return true;
  return is_pointwise(op) && op.element_cost < 0.3;
}

/// The values that the rules of the tracked ops read.
Flags read_by_rules(const Subprogram& body, const Flags& is_tracked) {
  const Program& program = body.program();
  const Flags is_reached = values_reached(body, is_tracked, Dependence::differentiable);
  const Flags is_under_output = program.reached_from(
      program.outputs, [](const Program& whole, Program::Id id) { return !whole.node(id).tracked; });
  Flags is_read(program.size());
  for (Program::Id id = program.argument_count; id < program.size(); ++id) {
    if (!is_reached[id] || !is_under_output[id]) continue;
    const std::span<const Program::Id> inputs = program.inputs(id);
    Reads reads = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      reads |= is_reached[inputs[i]] ? program.node(id).op->reads[std::min<std::size_t>(i, 2)] : 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) is_read[inputs[i]] = is_read[inputs[i]] || saves_input(reads, i);
    is_read[id] = (reads & reads_result) != 0;
  }
  return is_read;
}

class SavedValues {
 public:
  SavedValues(const Loop& loop, const Flags& is_tracked)
      : program_(loop.body->program()),
        states_(loop.states),
        is_stacked_(program_.size()),
        is_at_hand_(program_.size()) {
    for (std::size_t i = loop.states; i < program_.outputs.size(); ++i) is_stacked_[program_.outputs[i]] = true;
    const Flags is_read = read_by_rules(*loop.body, is_tracked);
    for (Program::Id id = 0; id < program_.size(); ++id) {
      const auto at_hand = [&](Program::Id input) { return is_at_hand_[input]; };
      is_at_hand_[id] = program_.is_leaf(id) || is_stacked_[id] ||
                        (is_cheap(program_.node(id)) && std::ranges::all_of(program_.inputs(id), at_hand));
      if (is_read[id]) have_at_hand(id);
    }
    save_states_under(is_read);
  }

  std::vector<Program::Id> ids;

 private:
  /// A tuple cannot be stacked, so it is made again.
  void have_at_hand(Program::Id id) {
    if (is_at_hand_[id]) return;
    is_at_hand_[id] = true;
    if (is_tuple(program_.node(id))) {
      for (const Program::Id input : program_.inputs(id)) have_at_hand(input);
    } else {
      is_stacked_[id] = true;
      ids.push_back(id);
    }
  }

  void save_states_under(const Flags& is_read) {
    std::vector<Program::Id> read;
    for (Program::Id id = 0; id < program_.size(); ++id) {
      if (is_read[id]) read.push_back(id);
    }
    const Flags is_needed = needed_for(program_, read, is_stacked_);
    for (Program::Id state = 0; state < states_; ++state) {
      if (is_needed[state] && !is_stacked_[state]) ids.push_back(state);
    }
  }

  const Program& program_;
  std::size_t states_;
  Flags is_stacked_;
  Flags is_at_hand_;  // It is stacked, or is quick to make from what is.
};

SubprogramPtr with_saved_values(const Loop& loop, const Flags& is_tracked) {
  const Subprogram& body = *loop.body;
  return cached(CacheKey("saving", body.serial, loop.states, is_tracked), [&] {
    const std::vector<Program::Id> saved = SavedValues(loop, is_tracked).ids;
    if (saved.empty()) return body.shared_from_this();
    std::vector<Program::Id> wanted = outputs_and_checks(body.program());
    wanted.insert(wanted.begin() + static_cast<std::ptrdiff_t>(body.output_count()), saved.begin(), saved.end());
    const Tensors stand_ins = stand_ins_for(body);
    return trace_subprogram(stand_ins, [&] {
      Tensors outputs = interpret(body.program(), stand_ins, wanted);
      outputs.resize(body.output_count() + saved.size());
      return outputs;
    });
  });
}

double bytes_per_turn(const Node& node) { return static_cast<double>(node.size * width_of(node.dtype)); }

/// 0 if all that the turns save is small enough.
std::uint16_t segments_for(const Loop& plain, const Subprogram& saving) {
  double of_states = 0;
  double given = 0;
  double saved = 0;
  const std::size_t own_outputs = plain.body->output_count();
  for (std::size_t i = 0; i < plain.states; ++i) of_states += bytes_per_turn(saving.argument(i));
  for (std::size_t i = plain.states; i < plain.first_fixed(); ++i) given += bytes_per_turn(saving.argument(i));
  for (std::size_t i = plain.states; i < own_outputs; ++i) given += bytes_per_turn(saving.output(i));
  for (std::size_t i = own_outputs; i < saving.output_count(); ++i) saved += bytes_per_turn(saving.output(i));
  const auto turns = static_cast<double>(plain.turns);
  if (plain.turns < least_turns_for_checkpoints || saved * turns <= most_saved_bytes ||
      saved <= most_saved_per_given * given)
    return 0;

  // This many takes the least memory. Large states get fewer, and each segment is then divided again.
  const double best = std::sqrt(turns * saved / std::max(of_states, 1.0));
  const double most = std::clamp(most_saved_bytes / 2 / std::max(of_states, 1.0), 32.0, 4096.0);
  return static_cast<std::uint16_t>(std::max(std::min({best, most, turns / 4}), 2.0));
}

}  // namespace

SavingLoop::SavingLoop(const Loop& plain, const Flags& is_tracked)
    : body(with_saved_values(plain, is_tracked)), loop(plain) {
  loop.segments = is_for_equations() ? 0 : segments_for(plain, *body);
  if (loop.segments == 0) loop.body = body.get();
}

}  // namespace pullback::detail
