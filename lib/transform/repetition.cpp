#include "transform/repetition.hpp"

#include <pullback/ops/pointwise.hpp>

#include "core/failure.hpp"

namespace pullback::detail {

Repetition::Repetition(std::string_view caller, Tensor number)
    : caller_(caller), number_(std::move(number)), changes_{[this](const void* address, StateKind kind) {
        check_change(address, kind);
      }} {}

void Repetition::check_change(const void* address, StateKind kind) const {
  if (kind == StateKind::buffer)
    fail(caller_, "the function assigns to a buffer, as BatchNorm does in training. Call eval() on the module");
  if (outer_changes_ == nullptr) return;
  const ModeGuard outside(modes.saved_state, outer_changes_);
  if (kind == StateKind::module_generator) {
    outer_changes_->check(address, kind);
  } else if (const Rng& rng = *static_cast<const Rng*>(address); is_from_outside(rng)) {
    RngAccess::check_saved(rng);
  }
}

void Repetition::uses(const std::shared_ptr<Rng>& generator) {
  kept_.push_back(generator);
  if (outer_ != nullptr) outer_->uses(generator);
}

const Stream& Repetition::add_generator(const Rng& rng) {
  Stream stream = fixed_stream(rng);
  if (const Stream* const outside = outer_ != nullptr ? outer_->stream_of(rng) : nullptr) {
    stream.key = outside->key;
    stream.draws = outside->draws + word_tensor(stream.counted_from - outside->counted_from);
  }
  const Tensor draws_per_call = word_tensor(0);
  if (number_.defined()) stream.draws = stream.draws + number_ * draws_per_call;
  return generators_.emplace_back(Generator{&rng, draws_per_call, std::move(stream)}).stream;
}

const Stream* Repetition::stream_of(const Rng& rng) {
  if (is_from_outside(rng)) {
    const auto known = std::ranges::find(generators_, &rng, &Generator::rng);
    return known != generators_.end() ? &known->stream : &add_generator(rng);
  }
  const std::uint64_t key = RngAccess::state(rng)[0];
  if (const auto seeded = seeded_.find(key); seeded != seeded_.end()) return &seeded->second;
  local_keys_.insert(key);
  return outer_ != nullptr ? outer_->stream_of(rng) : nullptr;
}

void Repetition::check_use(const Rng& rng, Use use) {
  const bool is_seeded = use != Use::sets_state && seeded_.contains(RngAccess::state(rng)[0]);
  if (is_from_outside(rng) || is_seeded) {
    fail(caller_, "the function ",
         use == Use::sets_state ? "assigns to a generator" : "reads a generator's bits or state",
         ", which would happen only once, when it is traced. Draw a tensor, or do that outside");
  }
  if (outer_ != nullptr) outer_->check_use(rng, use);
}

void Repetition::finish(std::int64_t calls) {
  // A loop's limit may be vast. This is more turns than any takes, and odd, so that a count which wraps does not come
  // back.
  constexpr std::int64_t most_calls = 0x9E3779B97F;
  calls = std::min(calls, most_calls);
  for (const Generator& generator : generators_) {
    const auto [key, draws] = RngAccess::state(*generator.rng);
    const std::uint64_t drawn = draws - generator.stream.counted_from;
    if (drawn == 0) continue;
    if (number_.defined() && local_keys_.contains(key))
      fail(caller_, "the function draws both from a generator and from a copy of it. Use split in place of the copy");
    *node_of(generator.draws_per_call).elements<std::uint64_t>() = drawn;
    // A generator that has drawn is not const.
    RngAccess::set_state(const_cast<Rng&>(*generator.rng),
                         {key, generator.stream.counted_from + drawn * static_cast<std::uint64_t>(calls)});
  }
}

}  // namespace pullback::detail
