#include "transform/loop.hpp"

#include "backend/cpu/runner.hpp"
#include "core/layout.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

PoolVector<TensorType> loop_types(const Attributes& attributes, Inputs /*inputs*/) {
  const auto loop = attributes.as<Loop>();
  PoolVector<TensorType> types;
  types.reserve(loop.body->output_count());
  for (std::size_t i = 0; i < loop.body->output_count(); ++i) {
    const Node& output = loop.body->output(i);
    types.push_back({i < loop.states ? output.shape : with_first_axis(loop.turns, output.shape, "scan"), output.dtype});
  }
  for (std::size_t i = 0; loop.segments > 0 && i < loop.states; ++i)
    types.push_back({with_first_axis(loop.checkpoints(), types[i].shape, "scan"), types[i].dtype});
  return types;
}

std::int64_t bytes_in_value(const Node& node) { return node.size * width_of(node.dtype); }

void copy_bytes(std::byte* to, const std::byte* from, std::int64_t count) {
  if (count > 0) std::memcpy(to, from, static_cast<std::size_t>(count));
}

/// The rows of a sequence, each row-major. They are copied only if they do not lie so already.
class SequenceRows {
 public:
  explicit SequenceRows(const Node& sequence) : first_(sequence.elements<std::byte>()) {
    if (sequence.size == 0) return;
    const std::int64_t width = width_of(sequence.dtype);
    const Strides strides = strides_of(sequence);
    kernels::Strided row;
    for (std::size_t axis = 1; axis < sequence.rank(); ++axis) row.append(sequence.extent(axis), strides[axis]);
    stride_ = strides[0] * width;
    if (sequence.size == sequence.extent(0) || row.is_contiguous()) return;

    const bool repeats_one_row = strides[0] == 0;
    const kernels::Strided copied = repeats_one_row ? row : collapse(sequence.shape, strides);
    copy_ = uninitialised({copied.size()}, sequence.dtype, "scan");
    kernels::gather_all({first_, width, copied}, node_of(copy_).data);
    first_ = node_of(copy_).elements<std::byte>();
    stride_ = repeats_one_row ? 0 : row.size() * width;
  }

  const std::byte* operator[](std::int64_t row) const { return first_ + row * stride_; }

 private:
  const std::byte* first_;
  std::int64_t stride_ = 0;
  Tensor copy_;
};

/// One run of the op. Each state has two arrays, one of which is its result, and a turn writes the one that it does not
/// read.
class LoopRun {
 public:
  LoopRun(const Node& tuple, Inputs inputs)
      : loop_(tuple.attributes.as<Loop>()),
        fixed_(inputs.subspan(loop_.first_fixed())),
        results_(result_arrays(tuple, inputs)),
        outputs_(loop_.body->output_count()) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) bytes_.push_back(bytes_in_value(loop_.body->output(i)));
    for (std::size_t i = 0; i < loop_.states; ++i) {
      const Node& first = *inputs[i];
      states_.push_back(
          node_of(spares_.emplace_back(uninitialised(first.shape, first.dtype, "scan"))).elements<std::byte>());
      outputs_[i] = results_[i];
      if (loop_.turns % 2 == 0) std::swap(states_[i], outputs_[i]);
      if (first.size > 0) kernels::gather_all(source_of(first, first.shape), states_[i]);
    }
    for (const Node* sequence : inputs.subspan(loop_.states, loop_.sequences)) sequences_.emplace_back(*sequence);
  }

  void run_all_turns() {
    if (loop_.turns == 0) return;
    Runner runner(*loop_.body, fixed_, loop_.turns);
    const std::int64_t period = loop_.segments > 0 ? loop_.turns_per_segment() : loop_.turns;
    for (std::int64_t first = 0; first < loop_.turns; first += period) {
      if (loop_.segments > 0) save_checkpoint(first / period);
      const std::int64_t end = std::min(first + period, loop_.turns);
      for (std::int64_t turn = first; turn < end; ++turn)
        take_turn(runner, loop_.is_reversed ? loop_.turns - 1 - turn : turn);
    }
  }

  void run_while_flag_is_set() {
    std::optional<Runner> runner;
    for (std::int64_t turn = 0; *states_[Loop::flag_state] != std::byte{0}; ++turn) {
      if (turn == loop_.turns) {
        fail("while_loop", "the condition still holds after ", loop_.turns,
             " turns. If the loop needs more, raise the option .most_turns");
      }
      if (!runner || runner->is_due_for_code()) runner.emplace(*loop_.body, fixed_, 1);
      take_turn(*runner, turn);
    }
    for (std::size_t i = 0; i < loop_.states; ++i) {
      if (states_[i] != results_[i]) copy_bytes(results_[i], states_[i], bytes_[i]);
    }
  }

 private:
  void save_checkpoint(std::int64_t segment) {
    const std::int64_t row = loop_.is_reversed ? loop_.checkpoints() - 1 - segment : segment;
    for (std::size_t i = 0; i < loop_.states; ++i)
      copy_bytes(results_[outputs_.size() + i] + row * bytes_[i], states_[i], bytes_[i]);
  }

  void take_turn(Runner& runner, std::int64_t row) {
    for (std::size_t i = 0; i < loop_.states; ++i) runner.set_argument(i, states_[i]);
    for (std::size_t i = 0; i < loop_.sequences; ++i) runner.set_argument(loop_.states + i, sequences_[i][row]);
    for (std::size_t i = loop_.states; i < outputs_.size(); ++i) outputs_[i] = results_[i] + row * bytes_[i];
    runner.run(outputs_);
    for (std::size_t i = 0; i < loop_.states; ++i) std::swap(states_[i], outputs_[i]);
  }

  Loop loop_;
  Inputs fixed_;
  PoolVector<std::byte*> results_;
  PoolVector<std::byte*> states_, outputs_;  // What the next turn reads, and where it writes.
  PoolVector<std::int64_t> bytes_;           // Of each output of the body.
  PoolVector<Tensor> spares_;
  PoolVector<SequenceRows> sequences_;
};

