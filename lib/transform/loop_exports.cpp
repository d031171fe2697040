// A loop in StableHLO, as `while`, and in ONNX, as `Scan` or `Loop`.
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

template <class T>
std::vector<T> one_after_another(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

hlo::Value empty_stack(hlo::Function& function, std::int64_t rows, const Node& row) {
  hlo::Dims dims{rows};
  dims.insert(dims.end(), row.shape.begin(), row.shape.end());
  return hlo::zeros(function, {hlo::scalar_of(row.dtype), dims});
}

/// What the `while` carries is the op's results, and then the status of the body's checks.
hlo::Values lower_fixed_turns(const Loop& loop, const LoweredOp& op) {
  const std::size_t outputs = loop.body->output_count();
  hlo::Values first = part_of(op.x, 0, loop.states);
  for (std::size_t i = loop.states; i < outputs; ++i)
    first.push_back(empty_stack(op.function(), loop.turns, loop.body->output(i)));
  for (std::size_t i = 0; loop.segments > 0 && i < loop.states; ++i)
    first.push_back(empty_stack(op.function(), loop.checkpoints(), loop.body->output(i)));
  const std::size_t results = first.size();
  if (loop.turns == 0) return first;

  const auto in_order = [&](hlo::Value number, std::int64_t count) {
    return loop.is_reversed ? static_cast<double>(count - 1) - number : number;
  };
  const auto turn = [&](hlo::Value number, const hlo::Values& now) {
    const hlo::Value row = in_order(number, loop.turns);
    hlo::Values arguments = op.x;
    for (std::size_t i = 0; i < loop.first_fixed(); ++i)
      arguments[i] = i < loop.states ? now[i] : hlo::row_at(op.x[i], row);
    hlo::Values status = part_of(now, results, now.size());
    hlo::Values next = op.context.write_inner(loop.body->program(), arguments, status);
    for (std::size_t i = loop.states; i < outputs; ++i) next[i] = hlo::with_row_at(now[i], row, next[i]);
    for (std::size_t i = outputs; i < results; ++i) {
      const auto period = static_cast<double>(loop.turns_per_segment());
      const hlo::Value segment = number / period;
      const hlo::Value place = in_order(segment, loop.checkpoints());
      const hlo::Value kept =
          hlo::select(hlo::equal(segment * period, number), now[i - outputs], hlo::row_at(now[i], place));
      next.push_back(hlo::with_row_at(now[i], place, kept));
    }
    return one_after_another(next, status);
  };
  const hlo::Values last = hlo::repeat(loop.turns, one_after_another(first, op.context.clean_status()), turn);
  op.context.report(part_of(last, results, last.size()));
  return part_of(last, 0, results);
}

hlo::Values lower_until_flag(const Loop& loop, const LoweredOp& op) {
  const hlo::Values fixed = part_of(op.x, loop.states, op.x.size());
  const auto goes_on = [&](const hlo::Values& now) {
    return now[Loop::flag_state] & (now[Loop::counter_state] < static_cast<double>(loop.turns));
  };
  const auto turn = [&](const hlo::Values& now) {
    hlo::Values status = part_of(now, loop.states, now.size());
    const hlo::Values arguments = one_after_another(part_of(now, 0, loop.states), fixed);
    const hlo::Values next = op.context.write_inner(loop.body->program(), arguments, status);
    return one_after_another(next, status);
  };
  const hlo::Values first = one_after_another(part_of(op.x, 0, loop.states), op.context.clean_status());
  const hlo::Values last = hlo::repeat_while(first, goes_on, turn);
  op.context.report(part_of(last, loop.states, last.size()));
  op.context.require(!last[Loop::flag_state]);
  return part_of(last, 0, loop.states);
}

using Names = OnnxWriter::Names;

/// With checkpoints, every state is stacked, and the caller picks from those.
OnnxWriter::Subgraph body_graph(OnnxWriter& w, const Loop& loop, const Names& fixed) {
  OnnxWriter::Subgraph graph{.attribute = "body"};
  const auto described = [](const Node& node) { return std::pair(node.dtype, node.rank()); };
  for (std::size_t i = 0; i < loop.first_fixed(); ++i) graph.inputs.push_back(described(loop.body->argument(i)));
  for (std::size_t i = 0; i < loop.body->output_count(); ++i) graph.outputs.push_back(described(loop.body->output(i)));
  const std::size_t saved_states = loop.segments > 0 ? loop.states : 0;
  for (std::size_t i = 0; i < saved_states; ++i) graph.outputs.push_back(graph.inputs[i]);
  graph.write = [&w, fixed, saved_states](const Names& given) {
    return one_after_another(w.write_program(0, one_after_another(given, fixed)), part_of(given, 0, saved_states));
  };
  return graph;
}

Names export_as_scan(OnnxWriter& w, const Loop& loop, const Names& inputs, const OnnxWriter::Subgraph& body) {
  OnnxWriter::Settings settings{{"num_scan_inputs", std::int64_t{loop.sequences}}};
  const std::size_t stacks = body.outputs.size() - loop.states;
  if (loop.is_reversed) settings.emplace_back("scan_input_directions", OnnxWriter::Integers(loop.sequences, 1));
  if (loop.is_reversed && stacks > 0) settings.emplace_back("scan_output_directions", OnnxWriter::Integers(stacks, 1));
  return w.add_with_graphs("Scan", part_of(inputs, 0, loop.first_fixed()), body.outputs.size(), {body}, settings);
}

OnnxWriter::Name every_nth_row(OnnxWriter& w, const OnnxWriter::Name& x, std::int64_t first, std::int64_t step) {
  return w.add("Slice",
               {x, w.integer(first), w.integer(step > 0 ? INT64_MAX : INT64_MIN), w.integer(0), w.integer(step)});
}

/// ONNX's body also takes the number of the turn and a flag, and gives the next flag.
Names export_as_loop(OnnxWriter& w, const Loop& loop, const Names& inputs, const OnnxWriter::Subgraph& body) {
  const bool ends_by_flag = loop.ending == Loop::Ending::by_flag;
  OnnxWriter::Subgraph graph = body;
  graph.inputs.insert(graph.inputs.begin(), {{i64, 0}, {boolean, 0}});
  graph.outputs.insert(graph.outputs.begin(), {boolean, 0});
  graph.write = [&](const Names& given) {
    const Names next = body.write(part_of(given, 2, given.size()));
    return one_after_another({ends_by_flag ? next[Loop::flag_state] : given[1]}, next);
  };
  const auto turns = [](const Node& node) { return OnnxWriter::Integers{node.attributes.as<Loop>().turns}; };
  const Names ending =
      ends_by_flag ? Names{"", inputs[Loop::flag_state]} : Names{w.add("Squeeze", {w.integers(turns)}), ""};
  Names results = w.add_with_graphs("Loop", one_after_another(ending, part_of(inputs, 0, loop.states)),
                                    body.outputs.size(), {graph});
  for (std::size_t i = loop.states; loop.is_reversed && i < results.size(); ++i)
    results[i] = every_nth_row(w, results[i], -1, -1);
  return results;
}

}  // namespace

hlo::Values lower_loop(const LoweredOp& op) {
  const auto loop = op.node.attributes.as<Loop>();
  return loop.ending == Loop::Ending::by_flag ? lower_until_flag(loop, op) : lower_fixed_turns(loop, op);
}

Names export_loop(OnnxWriter& w) {
  const auto loop = w.node().attributes.as<Loop>();
  const Names inputs = w.inputs();
  const OnnxWriter::Subgraph body = body_graph(w, loop, part_of(inputs, loop.first_fixed(), inputs.size()));
  Names results = loop.sequences > 0 ? export_as_scan(w, loop, inputs, body) : export_as_loop(w, loop, inputs, body);
  for (std::size_t i = loop.body->output_count(); i < results.size(); ++i) {
    const std::int64_t period = loop.turns_per_segment();
    results[i] = every_nth_row(w, results[i], loop.is_reversed ? (loop.turns - 1) % period : 0, period);
  }
  return results;
}

}  // namespace pullback::detail
