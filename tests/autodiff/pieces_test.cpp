// A gradient costs what was touched.
#include <cmath>

#include "core/op.hpp"
#include "support/expectations.hpp"
#include "support/optimizers.hpp"

namespace pullback::test {
namespace {

/// Counts the elements that ops write.
class ElementCounter final : public detail::Recorder {
 public:
  static std::int64_t by(const std::function<void()>& work) {
    ElementCounter count;
    const detail::ModeGuard scope(detail::modes.recorder, &count);
    work();
    return count.elements_;
  }

  void record(detail::Node& result, detail::Inputs inputs) override {
    if (result.op->view == nullptr) elements_ += result.size;
    detail::evaluate(result, inputs);
  }

 private:
  std::int64_t elements_ = 0;
};

TEST(Pieces, ASliceOrPickOfEachElementTakesLinearWork) {
  for (const std::int64_t count : {1000, 4000}) {
    const Tensor x = variable(linspace(0, 1, count, f64)), inner = reshape(x, {1, count}) * 1;
    Tensor loss = scalar(0);
    for (std::int64_t i = 0; i < count; ++i)
      loss += sum(square(slice(x, 0, i, i + 1))) + sum(take(inner, tensor({i}), 1)) + sum(slice(inner, 1, i, i + 1));
    Gradients gradients;
    EXPECT_LT(ElementCounter::by([&] { gradients = loss.backward(); }), 100 * count);
    EXPECT_TRUE(near(gradients[x], 2 * x + 2, 1e-15));
  }
}

TEST(Pieces, StayRowsThroughSumsAndScaling) {
  const Parameter table = parameter(ones({100'000, 2}));
  Evaluation total;
  const auto loss_of = [&](std::size_t i) {
    return sum(embedding(tensor({i % 3}), table)) + sum(slice(table, 0, 4, 7, 2));
  };
  EXPECT_LT(ElementCounter::by([&] {
              total = sum_gradients(10, loss_of);
              total *= 2;
              EXPECT_NEAR(optim::clip_grad_norm(total, 100), std::sqrt(2 * (64 + 36 + 36 + 400 + 400)), 1e-4);
            }),
            2000);
  EXPECT_TRUE(near(slice(total[table], 0, 0, 8), {8, 8, 6, 6, 6, 6, 0, 0, 20, 20, 0, 0, 20, 20, 0, 0}));
  EXPECT_EQ(total[table].shape(), table.shape());
  EXPECT_TRUE(near(sum((total + sum(table).backward())[table]), {200'120}));
  EXPECT_TRUE(std::isnan((total * infinity)[table].at({3, 0})));
}

TEST(RowUpdates, HaveTheBitsOfDenseOnes) {
  using namespace optim;
  for (const MakeOptimizer& make :
       {maker<Sgd>(SgdOptions{.lr = 0.1}), maker<Sgd>(SgdOptions{.momentum = 0.9}),
        maker<Sgd>(SgdOptions{.weight_decay = 0.1}), maker<Adagrad>(AdagradOptions{.lr_decay = 0.1}),
        maker<Adagrad>(AdagradOptions{.initial_accumulator_value = 1}), maker<Adam>(AdamOptions{}),
        maker<SparseAdam>(SparseAdamOptions{})}) {
    Rng rng{1};
    const Parameter sparse = parameter(randn({50, 3}, rng)), dense = sparse.clone();
    const auto of_rows = make({sparse}), of_all = make({dense});
    for (int step = 0; step < 6; ++step) {
      const Tensor before = step == 3 ? sparse.value() : Tensor(), copy = dense * 1;
      const Gradients rows = sum(sin(take(sparse, randint(-50, 50, {4, 5}, rng), 0))).backward();
      Gradients all;
      all.set(dense, rows[sparse]);
      of_rows->step(rows);
      of_all->step(all);
      EXPECT_TRUE(same_bits(sparse, dense)) << of_all->description();
      EXPECT_TRUE(!before.defined() || same_bits(before, copy));
    }
    for (const auto& [name, value] : of_all->state()) EXPECT_TRUE(same_bits(of_rows->state().at(name), value)) << name;
  }
}

TEST(SparseAdam, MovesOnlyTheRowsThatWereLookedUp) {
  const Parameter table = parameter(zeros({3, 1}, f64));
  optim::SparseAdam adam({table}, {.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75, .eps = 0.25});
  adam.step(sum(2 * embedding(tensor({0, 0}), table)).backward());
  adam.step(sum(3 * embedding(tensor({1}), table)).backward());
  adam.step(sum(0 * embedding(tensor({0}), table)).backward());
  const auto move = [](int step, double mean, double squares) {
    return -0.1 * std::sqrt(1 - std::pow(0.75, step)) / (1 - std::pow(0.5, step)) * mean / (std::sqrt(squares) + 0.25);
  };
  EXPECT_TRUE(near(table, {move(1, 2, 4) + move(3, 1, 3), move(2, 1.5, 2.25), 0}, 1e-15));
  EXPECT_REFUSED(adam.add_group({table}, {.weight_decay = 0.1}), "no weight decay");
}

TEST(RowUpdates, InFitCopyNoTableAndAreUndoneWhenRejected) {
  const Parameter table = parameter(ones({1000, 2}));
  optim::Adagrad adagrad({table}, {.lr = 0.5});
  const auto train = [&] {
    fit([&](const Tensor& i) { return mean(embedding(i, table)); }, {tensor({7, 7, 9})}, adagrad,
        {.batching = Batching::full(), .epochs = 1, .progress = false});
  };
  const auto address = [&] { return detail::node_of(table).data; };
  const void* const first = address();
  train();
  adagrad.step((0 * sum(take(table, tensor({1}), 0))).backward());
  EXPECT_EQ(address(), first);
  EXPECT_TRUE(near(slice(table, 0, 7, 10), {0.5, 0.5, 1, 1, 0.5, 0.5}, 1e-6));
  const Tensors before{table * 1, adagrad.state().at("0.sum") * 1};
  adagrad.set_lr(1e300);
  EXPECT_REFUSED(train(), "the update made");
  EXPECT_TRUE(same_bits({table, adagrad.state().at("0.sum")}, before));
}

}  // namespace
}  // namespace pullback::test
