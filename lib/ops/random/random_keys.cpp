// A generator is a key and a count of draws, and its bits are Philox's function of the two. A draw gives the key of one
// random op. Usually that is worked out here, as a number. While a program is traced, the generator may have a
// `Stream`, whose key and count are tensors. The draw is then an op on those, so that it differs each time the program
// runs.
#include "ops/random/random_keys.hpp"

#include "core/cell.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "kernels/array/philox.hpp"
#include "ops/random/streams.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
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
  const hlo::Value index = op.x.size() > 2 ? hlo::bitcast(op.x[2], hlo::Scalar::u64) : word(place.index);
  const auto all = [&](hlo::Value part) { return hlo::broadcast(part, op.dims()); };
  const hlo::Value bits = hlo::philox(all(key), all(draws), all(index))[place.word];
  return hlo::bitcast(bits >> place.dropped_bits, hlo::Scalar::i64);
}

// The inputs are a key, a count of earlier draws, and perhaps an index in place of the attributes' own. Under `vmap`
// they are vectors.
constexpr Op key_op{
    .name = "random_key",
    .batch =
        [](const BatchedOp& b) {
          Tensors inputs;
          for (std::size_t i = 0; i < b.x.size(); ++i) inputs.push_back(contiguous(b.full(i)));
          return b.apply(inputs, b.node.attributes, b.shape());
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          auto place = result.attributes.as<KeyPlace>();
          for (std::int64_t i = 0; i < result.size; ++i) {
            if (inputs.size() > 2) place.index = inputs[2]->elements<std::uint64_t>()[i];
            result.elements<std::uint64_t>()[i] =
                place.bits(inputs[0]->elements<std::uint64_t>()[i], inputs[1]->elements<std::uint64_t>()[i]);
          }
        },
    .stablehlo = {.write = lowered_key},
};

const Stream* traced_stream(const Rng& rng) {
  return modes.streams == nullptr ? nullptr : modes.streams->stream_of(rng);
}

void check_use(const Rng& rng, Streams::Use use) {
  if (modes.streams != nullptr) modes.streams->check_use(rng, use);
}

Tensor traced_bits(const Stream& stream, KeyPlace place) {
  place.draws -= stream.counted_from;
  return apply<key_op>(Attributes::of(place), stream.key, stream.draws);
}

/// The place of the generator's next draw, which it then moves past.
struct Drawn {
  const Stream* stream;
  std::uint64_t key;
  KeyPlace place;
};

Drawn next_draw(Rng& rng, std::uint32_t dropped_bits = 0) {
  RngAccess::check_saved(rng);
  const Stream* const stream = traced_stream(rng);
  const auto [key, draws] = RngAccess::state(rng);
  RngAccess::set_state(rng, {key, draws + 1});
  return {stream, key, {draws, 0, 0, dropped_bits}};
}

Rng seeded_from(const Drawn& drawn) {
  const std::uint64_t key = drawn.place.bits(drawn.key);
  if (drawn.stream != nullptr)
    modes.streams->add_stream(key, {traced_bits(*drawn.stream, drawn.place), literal(0, i64)});
  return Rng(key);
}

}  // namespace

Tensor detail::word_tensor(std::uint64_t word) {
  Tensor made = uninitialised({}, i64, "random");
  *node_of(made).elements<std::uint64_t>() = word;
  return made;
}

Stream detail::fixed_stream(const Rng& rng) {
  const auto [key, draws] = RngAccess::state(rng);
  return {word_tensor(key), word_tensor(draws), draws};
}

Rng::Rng(std::uint64_t seed) : key_(seed), made_in_(modes.saved_state != nullptr ? modes.saved_state->call : 0) {}

void Rng::check_saved() const {
  const SavedState* saved = modes.saved_state;
  if (saved != nullptr && saved->call != made_in_) saved->check(this, StateKind::generator);
}

std::uint64_t Rng::operator()() {
  check_use(*this, Streams::Use::reads_bits);
  return RngAccess::next(*this);
}

std::array<std::uint64_t, 2> Rng::state() const {
  check_use(*this, Streams::Use::reads_state);
  return RngAccess::state(*this);
}

void Rng::load_state(const std::array<std::uint64_t, 2>& state) {
  check_saved();
  check_use(*this, Streams::Use::sets_state);
  RngAccess::set_state(*this, state);
}

Rng Rng::split(std::uint64_t index) const { return seeded_from({traced_stream(*this), key_, {draws_, index, 1, 0}}); }

std::uint64_t RngAccess::next(Rng& rng) {
  const Drawn drawn = next_draw(rng);
  return drawn.place.bits(drawn.key);
}

Tensor RngAccess::key(Rng& rng, std::uint32_t dropped_bits) {
  const Drawn drawn = next_draw(rng, dropped_bits);
  if (drawn.stream != nullptr) return traced_bits(*drawn.stream, drawn.place);
  return literal(static_cast<std::int64_t>(drawn.place.bits(drawn.key)), i64);
}

Rng RngAccess::spawn(Rng& rng) { return seeded_from(next_draw(rng)); }

Rng RngAccess::split_by(const Rng& source, Rng& rng) {
  const Drawn index = next_draw(rng);
  if (index.stream == nullptr) return source.split(index.place.bits(index.key));
  const Stream* const own = traced_stream(source);
  const Stream stream = own != nullptr ? *own : fixed_stream(source);
  const KeyPlace place{source.draws_ - stream.counted_from, 0, 1, 0};
  const Tensor key =
      apply<key_op>(Attributes::of(place), stream.key, stream.draws, traced_bits(*index.stream, index.place));
  const std::uint64_t stand_in = KeyPlace{source.draws_, index.place.bits(index.key), 1, 0}.bits(source.key_);
  modes.streams->add_stream(stand_in, {key, literal(0, i64)});
  return Rng(stand_in);
}

}  // namespace pullback