constexpr SeveralResults results_of_loop{
    .types = loop_types, .batch = batch_loop, .tangents = loop_tangents, .onnx = export_loop, .stablehlo = lower_loop};

PoolVector<const Subprogram*> body_of(const Attributes& attributes) { return {attributes.as<Loop>().body}; }

double loop_arithmetic(const Node& tuple, Inputs /*inputs*/) {
  const auto loop = tuple.attributes.as<Loop>();
  return loop.body->arithmetic * (loop.ending == Loop::Ending::by_flag ? 1 : static_cast<double>(loop.turns));
}

constexpr Reads reads_everything = reads_inputs | reads_result;

constexpr Op scan_op{
    .name = "scan",
    .several = &results_of_loop,
    .programs = body_of,
    .shape = tuple_shape,
    .kernel = [](const Node& tuple, Inputs inputs) { LoopRun(tuple, inputs).run_all_turns(); },
    .derivative = loop_rule,
    .reads = {reads_everything, reads_everything, reads_everything},
    .arithmetic = loop_arithmetic,
    .immediate = true,
};

constexpr Op while_op{
    .name = "while_loop",
    .several = &results_of_loop,
    .programs = body_of,
    .shape = tuple_shape,
    .kernel = [](const Node& tuple, Inputs inputs) { LoopRun(tuple, inputs).run_while_flag_is_set(); },
    .derivative = while_rule,
    .reads = {reads_everything, reads_everything, reads_everything},
    .arithmetic = loop_arithmetic,
    .immediate = true,
};

}  // namespace

Loop Loop::with_body(const Subprogram& other, std::size_t state_count, std::size_t sequence_count) const {
  if (std::max(state_count, sequence_count) > UINT16_MAX)
    fail("scan", "a loop and its derivatives may each have ", UINT16_MAX, " tensors in a state or a row, and no more");
  Loop loop = *this;
  loop.body = &other;
  loop.states = static_cast<std::uint16_t>(state_count);
  loop.sequences = static_cast<std::uint16_t>(sequence_count);
  return loop;
}

bool is_loop(const Node& node) { return node.op == &scan_op || node.op == &while_op; }

Tensors run_loop(const Loop& loop, const Tensors& inputs) {
  const PoolVector<Node*> nodes = nodes_of(inputs);
  const Op& op = loop.ending == Loop::Ending::by_flag ? use<while_op>() : use<scan_op>();
  const Tensor tuple = run(op, nodes, Attributes::of(loop));
  hold_definition(node_of(tuple), loop.body->shared_from_this());
  const PoolVector<Tensor> results = results_of(tuple, nodes);
  const std::size_t outputs = loop.body->output_count();
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t output = i < outputs ? i : i - outputs;
    const Traits of_first_state = output < loop.states ? loop.body->argument(output).traits & trait::selective : 0;
    set_chosen_traits(node_of(results[i]), loop.body->output(output).traits | of_first_state);
  }
  return {results.begin(), results.end()};
}

Flags spread_over_turns(const Loop& loop, Flags inputs, Dependence dependence) {
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    const Flags outputs = outputs_reached(*loop.body, inputs, dependence);
    for (std::size_t i = 0; i < loop.states; ++i) {
      if (!outputs[i] || inputs[i]) continue;
      inputs[i] = true;
      has_grown = true;
    }
  }
  return inputs;
}

Tensors apply_loop(const Loop& loop, const Tensors& inputs) {
  const Flags given = tracked_among(nodes_of(inputs));
  if (!modes.tracking || std::ranges::count(given, true) == 0) return run_loop(loop, inputs);

  const Flags is_tracked = spread_over_turns(loop, given, Dependence::differentiable);
  const bool is_for_transform = modes.recorder != nullptr && modes.recorder->is_for_transform();
  const bool saves = loop.ending == Loop::Ending::after_turns && !is_for_transform;
  Tensors results = saves ? run_loop(SavingLoop(loop, is_tracked).loop, inputs) : run_loop(loop, inputs);
  results.resize(loop.body->output_count());
  const Flags is_differentiable = outputs_reached(*loop.body, is_tracked, Dependence::differentiable);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bool may_be_first_state = i < loop.states && is_tracked[i];
    if (!is_differentiable[i] && !may_be_first_state) results[i] = results[i].detach();
  }
  return results;
}

}  // namespace pullback::detail
