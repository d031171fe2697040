// Recurrent layers that leave out padding, against each sequence alone.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

constexpr std::int64_t most_times = 60;

/// The outputs without their padding, then the last states, as one vector.
Tensor sequence_by_sequence(const nn::Recurrent& layers, const Tensor& x, const Tensor& first, const Tensor& lengths,
                            bool is_alone) {
  const nn::Unrolled all = is_alone ? nn::Unrolled() : layers(x, first, {}, lengths);
  Tensors parts;
  for (std::int64_t i = 0; i < lengths.size(); ++i) {
    const auto length = static_cast<std::int64_t>(lengths[i].item());
    const Tensor start = select(first, 1, i);
    if (!is_alone) {
      parts.insert(parts.end(), {flatten(select(all.output, 1, i)), flatten(select(all.hidden, 1, i))});
    } else if (length == 0) {
      parts.insert(parts.end(), {zeros({most_times * 2 * first.shape()[2]}, f64), flatten(start)});
    } else {
      const nn::Unrolled own = layers(narrow(select(x, 1, i), 0, 0, length), start);
      parts.insert(parts.end(), {flatten(pad(own.output, {{0, most_times - length}, {0, 0}})), flatten(own.hidden)});
    }
  }
  return concat(parts, 0);
}

/// Most are short.
Tensor uneven_lengths(Rng& rng) {
  return concat({tensor({0, 41, 1}), randint(0, 9, {26}, rng), tensor({58, 20, 20})}, 0);
}

template <class Layers>
void expect_as_each_alone() {
  Rng rng{1};
  const Layers layers(5, 48, rng, {.layers = 2, .bidirectional = true, .dtype = f64});
  const Tensor lengths = uneven_lengths(rng);
  const Tensor is_padding = reshape(arange(most_times), {-1, 1, 1}) >= unsqueeze(lengths, 1);
  const Tensor x = variable(masked_fill(randn({most_times, 32, 5}, rng, f64), is_padding, not_a_number));
  const Tensor first = variable(randn({4, 32, 48}, rng, f64));
  const auto results = [&](bool is_alone) {
    const Tensor y = sequence_by_sequence(layers, x, first, lengths, is_alone);
    const Gradients gradients = sum(y * sin(arange(y.size(), f64))).backward();
    Tensors all{y, gradients[x], gradients[first]};
    for (const Parameter& parameter : layers.parameters()) all.push_back(gradients[parameter]);
    return all;
  };
  const Tensors found = results(false), expected = results(true);
  for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 1e-12)) << i;
}

TEST(PackedSequences, GiveWhatEachGivesAlone) {
  expect_as_each_alone<nn::Lstm>();
  expect_as_each_alone<nn::Gru>();
  expect_as_each_alone<nn::Rnn>();
}

TEST(PackedSequences, MultiplyLittlePadding) {
  Rng rng{1};
  const nn::Lstm lstm(200, 200, rng);
  const Tensor x = randn({most_times, 32, 200}, rng);
  const Tensor lengths = uneven_lengths(rng);
  double most = 0;
  for (const Profile::Event& event : profile([&] { lstm(x, {}, {}, lengths); }, 1).events) {
    if (event.op == "matmul") most = std::max(most, event.arithmetic);
  }
  const double real = sum(lengths).item() * 2 * 200 * 800;
  EXPECT_GE(most, real);
  EXPECT_LT(most, 1.7 * real);
}

TEST(PackedSequences, AJittedCallHasOneResultWhetherOrNotItIsTraced) {
  Rng rng{1};
  const nn::Lstm lstm(64, 64, rng, {.layers = 2, .dropout = 0.25});
  const Tensor x = randn({most_times, 32, 64}, rng);
  const Tensor lengths = uneven_lengths(rng);
  const auto outputs = [](const nn::Lstm& layers, const Tensor& sequences, const Tensor& ends, bool clones) {
    if (clones) static_cast<void>(nn::clone(layers));  // No trace can do that.
    return layers(sequences, {}, {}, ends).output.detach();
  };
  const Tensor traced = jit(outputs)(nn::clone(lstm), x, lengths, false);
  const auto direct = jit(outputs);
  EXPECT_TRUE(same_bits(direct(nn::clone(lstm), x, lengths, true), traced));
  EXPECT_EQ(direct.statistics().direct_calls, 1);
  EXPECT_TRUE(near(outputs(lstm, x, lengths, false), traced, 1e-5));
}

}  // namespace
}  // namespace pullback::test
