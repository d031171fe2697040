// How a module is put together, copied and listed.
#include <algorithm>
#include <unordered_set>

#include "base/static_mutex.hpp"
#include "core/cell.hpp"
#include "core/failure.hpp"
#include "nn/module_tree.hpp"
#include "text/type_name.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

template <class Handle>
Module::Named<Handle> named(const Module& module, EntryKind wanted) {
  Module::Named<Handle> found;
  ModuleTree::of(module).walk([&](const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part) {
    if (kind == wanted) found.emplace_back(name, Access::handle<Handle>(part));
  });
  return found;
}

template <class Handle>
const Module::Named<Handle>& listed(const Module& module, EntryKind kind) {
  Module::Named<Handle> now = named<Handle>(module, kind);
  const auto same = [](const auto& a, const auto& b) {
    return a.first == b.first && Access::member(a.second).part() == Access::member(b.second).part();
  };
  static constinit os::StaticMutex mutex;
  const std::lock_guard lock(mutex);
  auto& list = std::get<Module::Named<Handle>>(ModuleTree::of(module).lists);
  if (!std::ranges::equal(list, now, same)) list.swap(now);
  return list;
}

/// Errors and equations then tell one layer's "weight" from another's.
void prefix_names(const Module& child, const std::string& name) {
  for (const auto& [inner_name, parameter] : named<Parameter>(child, EntryKind::parameter)) {
    std::string& shown = node_of(Access::value(parameter)).label->name;
    if (shown == inner_name) shown = sentence(name, ".", inner_name);
  }
}

}  // namespace

Module::Module() : member_(std::make_shared<ModuleTree>()) {
  ModuleTree::of(*this).mode = Member(std::make_shared<ModuleTree::Mode>());
  ModuleTree::of(*this).object = this;
}

Module::Module(const Module& other) : member_(other.member_, ModuleTree::of(other).duplicate()) {
  ModuleTree::of(*this).object = this;
}

Module& Module::operator=(const Module& other) {
  if (&other == this) return *this;
  member_.follow(other.member_, false);
  ModuleTree::of(*this).inherit(ModuleTree::of(other));
  return *this;
}

Module& Module::operator=(Module&& other) noexcept {
  if (&other == this) return *this;
  member_.follow(other.member_, true);
  ModuleTree::of(*this).inherit(ModuleTree::of(other));
  return *this;
}

const Module::Named<Parameter>& Module::named_parameters() const {
  return listed<Parameter>(*this, EntryKind::parameter);
}
const Module::Named<Buffer>& Module::named_buffers() const { return listed<Buffer>(*this, EntryKind::buffer); }
const Module::Named<Generator>& Module::named_generators() const {
  return listed<Generator>(*this, EntryKind::generator);
}

Parameters Module::parameters() const {
  Parameters distinct;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [name, parameter] : named<Parameter>(*this, EntryKind::parameter)) {
    if (seen.insert(identity_of(parameter)).second) distinct.push_back(parameter);
  }
  return distinct;
}

void Module::freeze() const {
  for (const Parameter& parameter : parameters()) parameter.freeze();
}

void Module::unfreeze() const {
  for (const Parameter& parameter : parameters()) parameter.unfreeze();
}

void Module::train(bool training) const {
  for (const auto& [name, mode] : ModuleTree::of(*this).named_modes()) {
    if (mode->declared() == training) continue;
    mode->change() = training;
    ++module_changes;
  }
}

bool Module::training() const { return ModuleTree::of(*this).is_training() && !modes.evaluating; }

void Module::enter(const std::string& name, EntryKind kind, const Member& member, const Member* given) {
  ModuleTree& tree = ModuleTree::of(*this);
  if (!tree.names.insert(name).second) fail("module", "two of its parts are named \"", name, "\"");
  tree.entries.push_back({name, kind, Place::of(&tree, member, given)});
  ++module_changes;
}

void Module::remove(const std::string& name) {
  ModuleTree& tree = ModuleTree::of(*this);
  if (tree.names.erase(name) == 0) fail("module", "none of its parts is named \"", name, "\"");
  std::erase_if(tree.entries, [&](const ModuleTree::Entry& entry) { return entry.name == name; });
  ++module_changes;
}

Added<Parameter> Module::add_parameter(const std::string& name, const Tensor& value) {
  return add_parameter(name, parameter(value, name));
}

Added<Parameter> Module::add_parameter(const std::string& name, const Parameter& parameter) {
  Added<Parameter> own(parameter);
  enter(name, EntryKind::parameter, Access::member<Parameter>(own), &Access::member(parameter));
  if (own.defined()) cell_of(parameter).is_in_module = true;
  return own;
}

Added<Buffer> Module::add_buffer(const std::string& name, const Tensor& value) {
  Added<Buffer> own{Buffer(value)};
  enter(name, EntryKind::buffer, Access::member<Buffer>(own), nullptr);
  return own;
}

Generator Module::add_generator(const std::string& name, Rng& seed) {
  Generator own(seed);
  enter(name, EntryKind::generator, Access::member(own), nullptr);
  return own;
}

void Module::adopt(const std::string& name, const Module& child, const Module* given, const DeclaredClass& declared) {
  enter(name, EntryKind::module, child.member_, given != nullptr ? &given->member_ : nullptr);
  ModuleTree::of(*this).entries.back().declared = declared;
  prefix_names(child, name);
}

void Module::adopt(const std::string& name, const Activation& child, const Activation* given) {
  const Member& member = Access::member(child);
  enter(name, EntryKind::activation, member, given != nullptr ? &Access::member(*given) : nullptr);
  if (const Module* layer = child ? static_cast<AnyFunction&>(*member.part()).module() : nullptr)
    prefix_names(*layer, name);
}

void Module::check_is(const std::type_info& kind) const {
  if (kind != typeid(*this)) {
    fail("clone", "the module is a ", type_name(typeid(*this)), ", but would be copied as a ", type_name(kind),
         ". Call nn::clone on an object of its own class");
  }
}

void Module::check_shares_nothing_with(const Module& original) const {
  std::unordered_set<const Part*> theirs;
  ModuleTree::of(original).walk([&](const std::string&, EntryKind, const auto& part) { theirs.insert(part.get()); });
  ModuleTree::of(*this).walk([&](const std::string& name, EntryKind, const auto& part) {
    if (theirs.contains(part.get()))
      fail("clone", "copying the module does not copy \"", name,
           "\". Hold it in a member by value, not through a pointer or a reference");
  });
}

Tensor Activation::operator()(const Tensor& x) const {
  AnyFunction& function = held();
  if (is_for_replay()) modes.state->calls(member_.part());
  return function.call(x);
}

void Activation::refuse_empty() { fail("Activation", "it holds no function"); }
void Activation::refuse_kind(const std::type_info& kind) { fail("Activation", "it does not hold a ", type_name(kind)); }

}  // namespace pullback::nn
