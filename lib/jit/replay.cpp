#include "jit/replay.hpp"

#include "core/leaf.hpp"
#include "jit/call.hpp"
#include "jit/changing_parts.hpp"
#include "jit/device_program.hpp"
#include "ops/random/random_keys.hpp"
#include "optim/access.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {
namespace {

bool has_signature(const Trace& trace, const JitArguments& arguments) {
  const std::span words = arguments.words.items();
  return std::equal(words.begin(), words.end(), trace.signature.begin(), trace.signature.end());
}

bool has_form(const Trace::Variable& variable, const JitArguments& arguments) {
  if (variable.cell != nullptr && variable.owner.expired()) return false;
  const Node &value = *Access::node(place_of(variable, arguments)), &form = *Access::node(variable.form);
  return kind_word(value) == variable.kind && value.shape == form.shape &&
         (value.layout != Layout::strided ||
          std::equal(form.strides.begin(), form.strides.begin() + form.rank(), value.strides.begin()));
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
         std::ranges::all_of(trace.variables, [&](const Trace::Variable& v) { return has_form(v, arguments); });
}

Replayer::Replayer(std::shared_ptr<const Trace> replayed)
    : trace(std::move(replayed)),
      bindings_(trace->variables.size()),
      own_(trace->output_buffers.size() + trace->rates.size() + 2 * trace->generators.size()) {
  if (trace->executable != nullptr && trace->on_device == nullptr) frame_.emplace(*trace->executable);
  loose_.reserve(bindings_.size());
}

Replayer::~Replayer() {
  for (Binding& binding : bindings_) let_go(binding);
}

void Replayer::let_go(Binding& binding) noexcept {
  if (binding.node != nullptr) release_structure(std::exchange(binding.node, nullptr));
}

bool Replayer::serves(const JitArguments& arguments) {
  if (!has_signature(*trace, arguments) || (!trace->generators.empty() && !has_generators(*trace, arguments)))
    return false;
  loose_.clear();
  const Trace::Variable* variable = trace->variables.data();
  for (const Binding& binding : bindings_) {
    const Node* const node = binding.node;
    const bool is_alive = variable->cell == nullptr || !variable->owner.expired();
    if (node == nullptr || !is_alive || node != Access::node(*binding.place) || node->data != binding.data ||
        (binding.is_written && (!is_sole_holder(*node) || node->has(trait::under_kept_graph)))) {
      if (!has_form(*variable, arguments)) return false;
      loose_.push_back(static_cast<std::uint32_t>(&binding - bindings_.data()));
    }
    ++variable;
  }
  return true;
}

Node& Replayer::own(std::size_t place, Id leaf) {
  Tensor& tensor = own_[place];
  if (!tensor.defined() || !is_sole_holder(*Access::node(tensor))) {
    const Node& form = trace->executable->program().node(leaf);
    tensor = uninitialised(form.shape, form.dtype, "jit");
  }
  frame_->bind(leaf, *Access::node(tensor));
  return *Access::node(tensor);
}

void Replayer::bind_variables(const JitArguments& arguments) {
  for (const std::uint32_t number : loose_) {
    const Trace::Variable& variable = trace->variables[number];
    Binding& binding = bindings_[number];
    let_go(binding);
    binding.place = &place_of(variable, arguments);
    Node& value = *Access::node(*binding.place);
    ensure_value(value);
    frame_->bind(variable.leaf, value);
    const bool is_in_place = variable.update != no_id && is_overwritable(value);
    if (variable.output_buffer != no_id)
      is_in_place ? frame_->bind(trace->output_buffers[variable.output_buffer], value)
                  : void(own(variable.output_buffer, trace->output_buffers[variable.output_buffer]));
    if (!is_in_place && variable.next != no_id) continue;
    retain_structure(value);
    binding = {binding.place, &value, value.data, is_in_place};
  }
}

// The kernels that take over from machine code do not wait until the end to write.
void Replayer::separate_output_buffers() {
  for (std::uint32_t number = 0; number < bindings_.size(); ++number) {
    const Trace::Variable& variable = trace->variables[number];
    if (!variable.is_overwritten_by_code || bindings_[number].node == nullptr) continue;
    let_go(bindings_[number]);
    own(variable.output_buffer, trace->output_buffers[variable.output_buffer]);
  }
}

void Replayer::bind(const JitArguments& arguments) {
  for (const auto& [tensor, leaf] : trace->arguments) {
    Node& argument = *arguments.tensors.items()[tensor];
    ensure_value(argument);
    frame_->bind(leaf, argument);
  }
  if (!loose_.empty()) bind_variables(arguments);
  for (const std::uint32_t output_buffer : trace->temporary_buffers)
    own(output_buffer, trace->output_buffers[output_buffer]);
  std::size_t place = trace->output_buffers.size();
  for (const Trace::Rates& rates : trace->rates) write_rates(rates, arguments, own(place++, rates.leaf));
  for (const Trace::Generator& generator : trace->generators) {
    const auto [key, draws] = RngAccess::state(rng_of(generator, arguments));
    *own(place++, generator.key).elements<std::uint64_t>() = key;
    *own(place++, generator.draws).elements<std::uint64_t>() = draws;
  }
}

// As `fit` and `vmap` are told of each change by the code that makes it.
void Replayer::check_changes(const JitArguments& arguments) const {
  for (const Trace::Variable& variable : trace->variables) {
    if (variable.next != no_id && variable.cell != nullptr && !is_parameter(node_of(variable.cell->value).identity()))
      modes.saved_state->check(static_cast<const Part*>(variable.cell), SavedState::Kind::buffer);
  }
  for (const Trace::Generator& generator : trace->generators) {
    if (generator.drawn == 0) continue;
    Rng& rng = rng_of(generator, arguments);
    if (generator.argument == no_id) modes.saved_state->check(&rng, SavedState::Kind::module_generator);
    rng.load_state(rng.state());
  }
}

void Replayer::take_results(PoolVector<Tensor>& tensors) {
  tensors.reserve(trace->results.size() + trace->assignments);
  for (const Trace::Result& result : trace->results)
    tensors.push_back(result.value == no_id || result.variable != no_id ? Tensor() : frame_->output(result.value));
  for (std::size_t i = 0; trace->assignments > 0 && i < trace->variables.size(); ++i) {
    const Trace::Variable& variable = trace->variables[i];
    if (variable.next != no_id && variable.output_buffer == no_id) tensors.push_back(frame_->output(variable.next));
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

void Replayer::commit_variable(const Trace::Variable& variable, Tensor& value, const Tensor*& assigned) {
  if (variable.output_buffer == no_id) return give_value(variable.owner.lock(), *assigned++);
  Node &old = *Access::node(value), &output_buffer = frame_->source(trace->output_buffers[variable.output_buffer]);
  if (!is_overwritable(old)) {
    Tensor next = sharing(output_buffer);
    node_of(next).label = retain(old.label);
    node_of(next).tracked = old.tracked;
    return variable.cell != nullptr ? put(*variable.cell, std::move(next)) : void(value = std::move(next));
  }
  if (old.buffer != nullptr && output_buffer.buffer != nullptr) {
    std::swap(old.buffer, output_buffer.buffer);
    std::swap(old.data, output_buffer.data);
  } else {
    std::memcpy(old.data, output_buffer.data, static_cast<std::size_t>(old.size * width_of(old.dtype)));
  }
  if (variable.cell != nullptr) ++old.label->version;
}

void Replayer::commit(const JitArguments& arguments, const Tensor* assigned) {
  const Trace::Variable* variable = trace->variables.data();
  for (const Binding& binding : bindings_) {
    if (binding.node == nullptr) {
      commit_variable(*variable, *binding.place, assigned);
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

// A custom optimizer steps after the program has committed, and may throw. So the old values are held until it is done.
void Replayer::run(const JitArguments& arguments, JitResults& results, Timing timing) {
  const std::span optimizers = arguments.optimizers.items();
  const auto is_custom = [&](const Trace::LaterStep& later) {
    return !OptimizerAccess::is_fused_on_device(*optimizers[later.optimizer]);
  };
  if (trace->later_steps.empty() || std::ranges::none_of(trace->later_steps, is_custom))
    return run_and_step(arguments, results, timing);

  Transaction transaction;
  const std::span generators = arguments.generators.items();
  transaction.note(std::vector<Rng*>(generators.begin(), generators.end()));
  std::vector<std::pair<optim::Slot*, optim::Slot>> old_slots;
  for (optim::Optimizer* optimizer : optimizers) {
    for (optim::Slot& slot : OptimizerAccess::slots(*optimizer)) {
      transaction.note(std::static_pointer_cast<Cell>(Access::member(slot.parameter).part()));
      old_slots.emplace_back(&slot, slot);
    }
  }
  serves(arguments);  // Again, since what is held now cannot be updated in place.
  try {
    run_and_step(arguments, results, timing);
  } catch (...) {
    for (auto& [slot, old] : old_slots) {
      slot->steps = old.steps;
      std::ranges::move(old.buffers, slot->buffers.begin());
    }
    throw;
  }
  transaction.commit();
}

// If a check fails on the device, the CPU makes the same call, and so throws its usual error.
void Replayer::run_and_step(const JitArguments& arguments, JitResults& results, Timing timing) {
  if (modes.saved_state != nullptr) check_changes(arguments);
  if (trace->on_device == nullptr || !run_on_device(arguments, results)) run_on_host(arguments, results, timing);
  if (!trace->stored.empty()) fill_stored_tensors(*trace, std::span(results.tensors).first(trace->results.size()));
  const Tensor* next = results.tensors.data() + trace->own_results;
  for (const Trace::LaterStep& later : trace->later_steps) {
    Gradients gradients = later.form;
    replace_tensors(gradients, next);
    arguments.optimizers.items()[later.optimizer]->step(gradients);
  }
  if (results.tensors.size() > trace->own_results) results.tensors.resize(trace->own_results);
  for (std::size_t i = 0; i < trace->own_results; ++i) {
    if (const std::uint32_t variable = trace->results[i].variable; variable != no_id)
      results.tensors[i] = trace->variables[variable].cell->value;
  }
  if (trace->form != nullptr) results.form = trace->form;
}

}  // namespace pullback::detail
