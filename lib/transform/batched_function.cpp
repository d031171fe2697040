#include "transform/batched_function.hpp"

#include <pullback/creation.hpp>

#include "autodiff/backward.hpp"
#include "core/cell.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "program/tracer.hpp"

namespace pullback::detail {

namespace {

Traits chosen_traits_of(const Node& node) { return node.traits.load(std::memory_order_relaxed) & trait::chosen; }

void refuse_change(const void* /*address*/, SavedState::Kind kind) {
  if (kind == SavedState::Kind::buffer)
    fail("vmap", "the function assigns to a buffer, as BatchNorm does in training. Call eval() on the module");
  fail("vmap",
       "the function draws random numbers, and every sample would get the same ones. Draw them outside and pass ",
       "them in, call eval() to turn dropout off, or use per_sample_gradients");
}

Program traced_for_one(const TensorFunction& function, std::span<const Tensor> batches) {
  const SavedState unchanging{refuse_change};
  const ModeGuard watched(modes.saved_state, &unchanging);
  Tracer tracer(Tracer::Unreached::left_out);
  std::vector<Tensor> samples;
  for (const Tensor& batch : batches) {
    const Node& whole = node_of(batch);
    Node& sample = node_of(
        samples.emplace_back(tracer.argument(std::vector(whole.shape.begin() + 1, whole.shape.end()), whole.dtype)));
    sample.tracked = whole.tracked;
    sample.add(chosen_traits_of(whole));
  }
  // A sample is a leaf here, so a pass cannot go on into what its batch was made from.
  const PassCheck check([&](Node& root, Walk& walk, bool /*gives_constants*/) {
    for (std::size_t i = 0; i < samples.size(); ++i) {
      if (!batches[i].tracked()) continue;
      PoolVector<Node*> targets;
      for (const Walk::Step& step : walk.steps()) {
        if (step.is_target) targets.push_back(step.node);
      }
      if (depends_on(root, std::array{&node_of(samples[i])}) && depends_on(node_of(batches[i]), targets))
        fail("vmap", "the function takes a derivative by something that its batch ", node_of(batches[i]),
             " was made from. Make the batch inside the function, or detach() it");
    }
  });
  const std::vector<Tensor> outputs = function(samples);
  for (const Tensor& output : outputs) node_of(output, "vmap");
  return std::move(tracer).finish(outputs);
}

/// For a batch of none: no elements, but the same dependence on the inputs.
Tensor no_samples(const BatchedOp& op) {
  Tensor empty = zeros(op.shape(), op.node.dtype);
  for (const Tensor& input : op.x) empty = depend(empty, input);
  return empty;
}

Tensor with_traits_of(const Node& sample, Tensor batch) {
  if (chosen_traits_of(node_of(batch)) == chosen_traits_of(sample)) return batch;
  Tensor own = depend(batch, batch);
  node_of(own).traits = (node_of(own).traits & ~trait::chosen) | chosen_traits_of(sample);
  return own;
}

}  // namespace

BatchedFunction::BatchedFunction(const TensorFunction& function, std::span<const Tensor> batches)
    : program_(traced_for_one(function, batches)), last_reader_(program_.size()) {
  std::vector<Program::Id> roots = program_.outputs;
  is_tracked_ =
      program_.reached_from(roots, [](const Program& program, Program::Id id) { return !program.node(id).tracked; });
  for (Program::Id id = 0; id < program_.size(); ++id) {
    if (!program_.is_leaf(id) && program_.node(id).op->is_check) roots.push_back(id);
  }
  is_needed_ = program_.reached_from(roots);
  for (Program::Id id = 0; id < program_.size(); ++id) {
    if (!is_needed_[id]) continue;
    for (const Program::Id input : program_.inputs(id)) last_reader_[input] = id;
  }
  for (const Program::Id output : program_.outputs) last_reader_[output] = Program::absent;
}

std::vector<Tensor> BatchedFunction::operator()(std::span<const Tensor> batches) const {
  const std::int64_t size = batches[0].shape()[0];
  const bool is_tracking = modes.tracking;
  PoolVector<Tensor> values(batches.begin(), batches.end()), inputs;
  values.resize(program_.size());
  for (Program::Id id = program_.argument_count; id < program_.size(); ++id) {
    if (!is_needed_[id]) continue;
    Node& node = program_.node(id);
    if (program_.is_leaf(id)) {
      values[id] = *Borrowed(&node);
      continue;
    }
    for (const Program::Id input : program_.inputs(id)) inputs.push_back(values[input]);
    const ModeGuard tracking(modes.tracking, is_tracking && is_tracked_[id] && node.tracked);
    const BatchedOp op{node, inputs, size};
    values[id] = node.op->is_check ? op.apply(inputs, node.attributes, {})
                                   : with_traits_of(node, size == 0 ? no_samples(op) : apply_batched(op));
    inputs.clear();
    for (const Program::Id input : program_.inputs(id)) {
      if (last_reader_[input] == id) values[input] = {};
    }
  }
  std::vector<Tensor> outputs;
  for (const Program::Id id : program_.outputs) {
    const Node& node = program_.node(id);
    const Shape shape = BatchedOp{node, {}, size}.shape();
    outputs.push_back(broadcast_to(values[id], shape));
  }
  return outputs;
}

std::int64_t BatchedFunction::best_batch_size() const {
  std::int64_t largest = 1;
  for (Program::Id id = 0; id < program_.size(); ++id) {
    if (is_needed_[id] && !program_.is_leaf(id)) largest = std::max(largest, program_.node(id).size);
  }
  return std::max((1 << 18) / largest, std::clamp<std::int64_t>((1 << 22) / largest, 1, 256));
}

}  // namespace pullback::detail
