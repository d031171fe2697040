#include "ops/random/random_keys.hpp"

#include "core/cell.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "kernels/array/philox.hpp"
#include "stablehlo/philox.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Which bits of a generator's sequence. Draws use the first word of a block and splits the second, so they never meet.
struct KeyPlace {
  std::uint64_t draws, index;
  std::uint32_t word, dropped_bits;

  std::uint64_t bits(std::uint64_t key, std::uint64_t earlier_draws = 0) const {
    return kernels::philox(key, earlier_draws + draws, index)[word] >> dropped_bits;
  }
};

hlo::Value lowered_key(const LoweredOp& op) {
  const auto place = op.node.attributes.as<KeyPlace>();
  const auto word = [&](std::uint64_t bits) { return hlo::from_bits(op.function(), hlo::Scalar::u64, bits); };
  const hlo::Value key = hlo::bitcast(op.x[0], hlo::Scalar::u64);
  const hlo::Value draws = hlo::bitcast(op.x[1], hlo::Scalar::u64) + word(place.draws);
  return hlo::bitcast(hlo::philox(key, draws, word(place.index))[place.word] >> place.dropped_bits, hlo::Scalar::i64);
}

constexpr Op key_op{
    .name = "random_key",
    .kernel =
        [](const Node& result, Inputs inputs) {
          *result.elements<std::uint64_t>() = result.attributes.as<KeyPlace>().bits(
              *inputs[0]->elements<std::uint64_t>(), *inputs[1]->elements<std::uint64_t>());
        },
    .stablehlo = {.write = lowered_key},
};

const Tracing::Stream* traced_stream(const Rng& rng) {
  return modes.tracing == nullptr ? nullptr : modes.tracing->stream_of(RngAccess::state(rng)[0]);
}

Tensor traced_bits(const Tracing::Stream& stream, const KeyPlace& place) {
  return run(use<key_op>(), std::array{&node_of(stream.key), &node_of(stream.draws)}, Attributes::of(place));
}

Rng seeded_from(const Rng& rng, const KeyPlace& place) {
  const std::uint64_t key = place.bits(RngAccess::state(rng)[0]);
  if (const Tracing::Stream* stream = traced_stream(rng))
    modes.tracing->add_stream(key, {traced_bits(*stream, place), literal(0, i64)});
  return Rng(key);
}

}  // namespace

Rng::Rng(std::uint64_t seed) : key_(seed), made_in_(modes.saved_state != nullptr ? modes.saved_state->call : 0) {}

void Rng::check_saved() const {
  const SavedState* saved = modes.saved_state;
  if (saved != nullptr && saved->call != made_in_) saved->check(this, SavedState::Kind::generator);
}

std::uint64_t Rng::operator()() {
  if (traced_stream(*this) != nullptr)
    fail("jit",
         "the function reads random bits, which a replay could not do. Draw a tensor, use split, or use compile");
  return RngAccess::next(*this);
}

std::array<std::uint64_t, 2> Rng::state() const {
  if (traced_stream(*this) != nullptr) modes.tracing->give_up("reads a generator's state");
  return RngAccess::state(*this);
}

void Rng::load_state(const std::array<std::uint64_t, 2>& state) {
  check_saved();
  key_ = state[0];
  draws_ = state[1];
}

Rng Rng::split(std::uint64_t index) const { return seeded_from(*this, {draws_, index, 1, 0}); }

std::uint64_t RngAccess::next(Rng& rng) {
  rng.check_saved();
  return KeyPlace{rng.draws_++, 0, 0, 0}.bits(rng.key_);
}

Tensor RngAccess::key(Rng& rng, std::uint32_t dropped_bits) {
  rng.check_saved();
  const KeyPlace place{rng.draws_++, 0, 0, dropped_bits};
  const Tracing::Stream* stream = traced_stream(rng);
  return stream != nullptr ? traced_bits(*stream, place)
                           : literal(static_cast<std::int64_t>(place.bits(rng.key_)), i64);
}

Rng RngAccess::spawn(Rng& rng) {
  rng.check_saved();
  return seeded_from(rng, {rng.draws_++, 0, 0, 0});
}

}  // namespace pullback
