// Writes the words of a call's signature for each of the library's own types. They hold what a trace may depend on,
// such as a tensor's shape and layout, or which parameter or optimizer was passed. They never hold a tensor's elements,
// which a replay reads anew. A module also adds the bytes of its C++ object, since its plain members may steer what it
// does.
#include "jit/arguments.hpp"

#include "autodiff/gradient_table.hpp"
#include "core/node_map.hpp"
#include "core/op.hpp"
#include "nn/module_tree.hpp"
#include "optim/access.hpp"

namespace pullback::detail {

bool can_replay() {
  const Modes& own = modes;
  if (own.recorder == nullptr)
    return !own.checking && own.sample == nullptr && own.share == nullptr && own.substitutes == nullptr;
  if (own.recorder->watches() || own.state != nullptr) return false;
  own.recorder->flush();
  const ModeGuard flushed(modes.recorder, nullptr);
  return can_replay();
}

DirectCall::DirectCall() : was_jitted_(std::exchange(modes.is_jitted, true)) {}

DirectCall::~DirectCall() { modes.is_jitted = was_jitted_; }

void JitArguments::operator()(const Tensor& tensor) {
  Node* const node = Access::node(tensor);
  tensors.push_back(node);
  if (node == nullptr) return words.push_back(UINT64_MAX);
  ensure_value_somewhere(*node);
  describe_form(*this, *node);
  if (node->label != nullptr && !is_parameter(node->identity()))
    words.push_back(std::hash<std::string_view>{}(node->label->name));
  if (!node->tracked) return;
  // A backward pass treats a parameter, a variable and the result of an op differently.
  const std::uint64_t identity = node->identity();
  constexpr std::uint64_t any_variable = 2;
  words.push_back(is_parameter(identity) || identity == 0 ? identity : any_variable);
  words.push_back(is_parameter(identity) && node->has(trait::spent) ? 1 : 0);
}

void JitArguments::operator()(const Parameter& parameter) {
  if (!parameter.defined()) return words.push_back(0);
  const Cell& cell = cell_of(parameter);
  const Node& value = *Access::node(cell.value);
  words.push_back(cell.serial << 4 | static_cast<unsigned>(value.dtype) << 1 | (value.tracked ? 1U : 0U));
}

namespace {

template <class Handle>
std::uint64_t serial_of(const Handle& handle) {
  const std::shared_ptr<Part>& part = Access::member(handle).part();
  return part == nullptr ? 0 : part->serial;
}

}  // namespace

void JitArguments::operator()(const nn::Buffer& buffer) { words.push_back(serial_of(buffer)); }
void JitArguments::operator()(const nn::Generator& generator) { words.push_back(serial_of(generator)); }

// Padding is copied too. If that changes, the function is only traced once more.
void JitArguments::describe(const nn::Module& module, const DeclaredClass& declared) {
  const auto add_bytes = [&](const void* address, std::size_t size) {
    std::memcpy(words.extend(size / sizeof(std::uint64_t)), address, size);
  };
  const ModuleSummary& summary = ModuleTree::of(module).summary();
  for (const std::uint64_t word : summary.digest) words.push_back(word);
  const bool has_size = typeid(module) == *declared.type;
  if (has_size) add_bytes(dynamic_cast<const void*>(&module), declared.size);
  for (const auto& [address, size] : summary.descendants) add_bytes(address, size);

  has_users_module |= summary.has_users_class;
  if (summary.has_capturing_stage) incomplete_because = has_capturing_stage;
  if (summary.has_unknown_size || (summary.is_users_class && !has_size))
    incomplete_because = "takes a module as one of its base classes, which hides its members. Pass it as its own class";
}

void JitArguments::operator()(const nn::Activation& activation) {
  words.push_back(serial_of(activation));
  if (!activation) return;
  auto& stage = static_cast<AnyFunction&>(*Access::member(activation).part());
  if (stage.captures()) incomplete_because = has_capturing_stage;
  if (const nn::Module* layer = stage.module()) describe(*layer, stage.module_class());
}

void JitArguments::operator()(const optim::Optimizer& optimizer) {
  words.push_back(OptimizerAccess::state(optimizer).serial);
}

// Neighbours that have taken as many steps share their coefficients.
void JitArguments::operator()(optim::Optimizer& optimizer) {
  const OptimizerState& state = OptimizerAccess::state(optimizer);
  changeable.push_back(state.serial);
  words.push_back(state.serial);
  const Slots& slots = state.slots.declared();
  for (std::size_t i = 1; i < slots.size(); ++i) {
    if (slots[i]->steps != slots[i - 1]->steps) words.push_back(i);
  }
  words.push_back(0);
}

void JitArguments::operator()(const Rng& rng) {
  for (const std::uint64_t word : rng.state()) words.push_back(word);
}

void JitArguments::operator()(Rng& rng) {
  const std::span known = generators.items();
  const auto place = static_cast<std::size_t>(std::ranges::find(known, &rng) - known.begin());
  words.push_back(place);
  if (place == known.size()) generators.push_back(&rng);
}

void complete_signature(JitArguments& arguments) {
  const Modes& own = modes;
  const std::size_t target = kernels::chosen_target.load(std::memory_order_relaxed);
  arguments((target < kernels::target_count ? target : kernels::choose_target()) << 16 |
            static_cast<unsigned>(own.default_dtype) << 8 | (own.evaluating ? 2U : 0U) | (own.tracking ? 1U : 0U));
  const Node* first = nullptr;
  NodeMap later;
  for (std::uint32_t place = 0; const Node* node : arguments.tensors.items()) {
    ++place;
    if (node == nullptr || !node->tracked) continue;
    if (first == nullptr) {
      first = node;
      continue;
    }
    const std::uint32_t earlier = node == first ? 0 : later.find(node);
    if (earlier == NodeMap::absent) {
      later.insert(node, place);
    } else {
      arguments(std::uint64_t{place} << 32 | earlier);
    }
  }
}

void give_up_on_hidden_members() {
  note_side_effect(
      "takes or returns a class that may have members which a replay could not see. Use a standard container, or a "
      "plain struct with the container as a member");
}

void for_each_part_of(const Gradients& gradients, const std::function<void(std::uint64_t)>& word,
                      const std::function<void(Tensor&)>& tensor) {
  word(gradients.size());
  // Those who only read are given the same references as those who own a copy and replace its tensors.
  for (GradientTable::Entry& entry : GradientTable::entries(const_cast<Gradients&>(gradients))) {
    if (!is_parameter(entry.identity)) note_side_effect("takes or returns the Gradients of a variable");
    word(entry.identity);
    word(static_cast<std::uint64_t>(entry.extent) << 2 | (entry.is_outdated ? 2U : 0U) |
         (entry.has_distinct_rows ? 1U : 0U));
    tensor(entry.gradient);
    tensor(entry.rows);
  }
}

}  // namespace pullback::detail
