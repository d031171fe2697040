// One sample without its batch axis gives what it gives as a batch of one.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(Unbatched, ConvolutionsAndPooling) {
  Rng rng{1};
  const nn::Sequential planar{nn::Conv2d(2, 3, 3, rng), nn::MaxPool2d(2), nn::ConvTranspose2d(3, 1, 2, rng),
                              [](const Tensor& x) { return adaptive_avg_pool2d(x, 3); }};
  const Tensor image = randn({2, 8, 6}, rng);
  EXPECT_TRUE(same_bits(planar(image), planar(unsqueeze(image, 0))[0]));
  const nn::Conv1d linear(2, 3, 3, rng);
  const Tensor signal = randn({2, 9}, rng);
  EXPECT_TRUE(same_bits(avg_pool1d(linear(signal), 2), avg_pool1d(linear(unsqueeze(signal, 0)), 2)[0]));
}

TEST(Unbatched, RecurrentLayersAndCells) {
  Rng rng{2};
  const Tensor x = randn({6, 3}, rng), hidden = randn({2, 4}, rng);
  for (const bool batch_first : {false, true}) {
    const nn::Lstm lstm(3, 4, rng, {.batch_first = batch_first, .bidirectional = true});
    const int axis = batch_first ? 0 : 1;
    const nn::Unrolled one = lstm(x, hidden), batch = lstm(unsqueeze(x, axis), unsqueeze(hidden, 1));
    EXPECT_TRUE(same_bits({one.output, one.hidden, one.cell},
                          {squeeze(batch.output, axis), squeeze(batch.hidden, 1), squeeze(batch.cell, 1)}));
    EXPECT_REFUSED(lstm(x, batch.hidden), "the input has no batch axis");
  }
  const nn::LstmCell cell(3, 4, rng);
  const nn::CellState next = cell(x[0], {hidden[0], hidden[1]});
  EXPECT_TRUE(
      same_bits(next.cell, cell(narrow(x, 0, 0, 1), {narrow(hidden, 0, 0, 1), narrow(hidden, 0, 1, 1)}).cell[0]));
}

TEST(Unbatched, Attention) {
  Rng rng{3};
  nn::TransformerBlock block(4, 2, rng);
  block.eval();
  const Tensor x = randn({3, 4}, rng), padding = tensor({0, 0, 1}) > 0;
  const Tensor alone = block(narrow(x, 0, 0, 2));
  EXPECT_EQ(alone.shape(), (Shape{2, 4}));
  EXPECT_TRUE(near(narrow(block(x, {.key_padding = padding}), 0, 0, 2), alone, 1e-5));
  const nn::MultiheadAttention attention(4, 2, rng, {.batch_first = true});
  EXPECT_TRUE(same_bits(attention(x), attention(unsqueeze(x, 0))[0]));
}

}  // namespace
}  // namespace pullback::test
