#include "support/random_loops.hpp"

#include <random>

namespace pullback::test {
namespace {

using Pair = std::pair<Tensor, Tensor>;

/// Each part draws from a seed of its own, so a body makes the same choices on every call.
class LoopProgram {
 public:
  LoopProgram(const Tensors& inputs, Control control) : matrix_(inputs[1]), rows_(inputs[2]), control_(control) {}

  /// `a` and `b` are vectors, which the parts within may capture.
  Tensor part(std::uint64_t seed, int depth, const Tensor& a, const Tensor& b) const {
    std::mt19937_64 random(seed);
    const std::uint64_t kind = random() % 5;
    const std::uint64_t first = random();
    const std::uint64_t second = random();
    if (depth == 0) return plain(first, a, b);
    if (kind == 0) return part(second, depth - 1, part(first, depth - 1, a, b), a);
    if (kind == 1) return scanned(first, depth - 1, a, b, second % 2 == 0);
    if (kind == 2) return iterated(first, depth - 1, a, b, static_cast<std::int64_t>(second % 4));
    if (kind == 3) return until_far(first, depth - 1, a, b);
    const auto if_true = [&] { return part(first, depth - 1, a, b); };
    const auto if_false = [&] { return part(second, depth - 1, b, a); };
    const Tensor flag = a[0] > b[1];
    if (control_ == Control::as_ops) return cond(flag, if_true, if_false);
    return flag.item() != 0 ? if_true() : if_false();
  }

 private:
  Tensor plain(std::uint64_t choice, const Tensor& a, const Tensor& b) const {
    switch (choice % 6) {
      case 0:
        return tanh(matmul(matrix_, a) + b);
      case 1:
        return sin(a) * b + 0.5;
      case 2:
        return softmax(a - b, 0) + 0.3 * concat({narrow(a, 0, 1, 2), narrow(b, 0, 0, 1)}, 0);
      case 3:
        return where(a > b, a * 0.7, cos(b));
      case 4:
        return layer_norm(a + rows_[1], {3}, b, matrix_[0]) / 2;
      default:
        return a / (1 + square(b)) + mean(a.detach());
    }
  }

  Tensor scanned(std::uint64_t seed, int depth, const Tensor& a, const Tensor& b, bool reverse) const {
    const auto step = [&](const Tensor& state, const Tensor& row) {
      const Tensor next = part(seed, depth, state + row, b);
      return Pair(next, next * state);
    };
    if (control_ == Control::as_ops) {
      const auto [last, outputs] = scan(step, a, rows_, {.reverse = reverse});
      return last + mean(outputs * rows_, 0);
    }
    Tensor state = a;
    Tensors outputs(4);
    for (std::size_t turn = 0; turn < outputs.size(); ++turn) {
      const std::size_t row = reverse ? outputs.size() - 1 - turn : turn;
      std::tie(state, outputs[row]) = step(state, rows_[row]);
    }
    return state + mean(stack(outputs) * rows_, 0);
  }

  /// The second state starts as a constant, and the two change places.
  Tensor iterated(std::uint64_t seed, int depth, const Tensor& a, const Tensor& b, std::int64_t turns) const {
    const auto step = [&](const Pair& state) { return Pair(part(seed, depth, state.second, b), state.first); };
    Pair state(a, ones({3}, f64));
    if (control_ == Control::as_ops) state = iterate(turns, step, state);
    for (std::int64_t turn = 0; control_ == Control::unrolled && turn < turns; ++turn) state = step(state);
    return state.first - state.second / 2;
  }

  /// It takes from one to four turns.
  Tensor until_far(std::uint64_t seed, int depth, const Tensor& a, const Tensor& b) const {
    const auto is_near = [](const Pair& state) { return state.second < 1; };
    const auto step = [&](const Pair& state) {
      return Pair(part(seed, depth, state.first, b), state.second + 0.3 + square(state.first[0]));
    };
    Pair state(a, zeros({}, f64));
    if (control_ == Control::as_ops) state = while_loop(is_near, step, state, {.most_turns = 7});
    while (control_ == Control::unrolled && is_near(state).item() != 0) state = step(state);
    return state.first * cos(state.second);
  }

  Tensor matrix_, rows_;
  Control control_;
};

}  // namespace

Tensors random_loop_inputs(std::uint64_t seed) {
  Rng rng(seed);
  return {randn({3}, rng, f64), randn({3, 3}, rng, f64) / 2, randn({4, 3}, rng, f64) / 2};
}

Tensor random_loops(std::uint64_t seed, const Tensors& inputs, Control control) {
  return LoopProgram(inputs, control).part(seed, 1 + static_cast<int>(seed % 3), inputs[0], tanh(inputs[2][0]));
}

}  // namespace pullback::test
