// If, Loop and Scan.
//
// The graphs of an If or a Loop may change shapes, and may read the elements of the turn's number. So while their
// condition has a value, they run as plain C++ does. Where it has none, as under `jit`, they become `cond` and
// `while_loop`. A Scan is `scan`.
#include "core/layout.hpp"
#include "onnx/runtime/graph.hpp"
#include "ops/support/batching.hpp"

namespace pullback::detail::importing {

namespace {

using Values = std::vector<Value>;

Tensors tensors_of(std::span<const Value> values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(value.tensor);
  return tensors;
}

/// `tensors` with the ONNX types of `like`.
Values typed_like(std::span<const Value> like, std::span<const Tensor> tensors) {
  Values values;
  for (std::size_t i = 0; i < like.size(); ++i) values.push_back({tensors[i], like[i].type});
  return values;
}

Values values_at(std::span<const ValueId> ids, std::span<const Value> values) {
  Values found;
  for (const ValueId id : ids) found.push_back(values[id]);
  return found;
}

Values run_graph(const Body& body, const Values& inputs, std::span<Value> values) {
  for (std::size_t i = 0; i < inputs.size(); ++i) values[body.inputs[i]] = inputs[i];
  run_steps(body, values);
  return values_at(body.outputs, values);
}

Tensor as_flag(const Tensor& condition) {
  if (condition.size() != 1) reject("its condition must have one element, but is ", condition.shape());
  return reshape(condition.dtype() == boolean ? condition : condition != 0, {});
}

Values run_if(const GraphNode& step, std::span<Value> values) {
  const Tensor flag = as_flag(values[step.inputs[0]].tensor);
  if (!is_unknown(node_of(flag))) return run_graph(step.branches[flag.item() != 0 ? 0 : 1], {}, values);
  Values traced;
  const auto side = [&](std::size_t which) {
    return [&, which] {
      traced = run_graph(step.branches[which], {}, values);
      return tensors_of(traced);
    };
  };
  const Tensors results = cond(flag, side(0), side(1));
  return typed_like(traced, results);
}

std::int64_t entry_of(const Integers& list, std::size_t i) { return list.empty() ? 0 : list[i]; }

Tensor with_axis_moved(const Tensor& x, std::int64_t from, std::int64_t to) {
  return moved_axis(x, checked_axis(node_of(x), from, "Scan"), checked_axis(node_of(x), to, "Scan"));
}

Values run_scan(const GraphNode& step, std::span<Value> values) {
  const ScanSettings& settings = step.scan;
  const Values inputs = values_at(step.inputs, values);
  const std::size_t states = inputs.size() - settings.sequences;
  const bool reverse = entry_of(settings.input_directions, 0) != 0;
  const auto in_direction = [&](const Tensor& x, std::int64_t direction) {
    return (direction != 0) == reverse ? x : flip(x, 0);
  };
  Tensors sequences;
  for (std::size_t i = 0; i < settings.sequences; ++i) {
    const Tensor rows = with_axis_moved(inputs[states + i].tensor, entry_of(settings.input_axes, i), 0);
    sequences.push_back(in_direction(rows, entry_of(settings.input_directions, i)));
  }
  Values traced;
  const auto turn = [&](Tensors given, const Tensors& rows) {
    given.insert(given.end(), rows.begin(), rows.end());
    traced = run_graph(step.branches[0], typed_like(inputs, given), values);
    return std::pair(tensors_of(std::span(traced).first(states)), tensors_of(std::span(traced).subspan(states)));
  };
  auto [results, stacks] = scan(turn, tensors_of(std::span(inputs).first(states)), sequences, {.reverse = reverse});
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    const Tensor rows = in_direction(stacks[i], entry_of(settings.output_directions, i));
    results.push_back(with_axis_moved(rows, 0, entry_of(settings.output_axes, i)));
  }
  return typed_like(traced, results);
}

/// What the body is given is the number of the turn, the condition, and the states. It gives the condition, the states
/// and rows.
class LoopStep {
 public:
  LoopStep(const GraphNode& step, std::span<Value> values)
      : body_(step.branches[0]),
        empty_stacks_(step.empty_stacks),
        values_(values),
        limit_(values[step.inputs[0]].tensor),
        has_condition_(step.inputs[1] != no_value) {
    given_ = {as_int64(zeros({}, i64)),
              {has_condition_ ? as_flag(values[step.inputs[1]].tensor) : ones({}, boolean), ElementType::boolean}};
    for (const ValueId id : std::span(step.inputs).subspan(2)) given_.push_back(values[id]);
    stacks_.resize(body_.outputs.size() + 1 - given_.size());
  }

  Values run() {
    const bool may_never_end = has_condition_ || !limit_.defined();
    for (std::int64_t turn = 0;; ++turn) {
      const Tensor flag = goes_on(tensors_of(given_));
      if (is_unknown(node_of(flag))) return rest_as_one_op();
      if (flag.item() == 0) break;
      if (may_never_end && turn == WhileOptions().most_turns)
        reject("its condition still holds after ", turn, " turns");
      take_turn();
    }
    Values results(given_.begin() + 2, given_.end());
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const Values& rows = stacks_[i];
      results.push_back(rows.empty() ? empty_stacks_[i] : Value{stack(tensors_of(rows)), rows[0].type});
    }
    return results;
  }

 private:
  Tensor goes_on(const Tensors& given) const {
    return limit_.defined() ? given[1] & as_flag(given[0] < limit_) : given[1];
  }

  /// The inputs of the next turn, followed by this one's rows.
  Values after_turn(const Values& given) const {
    Values next = run_graph(body_, given, values_);
    next[0] = has_condition_ ? Value{as_flag(next[0].tensor), ElementType::boolean} : given[1];
    next.insert(next.begin(), as_int64(given[0].tensor + 1));
    return next;
  }

  void take_turn() {
    const Values next = after_turn(given_);
    std::copy_n(next.begin(), given_.size(), given_.begin());
    for (std::size_t i = 0; i < stacks_.size(); ++i) stacks_[i].push_back(next[given_.size() + i]);
  }

  Values rest_as_one_op() const {
    if (!stacks_.empty())
      reject("the length of its outputs depends on values, so it cannot be traced. Call the model eagerly");
    const auto holds = [&](const Tensors& now) { return goes_on(now); };
    const auto turn = [&](const Tensors& now) { return tensors_of(after_turn(typed_like(given_, now))); };
    const Values last = typed_like(given_, while_loop(holds, turn, tensors_of(given_)));
    return {last.begin() + 2, last.end()};
  }

  const Body& body_;
  const Values& empty_stacks_;
  std::span<Value> values_;
  Tensor limit_;
  bool has_condition_;
  Values given_;
  std::vector<Values> stacks_;
};

}  // namespace

std::vector<Value> run_control_flow(const GraphNode& step, std::span<Value> values) {
  if (step.type == "If") return run_if(step, values);
  return step.type == "Scan" ? run_scan(step, values) : LoopStep(step, values).run();
}

}  // namespace pullback::detail::importing
