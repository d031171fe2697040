#include "inspect/recurrences.hpp"

#include <pullback/ops/shapes.hpp>

#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "program/interpret.hpp"
#include "transform/branch.hpp"
#include "transform/loop.hpp"

namespace pullback::detail {
namespace {

/// The attributes of these ops.
struct Turn {
  enum class Row : std::uint8_t { this_one, following, first, end };

  std::int64_t turns;  ///< Negative if it is not known.
  std::uint16_t depth;
  std::uint16_t is_reversed;
  std::uint16_t row_number = 0;
  std::uint16_t is_condition = 0;  ///< The state is the flag that ends the loop.

  Row row() const { return static_cast<Row>(row_number); }
  Attributes at(Row which) const {
    return Attributes::of(Turn{turns, depth, is_reversed, static_cast<std::uint16_t>(which), is_condition});
  }
};

std::string letter_at(unsigned depth) { return depth < 4 ? std::string(1, "tuvw"[depth]) : sentence("t", depth); }

std::string row_text(const Node& node) {
  const auto turn = node.attributes.as<Turn>();
  switch (turn.row()) {
    case Turn::Row::this_one:
      return letter_at(turn.depth);
    case Turn::Row::following:
      return letter_at(turn.depth) + "+1";
    case Turn::Row::first:
      return "0";
    case Turn::Row::end:
      break;
  }
  return turn.turns < 0 ? "n" : sentence(turn.turns);
}

// None of these runs. Inputs past those that are written keep alive the lines that a result depends on.
constexpr Notation row_notation{.form = Form::linear, .text = "#0[@]", .latex = "#0[@]", .settings = row_text};
constexpr Op state_line_op{.name = "state"};
constexpr Op next_line_op{.name = "next_state"};
constexpr Op stack_line_op{.name = "stack_of_turns"};
constexpr Op row_in_loop_op{.name = "row", .notation = row_notation};
constexpr Op last_state_op{.name = "last_state", .notation = row_notation};
constexpr Op whole_stack_op{.name = "whole_stack", .notation = {.text = "#0", .latex = "#0"}};
constexpr Op choice_op{.name = "cond", .shape = [](Node& result, Inputs inputs) { result.dtype = inputs[1]->dtype; }};

Tensor shown(const Op& op, const Shape& shape, const Attributes& attributes, const Tensors& inputs) {
  return run(op, nodes_of(inputs), attributes, &shape);
}

/// For each output of the body, the states that it depends on over any number of turns.
std::vector<std::vector<std::size_t>> states_under_outputs(const Loop& loop) {
  std::vector<std::vector<std::size_t>> states(loop.body->output_count());
  for (std::size_t state = 0; state < loop.states; ++state) {
    Flags marked(loop.body->argument_count());
    marked[state] = true;
    const Flags reached =
        outputs_reached(*loop.body, spread_over_turns(loop, marked, Dependence::any), Dependence::any);
    for (std::size_t i = 0; i < states.size(); ++i) {
      const bool decides_end =
          loop.ending == Loop::Ending::by_flag && (reached[Loop::flag_state] || state == Loop::flag_state);
      if (reached[i] || i == state || decides_end) states[i].push_back(state);
    }
  }
  return states;
}

Tensors of_branch(const Node& tuple, const Tensors& inputs) {
  const auto branch = tuple.attributes.as<Branch>();
  const Tensors arguments(inputs.begin() + 1, inputs.end());
  const auto side = [&](const Subprogram* each) {
    return interpret(each->program(), arguments, each->program().outputs);
  };
  Tensors results = side(branch.if_true);
  const Tensors others = side(branch.if_false);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = shown(choice_op, results[i].shape(), {}, {inputs[0], results[i], others[i]});
  return results;
}

}  // namespace

Tensors Recurrences::of_loop(const Node& tuple, const Tensors& inputs) {
  using Row = Turn::Row;
  const auto loop = tuple.attributes.as<Loop>();
  const Program& body = loop.body->program();
  const Turn turn{loop.ending == Loop::Ending::after_turns ? loop.turns : -1, depth_,
                  static_cast<std::uint16_t>(loop.is_reversed)};
  const ModeGuard deeper(depth_, static_cast<std::uint8_t>(depth_ + 1));
  const auto stacked = [&](const Node& row) { return with_first_axis(loop.turns, row.shape, "equations"); };
  const auto row_of = [&](const Tensor& stack, Row row) {
    return shown(row_in_loop_op, without_first_axis(stack.shape()), turn.at(row), {stack});
  };

  // A loop that goes backward makes row t of a state from row t + 1.
  Tensors states;
  Tensors arguments = inputs;
  for (std::size_t i = 0; i < loop.first_fixed(); ++i) {
    if (i < loop.states) {
      states.push_back(
          shown(state_line_op, stacked(body.node(i)), turn.at(loop.is_reversed ? Row::end : Row::first), {inputs[i]}));
      arguments[i] = row_of(states[i], loop.is_reversed ? Row::following : Row::this_one);
    } else {
      arguments[i] = row_of(inputs[i], Row::this_one);
    }
  }
  std::vector<Tensor> stacks(body.size());
  const auto stack_of = [&](const Tensor& row) {
    return shown(stack_line_op, stacked(node_of(row)), turn.at(Row::this_one), {row});
  };
  const auto is_stacked = [&](Program::Id id) {
    return std::count(body.outputs.begin() + loop.states, body.outputs.end(), id) > 0;
  };
  const Tensors outputs =
      interpret(body, arguments, body.outputs, [&](Program::Id id, std::span<const Tensor> operands) {
        Applied applied = apply_unchanged(body, id, operands);
        if (is_stacked(id)) {
          stacks[id] = stack_of(applied.value);
          applied.value = row_of(stacks[id], Row::this_one);
        }
        return applied;
      });
  Tensors next;
  for (std::size_t i = 0; i < loop.states; ++i) {
    Turn own = turn;
    own.is_condition = loop.ending == Loop::Ending::by_flag && i == Loop::flag_state ? 1 : 0;
    const Attributes row = own.at(loop.is_reversed ? Row::this_one : Row::following);
    next.push_back(shown(next_line_op, states[i].shape(), row, {states[i], outputs[i]}));
  }

  const std::vector<std::vector<std::size_t>> states_under = states_under_outputs(loop);
  const auto result = [&](const Op& op, const Shape& shape, std::size_t output, const Tensor& shown_first) {
    Tensors operands{shown_first};
    for (const std::size_t state : states_under[output]) operands.push_back(next[state]);
    return shown(op, shape, turn.at(loop.is_reversed ? Row::first : Row::end), operands);
  };
  Tensors results;
  for (std::size_t i = 0; i < loop.states; ++i)
    results.push_back(result(last_state_op, body.node(i).shape, i, states[i]));
  for (std::size_t i = loop.states; i < outputs.size(); ++i) {
    const Program::Id id = body.outputs[i];
    if (id < loop.states && !loop.is_reversed) stacks[id] = states[id];
    if (!stacks[id].defined()) stacks[id] = stack_of(outputs[i]);
    results.push_back(result(whole_stack_op, stacks[id].shape(), i, stacks[id]));
  }
  for (std::size_t i = 0; loop.segments > 0 && i < loop.states; ++i) {
    const Tensor all = result(whole_stack_op, states[i].shape(), i, states[i]);
    const std::int64_t period = loop.turns_per_segment();
    results.push_back(slice(all, 0, loop.is_reversed ? (loop.turns - 1) % period : 0, loop.turns, period));
  }
  return results;
}

std::optional<Tensors> Recurrences::operator()(const Node& result, Inputs inputs) {
  if (!is_loop(result) && !is_branch(result))
    return has_expansion(*result.op) ? std::optional(expansion_of(result, inputs)) : std::nullopt;
  const NoGrad no_grad;
  Tensors operands;
  for (Node* input : inputs) operands.push_back(*Borrowed(input));
  return is_loop(result) ? of_loop(result, operands) : of_branch(result, operands);
}

std::optional<RecurrenceLine> recurrence_line(const Node& node) {
  if (node.op != &state_line_op && node.op != &next_line_op && node.op != &stack_line_op) return std::nullopt;
  const auto turn = node.attributes.as<Turn>();
  const std::string row = sentence("[", row_text(node), "]");
  RecurrenceLine line{node.op == &next_line_op, {row, row}, {}};
  if (node.op != &next_line_op) return line;
  std::array<std::string, 2> ends{"0", turn.turns < 0 ? "n-1" : sentence(turn.turns - 1)};
  if (turn.is_reversed != 0) std::swap(ends[0], ends[1]);
  const std::string letter = letter_at(turn.depth);
  line.range = {sentence(letter, " = ", ends[0], ", …, ", ends[1]),
                sentence(letter, " = ", ends[0], ", \\ldots, ", ends[1])};
  if (turn.is_condition != 0)
    line.range = {line.range.text + ", until it is false", line.range.latex + "\\text{, until it is false}"};
  return line;
}

bool is_part_of_recurrence(const Node& node) {
  return node.op == &row_in_loop_op || node.op == &last_state_op || node.op == &whole_stack_op;
}

unsigned loops_around(const Node& node, unsigned of_inputs) {
  const bool enters = node.op == &row_in_loop_op;
  const bool leaves = node.op == &last_state_op || node.op == &whole_stack_op || recurrence_line(node);
  if (!enters && !leaves) return of_inputs;
  const unsigned own = 1U << std::min<unsigned>(node.attributes.as<Turn>().depth, 31);
  return enters ? of_inputs | own : of_inputs & ~own;
}

TextAndLatex rows_in(unsigned loops) {
  std::string text;
  for (unsigned depth = 0; depth < 32; ++depth) {
    if ((loops >> depth & 1U) != 0) text += sentence("[", letter_at(depth), "]");
  }
  return {text, text};
}

}  // namespace pullback::detail
