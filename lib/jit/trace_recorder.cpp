#include "jit/trace_recorder.hpp"

#include "autodiff/backward.hpp"
#include "jit/arguments.hpp"
#include "kernels/array/philox.hpp"
#include "ops/random/random_keys.hpp"
#include "ops/shapes/views.hpp"

namespace pullback::detail {

TraceRecorder::TraceRecorder(const JitArguments& arguments, Recorded& recorded, const RecordingOptions& options)
    : arguments_(arguments), recorded_(recorded), trace_(*recorded.trace), options_(options) {
  trace_.single_use_because = arguments.incomplete_because;
  if (!arguments.has_users_module) return;
  const std::span words = arguments.words.items();
  sorted_words_.assign(words.begin(), words.end());
  std::ranges::sort(sorted_words_);
}

void TraceRecorder::give_up(std::string_view because) {
  if (trace_.direct_because.empty()) trace_.direct_because = because;
  throw GivingUp{};
}

Id TraceRecorder::add(Node& node, std::span<const Id> inputs, bool is_constant) {
  recorded_.is_constant.push_back(is_constant);
  return recorded_.program.keep(node, inputs);
}

Tensor TraceRecorder::new_leaf(const Node& like) {
  Tensor leaf = node_like(like);
  node_of(leaf).become(ValueState::symbolic);
  add(node_of(leaf));
  return leaf;
}

Tensor TraceRecorder::new_leaf(const Shape& shape, DType dtype) {
  Node like(nullptr, shape, dtype);
  like.size = checked_size(shape, "jit");
  return new_leaf(like);
}

bool TraceRecorder::is_member(const void* address) const {
  return std::ranges::binary_search(sorted_words_, reinterpret_cast<std::uintptr_t>(address));
}

// Only its structure is kept, so its elements are freed when the user lets go of them.
void TraceRecorder::keep_if_member(const Node& node) const {
  if (!is_member(&node) || std::ranges::count(trace_.member_nodes, &node, &std::shared_ptr<Node>::get) > 0) return;
  Node& kept = const_cast<Node&>(node);
  retain_structure(kept);
  trace_.member_nodes.push_back(std::shared_ptr<Node>(&kept, [](Node* last) { release_structure(last); }));
}

void TraceRecorder::calls(const std::shared_ptr<Part>& stage) {
  if (static_cast<const AnyFunction&>(*stage).captures()) trace_.single_use_because = has_capturing_stage;
  if (is_member(stage.get())) trace_.member_stages.push_back(stage);
}

// It is asked this of every tensor whose elements are used, even by an op that runs at once.
bool TraceRecorder::varies(const Node& node) const {
  keep_if_member(node);
  if (is_parameter(node.identity())) return true;
  const Id id = recorded_.program.find(node);
  return id != no_id && !recorded_.is_constant[id];
}

Id TraceRecorder::id_of(Node& node) {
  keep_if_member(node);
  if (is_parameter(node.identity())) {
    check_precedes_effects(node);
    const std::shared_ptr<Cell> cell = node.label->cell.lock();
    if (cell != nullptr && Access::node(cell->value) == &node) variable_of(cell);
  }
  if (const Id known = recorded_.program.find(node); known != no_id) return known;
  if (is_symbolic(node))
    fail("jit", "the function uses ", node, ", which was kept from an earlier trace. Keep what changes in a Buffer");
  ensure_value(node);
  if (!node.literal || node.label != nullptr) return add(node, {}, true);
  std::uint64_t bits = 0;
  std::memcpy(&bits, node.data, static_cast<std::size_t>(width_of(node.dtype)));
  const auto [number, is_new] = numbers_.try_emplace({kind_word(node), bits}, recorded_.program.size());
  return is_new ? add(node, {}, true) : number->second;
}

void TraceRecorder::record(Node& result, Inputs inputs) {
  const auto is_known = [](const Node* input) { return !is_unknown(*input); };
  if (!result.tracked && !result.op->immediate && std::ranges::all_of(inputs, is_known))
    return recorded_.folded.evaluate(result, inputs, options_.folded);
  result.become(ValueState::symbolic);
  if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
  inputs_.clear();
  for (Node* input : inputs) inputs_.push_back(recomputation_.to_read(id_of(*input)));
  add(result, inputs_);
}

// A device decides for itself which values to keep.
Tensor TraceRecorder::call_for_recomputing(const std::function<Tensor()>& function) {
  const Id first = recorded_.program.size();
  Tensor result = function();
  if (!options_.is_for_device) recomputation_.mark(first, recorded_.program.find(node_of(result, "recompute")));
  return result;
}

Tensor TraceRecorder::copy_of(const Tensor& value) {
  const NoGrad no_grad;
  const Tensor adjacent = contiguous(value);
  Tensor copy = depend(adjacent, adjacent);
  node_of(copy).traits = 0;
  return copy;
}

// A parameter's node is its own. A buffer's may be a constant too, so something stands in for it.
std::size_t TraceRecorder::variable_of(const std::shared_ptr<Part>& part) {
  if (const auto known = variables_.find(part.get()); known != variables_.end()) return known->second;
  Cell& cell = static_cast<Cell&>(*part);
  Node& value = node_of(cell.value);
  if (is_symbolic(value)) give_up("makes a parameter or buffer of its own");
  ensure_value_somewhere(value);
  const bool is_own = is_parameter(value.identity());
  if (is_own) add(value);
  const Tensor first = is_own ? cell.value : new_leaf(value);
  trace_.variables.push_back({.cell = &cell,
                              .leaf = recorded_.program.find(node_of(first)),
                              .kind = kind_word(value),
                              .form = node_like(value),
                              .owner = part});
  cells_.push_back({first});
  return variables_[&cell] = cells_.size() - 1;
}

const Tensor& TraceRecorder::value_in(const std::shared_ptr<Part>& cell) {
  check_precedes_users_code();
  const Tensor& value = static_cast<Cell&>(*cell).value;
  if (is_parameter(node_of(value).identity())) return value;
  const CellUse& use = cells_[variable_of(cell)];
  return use.is_assigned ? value : use.first;
}

void TraceRecorder::assigning(const std::shared_ptr<Cell>& cell) {
  check_precedes_users_code();
  if (const Node& value = node_of(cell->value); is_parameter(value.identity())) check_precedes_effects(value);
  cells_[variable_of(cell)].is_assigned = true;
}

std::int64_t TraceRecorder::advance(const std::shared_ptr<std::int64_t>& count) {
  const auto [known, is_new] = counts_.try_emplace(count.get(), trace_.counts.size());
  if (is_new) trace_.counts.push_back({count.get(), 0, count});
  return ++trace_.counts[known->second].rise;
}

bool TraceRecorder::is_given(std::uint64_t serial) const {
  return std::ranges::count(arguments_.changeable.items(), serial) > 0;
}

Tensor TraceRecorder::add_input(std::string_view name, const Shape& shape, DType dtype, HostInput write) {
  trace_.inputs.push_back({recorded_.program.size(), std::move(write), {shape, dtype}, name});
  return new_leaf(shape, dtype);
}

void TraceRecorder::add_effect(std::shared_ptr<const HostEffect> effect, std::span<const Tensor> tensors) {
  trace_.runs_users_code |= effect->runs_users_code();
  trace_.effects.push_back({std::move(effect), tensors.size()});
  tensors_of_effects_.insert(tensors_of_effects_.end(), tensors.begin(), tensors.end());
}

void TraceRecorder::check_precedes_users_code() {
  if (trace_.runs_users_code) give_up("uses a parameter, buffer or generator after the step of a custom optimizer");
}

void TraceRecorder::check_precedes_effects(const Node& parameter) {
  check_precedes_users_code();
  for (const Trace::Effect& effect : trace_.effects) {
    if (effect.work->changes(parameter)) give_up("uses a parameter after a sparse step");
  }
}

// A generator that varies has a key that is found nowhere else.
const Stream* TraceRecorder::stream_of(const Rng& rng) {
  const auto found = streams_.find(RngAccess::state(rng)[0]);
  if (found == streams_.end()) return nullptr;
  check_precedes_users_code();
  return &found->second;
}

void TraceRecorder::check_use(const Rng& rng, Use use) {
  if (use == Use::sets_state || stream_of(rng) == nullptr) return;
  if (use == Use::reads_state) give_up("reads a generator's state");
  fail("jit", "the function reads random bits, which a replay could not do. Draw a tensor, use split, or use compile");
}

void TraceRecorder::follow(Rng& rng, Trace::Generator generator, std::shared_ptr<Rng> owner) {
  const Stream stream{new_leaf({}, i64), new_leaf({}, i64)};
  generator.key = id_of(node_of(stream.key));
  generator.draws = id_of(node_of(stream.draws));
  trace_.generators.push_back(std::move(generator));
  const std::uint64_t stand_in = kernels::philox(new_serial(), UINT64_MAX, UINT64_MAX)[0];
  undone_->note(std::shared_ptr<Rng>(owner, &rng));
  generators_.push_back({&rng, std::move(owner), stand_in});
  add_stream(stand_in, stream);
  RngAccess::set_state(rng, {stand_in, 0});
}

void TraceRecorder::uses(const std::shared_ptr<Rng>& generator) {
  const auto known = std::ranges::find(generators_, generator.get(), &GeneratorUse::rng);
  if (known == generators_.end()) return follow(*generator, {.of_module = generator}, generator);
  if (known->owner == nullptr) give_up("is given a module's generator as an argument too");
}

void TraceRecorder::check_change(const void* address, StateKind kind) const {
  if (kind == StateKind::generator && std::ranges::count(generators_, address, &GeneratorUse::rng) == 0)
    fail("jit", "the function draws from an Rng that a replay could not advance. Pass it as an argument, as Rng&, or ",
         "give the module one with add_generator");
}

std::vector<Tensor> TraceRecorder::take_arguments(bool stands_in) {
  std::vector<Tensor> stand_ins;
  NodeMap tracked;
  for (Node* given : arguments_.tensors.items()) {
    const auto place = static_cast<std::uint32_t>(stand_ins.size());
    Tensor& stand_in = stand_ins.emplace_back();
    if (given == nullptr) continue;
    if (const std::uint32_t same = tracked.find(given); same != NodeMap::absent) {
      stand_in = stand_ins[same];
      continue;
    }
    trace_.arguments.push_back({place, recorded_.program.size()});
    if (!stands_in) {
      add(*given);
      continue;
    }
    stand_in = new_leaf(*given);
    Node& node = node_of(stand_in);
    node.tracked = given->tracked;
    if (given->label != nullptr)
      node.label = given->identity() != 0 ? retain(given->label) : new_label(given->label->name);
    if (!given->tracked) continue;
    tracked.insert(given, place);
    node.depth = given->identity() == 0 ? 1 : 0;
    node.misused_in = 0;
    if (is_parameter(given->identity()) && given->has(trait::spent)) node.add(trait::spent);
  }
  for (std::uint32_t place = 0; Rng * rng : arguments_.generators.items()) follow(*rng, {.argument = place++}, nullptr);
  return stand_ins;
}

// A pass stops at the stand-in for the result of an op, where it would have gone on.
void TraceRecorder::check_pass(std::span<const Tensor> stand_ins, Node& root, Walk& walk, bool gives_constants) {
  for (const Tensor& stand_in : stand_ins) {
    Node* const node = Access::node(stand_in);
    if (node == nullptr || node->depth == 0 || !depends_on(root, std::array{node})) continue;
    const auto lies_outside = [&](const Walk::Entry& step) {
      const Id id = recorded_.program.find(*step.node);
      return step.is_target && step.node != node && (id == no_id || recorded_.program.is_leaf(id));
    };
    if (gives_constants || walk.steps().empty() || std::ranges::any_of(walk.steps(), lies_outside))
      give_up("differentiates through an argument into what that was made from");
  }
}

void TraceRecorder::run(const TracedFunction& function) {
  const SavedState changes{std::bind_front(&TraceRecorder::check_change, this)};
  const ModeScope scope({.tracking = modes.tracking,
                         .evaluating = modes.evaluating,
                         .traps_are_masked = modes.traps_are_masked,
                         .default_dtype = modes.default_dtype,
                         .recorder = this,
                         .state = this,
                         .streams = this,
                         .saved_state = &changes});
  Transaction undone;
  const ModeGuard undoing(undone_, &undone);
  const std::vector<Tensor> stand_ins = take_arguments(options_.stands_in);
  const PassCheck check(std::bind_front(&TraceRecorder::check_pass, this, std::span(stand_ins)));
  JitResults results;
  function(stand_ins.data(), results);
  if (!trace_.direct_because.empty()) throw GivingUp{};  // The function caught the first one.
  if (results.changed_members) trace_.single_use_because = "changes a member of a module";
  note_changes();
  note_results(results);
}

void TraceRecorder::note_changes() {
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    Trace::Variable& variable = trace_.variables[i];
    if (!cells_[i].is_assigned) continue;
    const Tensor& value = variable.cell->value;
    const Node& first = node_of(cells_[i].first);
    if (value.tracked() != first.tracked || value.dtype() != first.dtype || value.shape() != first.shape)
      give_up("freezes, unfreezes or converts a parameter");
    const Id known = recorded_.program.find(node_of(value));
    variable.next = known != no_id ? known : id_of(node_of(value));
    variable.is_updated = recorded_.program.is_next_value(variable.next);
    recorded_.program.outputs.push_back(variable.next);
    if (!variable.is_updated) ++trace_.assignments;
  }
  for (std::size_t i = 0; i < generators_.size(); ++i) {
    const auto [key, draws] = RngAccess::state(*generators_[i].rng);
    if (key != generators_[i].stand_in) give_up("assigns to a generator");
    trace_.generators[i].drawn = draws;
  }
}

