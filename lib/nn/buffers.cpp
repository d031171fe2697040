// A module's buffers and generators.

#include "autodiff/sample_task.hpp"
#include "core/cell.hpp"
#include "core/leaf.hpp"
#include "nn/team_share.hpp"
#include "ops/random/random_keys.hpp"
#include "ops/random/streams.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

nn::Buffer::Buffer(const Tensor& value) : member_(std::make_shared<Cell>()) { cell_of(*this).value = value.detach(); }

Tensor nn::Buffer::value() const { return member_.part() != nullptr ? value_in(member_.part()) : Tensor(); }

void nn::Buffer::assign(const Tensor& value) const {
  const Tensor old = this->value();
  const Tensor fresh = assignable(node_of(old, "assign"), value);
  if (Substitutes::assign(cell_of(*this), fresh)) return;
  if (modes.saved_state != nullptr) modes.saved_state->check(address(), StateKind::buffer);
  give_value(member_.part(), fresh);
}

Generator::Generator() : member_(std::make_shared<GeneratorState>()) {}
Generator::Generator(Rng& seed) : Generator() {
  note_side_effect("makes a module that draws random numbers");
  const std::uint64_t key = seed();
  const ModeGuard unchecked(modes.saved_state, nullptr);
  source() = Rng(key);
}

Rng& Generator::source() const {
  Rng& rng = static_cast<GeneratorState&>(*member_.part()).rng;
  if (modes.streams != nullptr) modes.streams->uses({member_.part(), &rng});
  return rng;
}

Rng Generator::next() const {
  const std::shared_ptr<Rng> rng(member_.part(), &source());
  if (modes.saved_state != nullptr) modes.saved_state->check(rng.get(), StateKind::module_generator);
  if (modes.transaction != nullptr) modes.transaction->note(rng);
  const int rank = modes.share != nullptr ? modes.share->team.rank() : 0;
  return (modes.sample != nullptr ? modes.sample->split_from(rng) : RngAccess::spawn(*rng))
      .split(static_cast<std::uint64_t>(rank));
}

}  // namespace pullback::nn
