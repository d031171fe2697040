// The function is traced once, on one sample. For a batch, its program is interpreted with each op's batching rule. A
// value that differs between samples has one more axis in front, and an op that reads no such value is applied
// unchanged.
#include "transform/batched_function.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/backward.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "ops/support/unit_axes.hpp"
#include "program/interpret.hpp"
#include "transform/repetition.hpp"

namespace pullback::detail {

namespace {

/// A sample is a leaf of the trace, so a pass cannot go on into what its batch was made from.
void check_pass_within_sample(const Tensor& sample, const Tensor& batch, Node& root, Walk& walk) {
  if (!batch.tracked()) return;
  PoolVector<Node*> targets;
  for (const Walk::Entry& step : walk.steps()) {
    if (step.is_target) targets.push_back(step.node);
  }
  if (depends_on(root, std::array{&node_of(sample)}) && depends_on(node_of(batch), targets))
    fail("vmap", "the function takes a derivative by something that its batch ", node_of(batch),
         " was made from. Make the batch inside the function, or detach() it");
}

/// For a batch of none: no elements, but the same dependence on the inputs.
Tensor no_samples(const BatchedOp& op, const Shape& shape, DType dtype) {
  Tensor empty = zeros(op.with_batch(shape), dtype);
  for (const Tensor& input : op.x) empty = depend(empty, input);
  return empty;
}

Applied apply_to_batch(const Program& program, Program::Id id, std::span<const Tensor> inputs, std::int64_t size) {
  const Node& node = program.node(id);
  const BatchedOp op{node, inputs, size};
  bool is_batched = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) is_batched = is_batched || op.is_batched(i);
  if (!is_batched) return apply_unchanged(program, id, inputs);
  if (node.op->is_check) return {op.apply(std::array{contiguous(inputs[0])}, node.attributes, {})};
  if (!is_tuple(node))
    return {with_traits_of(node, size == 0 ? no_samples(op, node.shape, node.dtype) : apply_batched(op))};
  if (size > 0) return {.results = apply_batched_results(op)};
  Tensors results;
  for (const TensorType& type : result_types(node, node.inputs()))
    results.push_back(no_samples(op, type.shape, type.dtype));
  return {.results = std::move(results)};
}

}  // namespace

BatchedFunction::BatchedFunction(const TensorFunction& function, std::span<const Tensor> batches) {
  Tracer tracer(Tracer::Unreached::left_out);
  Repetition repetition("vmap", tracer.argument({}, i64));
  Tensors samples;
  for (const Tensor& batch : batches) {
    const Node& whole = node_of(batch);
    Node& sample = node_of(samples.emplace_back(tracer.argument(without_first_axis(whole.shape), whole.dtype)));
    sample.tracked = whole.tracked;
    sample.traits = whole.traits & trait::chosen;
  }
  const PassCheck check([&](Node& root, Walk& walk, bool /*gives_constants*/) {
    for (std::size_t i = 0; i < samples.size(); ++i) check_pass_within_sample(samples[i], batches[i], root, walk);
  });
  const Tensors outputs = function(samples);
  for (const Tensor& output : outputs) node_of(output, "vmap");
  repetition.finish(batches[0].shape()[0]);
  if (repetition.has_drawn()) size_drawn_for_ = batches[0].shape()[0];
  program_ = std::move(tracer).finish(outputs);
  is_tracked_ = program_.reached_from(program_.outputs,
                                      [](const Program& program, Program::Id id) { return !program.node(id).tracked; });
}

Tensors BatchedFunction::operator()(std::span<const Tensor> batches) const {
  const std::int64_t size = batches[0].shape()[0];
  if (size_drawn_for_ && size != *size_drawn_for_) fail("vmap", "a derivative rule draws random numbers");
  Tensors arguments{size_drawn_for_ ? arange(size) : Tensor()};
  arguments.insert(arguments.end(), batches.begin(), batches.end());
  Tensors outputs =
      interpret_with_checks(program_, std::move(arguments), [&](Program::Id id, std::span<const Tensor> inputs) {
        const ModeGuard tracking(modes.tracking, modes.tracking && is_tracked_[id]);
        return apply_to_batch(program_, id, inputs, size);
      });
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = broadcast_to(outputs[i], with_first_axis(size, program_.node(program_.outputs[i]).shape, "vmap"));
  return outputs;
}

std::int64_t BatchedFunction::best_batch_size() const {
  const Flags is_needed = program_.reached_from(outputs_and_checks(program_));
  std::int64_t largest = 1;
  for (Program::Id id = 0; id < program_.size(); ++id) {
    if (is_needed[id] && !program_.is_leaf(id)) largest = std::max(largest, program_.node(id).size);
  }
  return std::max((1 << 18) / largest, std::clamp<std::int64_t>((1 << 22) / largest, 1, 256));
}

Tensors batched_outputs(const Subprogram& subprogram, Tensors arguments, std::int64_t size) {
  const Program& program = subprogram.program();
  return interpret_with_checks(program, std::move(arguments), [&](Program::Id id, std::span<const Tensor> inputs) {
    return apply_to_batch(program, id, inputs, size);
  });
}

Tensors batched_stand_ins(const Subprogram& subprogram, const Flags& is_batched, std::int64_t size) {
  Tensors stand_ins = stand_ins_for(subprogram);
  for (std::size_t i = 0; i < stand_ins.size(); ++i) {
    const Node& sample = subprogram.argument(i);
    if (is_batched[i])
      stand_ins[i] = stand_in_of(with_first_axis(size, sample.shape, "vmap"), sample.dtype, sample.traits);
  }
  return stand_ins;
}

SubprogramPtr batched_subprogram(const Subprogram& subprogram, const Flags& is_batched, std::int64_t size) {
  return cached(CacheKey("batched", subprogram.serial, is_batched, size), [&] {
    const Tensors stand_ins = batched_stand_ins(subprogram, is_batched, size);
    return trace_subprogram(stand_ins, [&] {
      Tensors outputs = batched_outputs(subprogram, stand_ins, size);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        outputs[i] = stretched(outputs[i], with_first_axis(size, subprogram.output(i).shape, "vmap"));
      return outputs;
    });
  });
}

Tensor along_first_axis(const Tensor& flags, const Tensor& batch) {
  return reshape(flags, column_of(flags.size(), node_of(batch).rank()));
}

void copy_from_active_sample(const Tensor& is_active, const Flags& is_batched, Tensors& arguments) {
  const Tensor sources = where(is_active, arange(is_active.size()), argmax(is_active.to(f32)));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (is_batched[i]) arguments[i] = take(arguments[i], sources, 0);
  }
}

}  // namespace pullback::detail
