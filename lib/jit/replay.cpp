// A replay binds the program's leaves, runs its plan, and only then gives the cells their next values. Most calls find
// the same nodes in the same cells as the last one did, so a binding is kept until its cell holds something else.
#include "jit/replay.hpp"

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "jit/call.hpp"
#include "jit/changing_parts.hpp"
#include "jit/device_program.hpp"
#include "ops/random/random_keys.hpp"

namespace pullback::detail {
namespace {

bool has_signature(const Trace& trace, const JitArguments& arguments) {
  const std::span words = arguments.words.items();
  return std::equal(words.begin(), words.end(), trace.signature.begin(), trace.signature.end());
}

bool has_form(const Trace::Variable& variable) {
  if (variable.owner.expired()) return false;
  const Node &value = *Access::node(variable.cell->value), &form = *Access::node(variable.form);
  return kind_word(value) == variable.kind && value.shape == form.shape && have_same_layout(value, form);
}

bool has_generators(const Trace& trace, const JitArguments& arguments) {
  return std::ranges::all_of(trace.generators, [&](const Trace::Generator& generator) {
    const std::shared_ptr<Rng> own = generator.of_module.lock();
    return generator.argument != no_id ||
           (own != nullptr && std::ranges::count(arguments.generators.items(), own.get()) == 0);
  });
}

/// Gives a result its name and its place in the graph. `source_of` gives the node that a leaf was bound to.
template <class Source>
void give_history(const Trace::Result& result, Node& node, Source source_of) {
  if (result.labelled.defined()) node.label = retain(node_of(result.labelled).label);
  if (result.call != nullptr) {
    PoolVector<Node*> inputs(result.call->leaves.size());
    std::ranges::transform(result.call->leaves, inputs.begin(), source_of);
    PoolVector<Tensor> detached;
    for (const std::uint32_t input : result.call->detached_inputs)
      inputs[input] = &node_of(detached.emplace_back((*Borrowed(inputs[input])).detach()));
    node.op = result.call.get();
    node.attributes = {};
    node.tracked = true;
    link(node, inputs, reads_inputs);
    pass_ages_on(node, inputs);
  } else if (result.released.defined()) {
    const Node& traced = node_of(result.released);
    node.op = traced.op;
    node.attributes = traced.attributes;
    node.tracked = true;
    link(node, traced.inputs(), 0);
    node.readers.store(Node::released, std::memory_order_relaxed);
  }
}

}  // namespace

bool matches(const Trace& trace, const JitArguments& arguments) {
  return has_signature(trace, arguments) && has_generators(trace, arguments) &&
         std::ranges::all_of(trace.variables, has_form);
}

Replayer::Replayer(std::shared_ptr<const Trace> replayed)
    : trace(std::move(replayed)),
      bindings_(trace->variables.size()),
      own_(trace->output_buffers.size() + trace->inputs.size() + 2 * trace->generators.size()) {
  if (trace->executable != nullptr && trace->on_device == nullptr) frame_.emplace(*trace->executable);
  loose_.reserve(bindings_.size());
}

Replayer::~Replayer() {
  for (Binding& binding : bindings_) let_go(binding);
}

void Replayer::let_go(Binding& binding) noexcept {
  if (binding.node != nullptr) release_structure(std::exchange(binding.node, nullptr));
}

inline bool Replayer::still_holds(const Binding& binding, const Trace::Variable& variable) {
  const Node* const node = binding.node;
  if (node == nullptr || (!binding.is_written && variable.owner.expired())) return false;
  if (node != Access::node(*binding.place) || node->data != binding.data) return false;
  return !binding.is_written || (is_sole_holder(*node) && !node->has(trait::under_kept_graph));
}

bool Replayer::serves(const JitArguments& arguments) {
  if (!has_signature(*trace, arguments) || (!trace->generators.empty() && !has_generators(*trace, arguments)))
    return false;
  loose_.clear();
  const Trace::Variable* variable = trace->variables.data();
  for (const Binding& binding : bindings_) {
    if (!still_holds(binding, *variable)) {
      if (!has_form(*variable)) return false;
      loose_.push_back(static_cast<std::uint32_t>(&binding - bindings_.data()));
    }
    ++variable;
  }
  return true;
}

Node& Replayer::own(std::size_t place, Id leaf) {
  Tensor& tensor = own_[place];
  if (!tensor.defined() || !is_overwritable(*Access::node(tensor), Consumers::used_up)) {
    const Node& form = trace->executable->program().node(leaf);
    tensor = uninitialised(form.shape, form.dtype, "jit");
  }
  frame_->bind(leaf, *Access::node(tensor));
  return *Access::node(tensor);
}

void Replayer::bind_variables() {
  for (const std::uint32_t number : loose_) {
    const Trace::Variable& variable = trace->variables[number];
    Binding& binding = bindings_[number];
    let_go(binding);
    Node& value = *Access::node(variable.cell->value);
    ensure_value(value);
    frame_->bind(variable.leaf, value);
    const bool is_in_place =
        variable.overwriting != Executable::Overwriting::never && is_overwritable(value, Consumers::used_up);
    if (is_in_place) {
      frame_->bind(variable.next, value);
    } else if (variable.is_updated) {
      own(variable.output_buffer, variable.next);
    }
    if (!is_in_place && variable.next != no_id) continue;
    retain_structure(value);
    binding = {&variable.cell->value, &value, value.data, is_in_place};
  }
}

// The kernels that take over from machine code do not wait until the end to write.
void Replayer::separate_output_buffers() {
  for (std::uint32_t number = 0; number < bindings_.size(); ++number) {
    const Trace::Variable& variable = trace->variables[number];
    if (variable.overwriting != Executable::Overwriting::only_by_code || bindings_[number].node == nullptr) continue;
    let_go(bindings_[number]);
    own(variable.output_buffer, variable.next);
  }
}

void Replayer::bind(const JitArguments& arguments) {
  for (const auto& [tensor, leaf] : trace->arguments) {
    Node& argument = *arguments.tensors.items()[tensor];
    ensure_value(argument);
    frame_->bind(leaf, argument);
  }
  if (!loose_.empty()) bind_variables();
  for (const std::uint32_t output_buffer : trace->temporary_buffers)
    own(output_buffer, trace->output_buffers[output_buffer]);
  std::size_t place = trace->output_buffers.size();
  for (const Trace::Input& input : trace->inputs) input.write(own(place++, input.leaf));
  for (const Trace::Generator& generator : trace->generators) {
    const auto [key, draws] = RngAccess::state(rng_of(generator, arguments));
    *own(place++, generator.key).elements<std::uint64_t>() = key;
    *own(place++, generator.draws).elements<std::uint64_t>() = draws;
  }
}

// As `fit` and `vmap` are told of each change by the code that makes it.
void Replayer::check_changes(const JitArguments& arguments) const {
  for (const Trace::Variable& variable : trace->variables) {
    if (variable.next != no_id && !variable.is_updated && !is_parameter(node_of(variable.cell->value).identity()))
      modes.saved_state->check(static_cast<const Part*>(variable.cell), StateKind::buffer);
  }
  for (const Trace::Generator& generator : trace->generators) {
    if (generator.drawn == 0) continue;
    Rng& rng = rng_of(generator, arguments);
    if (generator.argument == no_id) modes.saved_state->check(&rng, StateKind::module_generator);
    rng.load_state(rng.state());
  }
}

void Replayer::take_results(PoolVector<Tensor>& tensors) {
  tensors.reserve(trace->results.size() + trace->assignments);
  for (const Trace::Result& result : trace->results)
    tensors.push_back(result.value == no_id || result.variable != no_id ? Tensor() : frame_->output(result.value));
  for (std::size_t i = 0; trace->assignments > 0 && i < trace->variables.size(); ++i) {
    const Trace::Variable& variable = trace->variables[i];
    if (variable.next != no_id && !variable.is_updated) tensors.push_back(frame_->output(variable.next));
  }
  frame_->finish();
  for (std::size_t i = 0; i < trace->own_results; ++i) {
    const Trace::Result& result = trace->results[i];
    if (!result.labelled.defined() && !result.released.defined()) continue;
    // A small output that the frame keeps has its links from the last call, if no other result is the same node.
    if (result.is_alone && node_of(tensors[i]).op != nullptr) continue;
    if (!result.is_alone) tensors[i] = sharing(node_of(tensors[i]));
    give_history(result, node_of(tensors[i]), [&](Id leaf) { return &frame_->source(leaf); });
  }
}

void Replayer::commit_variable(const Trace::Variable& variable, const Tensor*& assigned) {
  if (!variable.is_updated) return give_value(variable.owner.lock(), *assigned++);
  Node& old = *Access::node(variable.cell->value);
  Node& output_buffer = frame_->source(variable.next);
  if (!is_overwritable(old, Consumers::used_up)) {
    Tensor next = sharing(output_buffer);
    node_of(next).label = retain(old.label);
    node_of(next).tracked = old.tracked;
    return put(*variable.cell, std::move(next));
  }
  if (old.buffer != nullptr && output_buffer.buffer != nullptr) {
    std::swap(old.buffer, output_buffer.buffer);
    std::swap(old.data, output_buffer.data);
  } else {
    std::memcpy(old.data, output_buffer.data, static_cast<std::size_t>(old.size * width_of(old.dtype)));
  }
  if (old.label != nullptr) ++old.label->version;
}

void Replayer::commit(const JitArguments& arguments, const Tensor* assigned) {
  const Trace::Variable* variable = trace->variables.data();
  for (const Binding& binding : bindings_) {
    if (binding.node == nullptr) {
      commit_variable(*variable, assigned);
    } else if (binding.is_written && binding.node->label != nullptr) {
      ++binding.node->label->version;
    }
    ++variable;
  }
  count_calls(*trace, arguments, 1);
}

bool Replayer::run_on_device(const JitArguments& arguments, JitResults& results) const {
  LeafValues values(trace->executable->program().size());
  for (Id id = 0; id < values.size(); ++id) values[id] = trace->executable->constant(id);
  bind_leaves(*trace, arguments, values);
  std::optional<PoolVector<Tensor>> made = call_on_device(*trace->on_device, *trace, arguments, values);
  if (!made) return false;
  results.tensors = std::move(*made);
  for (std::size_t i = 0; i < trace->own_results; ++i) {
    const Trace::Result& result = trace->results[i];
    if (result.labelled.defined() || result.released.defined())
      give_history(result, node_of(results.tensors[i]), [&](Id leaf) { return &node_of(values[leaf]); });
  }
  return true;
}

void Replayer::run_on_host(const JitArguments& arguments, JitResults& results, Timing timing) {
  if (!frame_) frame_.emplace(*trace->executable);
  bind(arguments);
  try {
    const auto separate = [&] { separate_output_buffers(); };
    frame_->run(timing, kernels::Body<>(separate));
    if (!trace->results.empty() || trace->assignments > 0) take_results(results.tensors);
  } catch (...) {
    frame_->finish();
    throw;
  }
  commit(arguments, results.tensors.data() + trace->results.size());
}

// A user's code runs after the program has committed, and may throw. So the old values are held until it is done.
void Replayer::run(const JitArguments& arguments, JitResults& results, Timing timing) {
  if (!trace->runs_users_code) return run_with_effects(arguments, results, timing);

  Transaction transaction;
  const std::span generators = arguments.generators.items();
  transaction.note(std::vector<Rng*>(generators.begin(), generators.end()));
  for (const Trace::Variable& variable : trace->variables) {
    if (variable.is_updated) transaction.note(std::static_pointer_cast<Cell>(variable.owner.lock()));
  }
  for (const Trace::Count& count : trace->counts) transaction.note(count.owner.lock());
  for (const Trace::Effect& effect : trace->effects) effect.work->note_in(transaction);
  serves(arguments);  // Again, since what is held now cannot be updated in place.
  run_with_effects(arguments, results, timing);
  transaction.commit();
}

// If a check fails on the device, the CPU makes the same call, and so throws its usual error.
void Replayer::run_with_effects(const JitArguments& arguments, JitResults& results, Timing timing) {
  if (modes.saved_state != nullptr) check_changes(arguments);
  if (trace->on_device == nullptr || !run_on_device(arguments, results)) run_on_host(arguments, results, timing);
  if (!trace->stored.empty()) fill_stored_tensors(*trace, std::span(results.tensors).first(trace->results.size()));
  const Tensor* next = results.tensors.data() + trace->own_results;
  for (const Trace::Effect& effect : trace->effects) {
    effect.work->run({next, effect.tensors});
    next += effect.tensors;
  }
  if (results.tensors.size() > trace->own_results) results.tensors.resize(trace->own_results);
  for (std::size_t i = 0; i < trace->own_results; ++i) {
    if (const std::uint32_t variable = trace->results[i].variable; variable != no_id)
      results.tensors[i] = trace->variables[variable].cell->value;
  }
  if (trace->form != nullptr) results.form = trace->form;
}

}  // namespace pullback::detail
