// A module's values: reading, loading and converting them. Also its buffers and generators.
#include <unordered_map>

#include "core/cell.hpp"
#include "core/finite.hpp"
#include "core/leaf.hpp"
#include "core/named_tensors.hpp"
#include "core/sample_task.hpp"
#include "core/team_share.hpp"
#include "nn/module_tree.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Tensor converted(const Tensor& value, DType dtype, const std::string& name, std::string_view caller) {
  if (!is_float(dtype) || !is_float(value.dtype()) || value.dtype() == dtype) return value;
  Tensor result = value.detach().to(dtype);
  if (!all_finite(result) && max((abs(result) == HUGE_VAL) & (abs(value) != HUGE_VAL)).item() != 0)
    fail(caller, name, " holds a number that is too large for ", dtype, ", so nothing was changed");
  return result;
}

}  // namespace

State Module::state() const {
  State state;
  for (const auto& [name, cell] : ModuleTree::of(*this).named_cells()) state[name] = value_in(cell).detach();
  return state;
}

void Module::load_state(const State& state) const {
  const auto cells = ModuleTree::of(*this).named_cells();
  State given = state;
  std::unordered_map<const Part*, std::string> source_of;
  for (const auto& [name, cell] : cells) {
    const auto found = given.find(name);
    if (found == given.end()) continue;
    found->second = converted(found->second, value_in(cell).dtype(), name, "load_state");
    source_of.emplace(cell.get(), name);
  }
  for (const auto& [name, cell] : cells) {
    if (source_of.contains(cell.get())) given.emplace(name, given.at(source_of.at(cell.get())));
  }
  check_same_entries(this->state(), given, "load_state");
  Transaction transaction;
  for (const auto& [name, cell] : cells) {
    const Tensor& value = given.at(name);
    const std::string& source = source_of.at(cell.get());
    if (name == source) {
      give_value(cell, value);
    } else if (const Tensor& other = given.at(source);
               sum((value != other) & ((value == value) | (other == other))).item() != 0) {
      fail("load_state", source, " and ", name, " are tied, but their values differ, so nothing was changed");
    }
  }
  transaction.commit();
}

void Module::to(DType dtype) const {
  if (!is_float(dtype)) fail("to", "a module's dtype must be f32 or f64, not ", dtype);
  Transaction transaction;
  for (const auto& [name, cell] : ModuleTree::of(*this).named_cells()) {
    const Node& node = node_of(value_in(cell));
    if (is_float(node.dtype) && node.dtype != dtype && !node.has(trait::weak))
      give_value(cell, converted(value_in(cell), dtype, name, "to"));
  }
  transaction.commit();
}

nn::Buffer::Buffer(const Tensor& value) : member_(std::make_shared<Cell>()) { cell_of(*this).value = value.detach(); }

Tensor nn::Buffer::value() const { return member_.part() != nullptr ? cell_of(*this).value : Tensor(); }

void nn::Buffer::assign(const Tensor& value) const {
  const Tensor old = this->value();
  const Tensor fresh = assignable(node_of(old, "assign"), value);
  if (modes.saved_state != nullptr) modes.saved_state->check(address(), SavedState::Kind::buffer);
  give_value(member_.part(), fresh);
}

Generator::Generator() : member_(std::make_shared<GeneratorState>()) {}
Generator::Generator(Rng& seed) : Generator() {
  const std::uint64_t key = seed();
  const ModeGuard unchecked(modes.saved_state, nullptr);
  source() = Rng(key);
}

Rng& Generator::source() const { return static_cast<GeneratorState&>(*member_.part()).rng; }

Rng Generator::next() const {
  const std::shared_ptr<Rng> rng(member_.part(), &source());
  if (modes.saved_state != nullptr) modes.saved_state->check(rng.get(), SavedState::Kind::module_generator);
  if (modes.transaction != nullptr) modes.transaction->note(rng);
  const int rank = modes.share != nullptr ? modes.share->team.rank() : 0;
  return (modes.sample != nullptr ? modes.sample->split_from(rng) : Rng((*rng)()))
      .split(static_cast<std::uint64_t>(rank));
}

}  // namespace pullback::nn