void TraceRecorder::note_results(const JitResults& results) {
  std::vector<Tensor> all(results.tensors.begin(), results.tensors.end());
  all.insert(all.end(), tensors_of_effects_.begin(), tensors_of_effects_.end());
  for (const Tensor& tensor : all) {
    Trace::Result& result = trace_.results.emplace_back();
    if (!tensor.defined()) continue;
    Node& node = node_of(tensor);
    result.value = id_of(node);
    recorded_.program.outputs.push_back(result.value);
    if (!is_parameter(node.identity()) || recorded_.program.is_leaf(result.value)) continue;
    const auto variable = std::ranges::find(trace_.variables, result.value, &Trace::Variable::next);
    if (variable == trace_.variables.end()) give_up("returns a value that a parameter had only for a while");
    result.variable = static_cast<std::uint32_t>(variable - trace_.variables.begin());
  }
  trace_.own_results = results.tensors.size();
  trace_.form = results.form;
  trace_.digest = digest(results);
}

std::uint64_t TraceRecorder::digest(const JitResults& results) const {
  std::vector<std::uint64_t> words;
  recorded_.program.write_signature(words);
  words.insert(words.end(), results.words.begin(), results.words.end());
  for (const Trace::Result& result : trace_.results) words.push_back(result.value);
  for (const Id output : recorded_.program.outputs) words.push_back(kind_word(recorded_.program.node(output)));
  for (const Trace::Variable& v : trace_.variables) words.insert(words.end(), {v.cell->serial, v.leaf, v.next});
  for (std::size_t i = 0; i < generators_.size(); ++i)
    words.insert(words.end(),
                 {reinterpret_cast<std::uintptr_t>(generators_[i].owner.get()), trace_.generators[i].drawn});
  for (const Trace::Count& count : trace_.counts) words.push_back(reinterpret_cast<std::uintptr_t>(count.value));
  for (const Trace::Effect& effect : trace_.effects) words.push_back(effect.work->subject());
  return hash_of(words);
}

Recorded record_call(const JitArguments& arguments, const TracedFunction& function, const RecordingOptions& options) {
  Recorded recorded{std::make_shared<Trace>()};
  Trace& trace = *recorded.trace;
  try {
    TraceRecorder(arguments, recorded, options).run(function);
    if (options.finds_stored) note_stored_tensors(recorded);
    if (trace.has_expired()) trace.direct_because = "makes a parameter or buffer of its own";
  } catch (const TraceRecorder::GivingUp&) {
  }
  if (!trace.direct_because.empty()) {
    const std::string because = trace.direct_because;
    recorded = {std::make_shared<Trace>()};
    recorded.trace->direct_because = because;
  }
  const std::span words = arguments.words.items();
  recorded.trace->signature.assign(words.begin(), words.end());
  recorded.trace->hash = lookup_hash(arguments);
  return recorded;
}

}  // namespace pullback::detail
