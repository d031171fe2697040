// What loops and branches promise beyond their values: structures, errors, memory, draws and plans.
#include <cmath>
#include <set>
#include <thread>

#include "support/jit_checks.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

using T = const Tensor&;

Tensor square_root_by_newton(T p) {
  return while_loop([&](T x) { return abs(x * x - p) > 1e-13 * p; }, [&](T x) { return (x + p / x) / 2; }, p + 1);
}

TEST(Scan, CarriesAStructWithSeveralDTypes) {
  struct Totals {
    Tensor total, positives, any_zero;
  };
  const std::map<std::string, Tensor> xs{{"x", floats({2, -1, 0, 4})}, {"weight", tensor({1, 2, 3, 4})}};
  const auto step = [](const Totals& so_far, const std::map<std::string, Tensor>& row) {
    T x = row.at("x");
    const Totals next{so_far.total + x * row.at("weight"), so_far.positives + (x > 0).to(i64),
                      so_far.any_zero | (x == 0)};
    return std::pair(next, std::tuple(next.total, next.any_zero));
  };
  const auto [last, outputs] = scan(step, Totals{zeros({}), zeros({}, i64), zeros({}, boolean)}, xs);
  EXPECT_TRUE(same_bits(std::get<0>(outputs), floats({2, 0, 0, 16})));
  EXPECT_TRUE(same_bits(std::get<1>(outputs), tensor({0, 0, 1, 1}) > 0));
  EXPECT_TRUE(same_bits(last.positives, tensor({2})[0]));
}

TEST(Scan, GivesGradientsToParametersInItsStateAndItsBody) {
  const Parameter start = parameter(tensor({2.0}));
  const Parameter factor = parameter(tensor({3.0}));
  const auto [last, time] = iterate(
      4, [&](const std::pair<Tensor, Tensor>& s) { return std::pair(s.first * factor, s.second + 1); },
      std::pair(start, zeros({})));
  EXPECT_FALSE(time.tracked());
  const Gradients gradients = last.backward();
  EXPECT_EQ(gradients[start].item(), 81);
  EXPECT_EQ(gradients[factor].item(), 2 * 4 * 27);
}

TEST(Scan, SumsAWeightsGradientAsOneProductAndATablesByRows) {
  Rng rng(1);
  const nn::Linear layer(48, 48, rng, {.dtype = f64});
  const nn::Embedding table(20, 48, rng, {.dtype = f64});
  const Tensor tokens = randint(0, 20, {9, 5}, rng);
  const auto step = [&](T h, T token) { return std::pair(tanh(layer(h) + layer(table(token))), Tensor()); };
  Tensor plain = ones({5, 48}, f64);
  const Tensor scanned = scan(step, plain, tokens).first;
  for (const Tensor& token : unbind(tokens)) plain = step(plain, token).first;
  EXPECT_TRUE(same_bits(scanned, plain));
  const Gradients found = sum(square(scanned)).backward();
  const Gradients expected = sum(square(plain)).backward();
  for (const Parameter& p : {layer.parameters()[0], layer.parameters()[1], table.parameters()[0]})
    EXPECT_TRUE(near(found[p], expected[p], 1e-12));
}

TEST(Loops, AdaptAStateThatWasMadeFromIntegers) {
  Tensor rate = floats({0.5, 2});
  EXPECT_TRUE(same_bits(iterate(
                            2, [&](T u) { return u * rate; }, arange(1, 3) * 0.5),
                        floats({0.125, 4})));
  EXPECT_TRUE(same_bits(cond(
                            rate[0] > 1, [&] { return rate; }, [] { return arange(2) * 0.5; }),
                        floats({0, 0.5})));
}

TEST(Loops, RefuseWhatTheyCouldNotRepeat) {
  Tensor x = ones({2});
  EXPECT_REFUSED(iterate(
                     3,
                     [](T u) {
                       return concat({u, u}, 0);
                     },
                     x),
                 "from f32 [2] into f32 [4]");
  EXPECT_REFUSED(iterate(
                     3, [](T u) { return u.to(f64); }, x),
                 "from f32 [2] into f64 [2]");
  EXPECT_REFUSED(while_loop([](T u) { return u[1] > 0; }, [](T u) { return sum(u); }, x), "from f32 [2] into f32 []");
  EXPECT_REFUSED(iterate(
                     3,
                     [](const Tensors& u) {
                       return Tensors{u[0], u[0]};
                     },
                     Tensors{x}),
                 "hold 2 and 1 tensors");
  EXPECT_REFUSED(
      iterate(
          3, [](const std::pair<Tensor, int>& s) { return std::pair(s.first, s.second + 1); }, std::pair(x, 0)),
      "C++ number");
  EXPECT_REFUSED(iterate(
                     -1, [](T u) { return u; }, x),
                 "negative");
  EXPECT_REFUSED(iterate(
                     3, [](T u) { return u * u[0].item(); }, x),
                 "has no elements");
  EXPECT_REFUSED(cond(
                     x > 0, [&] { return x; }, [&] { return x; }),
                 "one element");
  EXPECT_REFUSED(cond(
                     x[0] > 0, [&] { return x; }, [&] { return sum(x); }),
                 "f32 [2] and f32 []");
  EXPECT_REFUSED(while_loop([](T u) { return u[0]; }, [](T u) { return u; }, x), "boolean");
  EXPECT_REFUSED(scan([](T h, const Tensors& row) { return std::pair(h, row[0]); }, x, Tensors{ones({3}), ones({4})}),
                 "rows differ");

  const Parameter p = parameter(x);
  const nn::Buffer kept(x);
  EXPECT_REFUSED(iterate(
                     3,
                     [&](T u) {
                       p.assign(p * 2);
                       return u;
                     },
                     x),
                 "only once");
  EXPECT_REFUSED(iterate(
                     3,
                     [&](T u) {
                       kept.assign(u);
                       return u;
                     },
                     x),
                 "assigns to a buffer");
  EXPECT_REFUSED(iterate(
                     3, [&](T u) { return u - sum(p * p).backward()[p]; }, x),
                 "backward()");
  EXPECT_REFUSED(iterate(
                     3, [&](T u) { return u - grad(sum(u * p), p); }, x),
                 "partial derivative");
  EXPECT_TRUE(same_bits(p, x));
}

TEST(WhileLoop, NamesItsLimit) {
  const auto count_to = [](int end, const WhileOptions& options) {
    return while_loop([&](T n) { return n < end; }, [](T n) { return n + 1; }, zeros({}), options).item();
  };
  EXPECT_EQ(count_to(50, {.most_turns = 50}), 50);
  EXPECT_REFUSED(count_to(51, {.most_turns = 50}), "still holds after 50 turns");
  EXPECT_EQ(WhileOptions().most_turns, 1'000'000);
}

// d√p = 1 / (2√p), and the next is −1 / (4 p√p). The samples take from 5 to 22 turns.
TEST(WhileLoop, HasTheDerivativesOfItsTurnsEagerlyInABatchAndUnderJit) {
  const Tensor p = tensor({2.0, 1e10, 1e-3, 400.0}).to(f64);
  const auto both = [](T one) {
    return std::pair(grad(square_root_by_newton)(one), grad(grad(square_root_by_newton))(one));
  };
  const auto jitted = jit([](T one) { return grad(square_root_by_newton)(one); });
  const auto [first, second] = vmap(both)(p);
  EXPECT_TRUE(near(first * sqrt(p), Values(4, 0.5), 1e-10));
  EXPECT_TRUE(near(second * p * sqrt(p), Values(4, -0.25), 1e-8));
  for (const Tensor& one : unbind(p)) {
    EXPECT_TRUE(near(both(one).first, 0.5 / sqrt(one), 1e-10));
    EXPECT_TRUE(near(jitted(one), 0.5 / sqrt(one), 1e-10));
  }
  EXPECT_EQ(jitted.statistics().traces, 1);
}

TEST(Cond, RunsNothingOfTheOtherBranch) {
  const Tensor table = floats({10, 20, 30});
  const auto looked_up = [&](T i) {
    return cond(
        i < 3, [&] { return take(table, i, 0); }, [] { return zeros({}); });
  };
  EXPECT_EQ(looked_up(tensor({7})[0]).item(), 0);
  EXPECT_TRUE(near(vmap(looked_up)(tensor({7, 1, 9})), {0, 20, 0}));
  EXPECT_REFUSED(looked_up(tensor({-7})[0]), "-7");

  const auto root = [](T x) {
    return cond(
        x > 0, [&] { return sqrt(x); }, [&] { return -x; });
  };
  const Tensor x = floats({4, -1, 0});
  EXPECT_TRUE(near(vmap(grad(root))(x), {0.25, -1, -1}));
  EXPECT_TRUE(near(grad([&](T all) { return sum(vmap(root)(all)); })(x), {0.25, -1, -1}));
}

TEST(WhileLoop, InABatchRunsNothingForASampleThatHasFinished) {
  const Tensor next = tensor({1, 2, 9});
  const auto walked = [&](T start) {
    return while_loop([](T i) { return i < 3; }, [&](T i) { return take(next, i, 0); }, start);
  };
  EXPECT_TRUE(near(vmap(walked)(tensor({0, 2, 5})), {9, 9, 5}));
}

TEST(Loops, AreNeverStale) {
  double factor = 1;
  Tensor offset;
  const auto step = [&](T u) { return u * factor + offset; };
  for (int call = 0; call < 6; ++call) {
    factor = call % 3;
    offset = full({}, call);
    EXPECT_EQ(iterate(2, step, ones({})).item(), (factor + call) * factor + call);
  }
  double scale = 1;
  const CustomOp scaled = custom_op({.name = "scaled",
                                     .kernel = [](auto y, const auto& x) { y[0] = x[0][0]; },
                                     .derivative = [&](T g, const Tensors&, T) { return Tensors{g * scale}; }});
  for (; scale < 4; ++scale)
    EXPECT_EQ(grad([&](T x) { return iterate(2, scaled, x); })(ones({})).item(), scale * scale);
}

TEST(Loops, DrawWhatAPlainLoopWould) {
  const auto run = [](bool is_plain, Rng& rng, const nn::Dropout& dropout) {
    const auto inner = [&](T v) { return dropout(v) + rand({4}, rng); };
    const auto step = [&](T u) {
      Tensor v = u + randn({4}, rng);
      return is_plain ? inner(inner(v)) : iterate(2, inner, v);
    };
    Tensor u = zeros({4});
    for (int turn = 0; is_plain && turn < 3; ++turn) u = step(u);
    if (!is_plain) u = iterate(3, step, u);
    return u + rand({4}, rng);
  };
  Rng first(1);
  Rng second(1);
  const nn::Dropout one(0.5, first);
  const nn::Dropout other(0.5, second);
  const auto jitted = jit([](Rng& rng, const nn::Dropout& dropout) {
    return iterate(
        3,
        [&](T u) {
          return iterate(
              2, [&](T v) { return dropout(v) + rand({4}, rng); }, u + randn({4}, rng));
        },
        zeros({4}));
  });
  for (int call = 0; call < 4; ++call) {
    const Tensor expected = run(true, first, one);
    const Tensor found = call == 0 ? run(false, second, other) : jitted(second, other);
    EXPECT_TRUE(same_bits(call == 0 ? found : found + rand({4}, second), expected));
  }
  EXPECT_EQ(jitted.statistics().traces, 1);
  EXPECT_REFUSED(iterate(
                     2, [&](T u) { return u + static_cast<double>(first()); }, ones({})),
                 "only once");
  EXPECT_REFUSED(iterate(
                     2,
                     [&](T u) {
                       Rng copy = first;
                       return u + rand({}, copy) + rand({}, first);
                     },
                     ones({})),
                 "a copy");
}

TEST(Vmap, DrawsWhatALoopOverTheSamplesWould) {
  Rng first(1);
  Rng second(1);
  const nn::Dropout one(0.5, first);
  const nn::Dropout other(0.5, second);
  const auto noisy = [](Rng& rng, const nn::Dropout& dropout) {
    return [&](T x) { return sum(square(dropout(x) + randn({8}, rng))); };
  };
  const Tensor samples = ones({3, 8});
  Tensors expected;
  for (const Tensor& sample : unbind(samples)) expected.push_back(grad(noisy(first, one))(sample));
  EXPECT_TRUE(near(vmap(grad(noisy(second, other)))(samples), stack(expected), 1e-6));
  EXPECT_FALSE(same_bits(expected[0], expected[1]));
  EXPECT_EQ(first.state(), second.state());
}

TEST(Loops, DrawOtherMasksInEachTurnOfAParallelSample) {
  Rng rng(1);
  const nn::Dropout dropout(0.5, rng);
  const Parameter w = parameter(ones({64}));
  const auto gradient = [&](bool is_plain) {
    const nn::Dropout own = dropout.clone();
    const auto step = [&](T u) { return u + own(w); };
    return sum_gradients(
        2, [&](std::int64_t) { return sum(is_plain ? step(step(zeros({64}))) : iterate(2, step, zeros({64}))); })[w];
  };
  EXPECT_TRUE(same_bits(gradient(false), gradient(true)));
}

// u ← u (1 + r) + x, so every derivative is a sum of powers of 1 + r.
TEST(LongLoops, TakeBoundedMemoryAndHaveTheirDerivatives) {
  constexpr std::int64_t turns = 1201;
  constexpr std::int64_t cells = 2048;
  const Tensor inputs = sin(arange(turns)).to(f64);
  const Tensor start = full({}, 1e-4, f64);
  for (const bool reverse : {false, true}) {
    const auto loss = [&](const Tensors& x) {
      const auto step = [&](T u, T row) { return std::pair(u + u * x[0] + row, u[0]); };
      const auto [last, firsts] = scan(step, ones({cells}, f64), x[1], {.reverse = reverse});
      return last[1] + firsts[reverse ? 0 : turns - 1];
    };
    const auto formula = [&](const Tensors& x) {
      const Tensor left = (reverse ? arange(turns) : turns - 1 - arange(turns)).to(f64);
      const Tensor before_last = where(left > 0, x[1] * pow(1 + x[0], left - 1), 0);
      return pow(1 + x[0], turns) + pow(1 + x[0], turns - 1) + sum(x[1] * pow(1 + x[0], left) + before_last);
    };
    const Tensors at{start, inputs};
    Tensors found;
    EXPECT_LT(peak_bytes_of([&] { found = grad(loss)(at); }), turns * cells * 8 / 8);
    const Tensors expected = grad(formula)(at);
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 1e-10));
    const Tensors v{ones({}, f64), zeros({turns}, f64)};
    const Tensors curvature = jvp(grad(formula), at, v).second;
    EXPECT_TRUE(near(jvp(grad(loss), at, v).second[1], curvature[1], 1e-9));
    if (reverse) continue;
    EXPECT_TRUE(near(grad([&](const Tensors& x) { return grad(loss)(x)[0]; })(at)[1], curvature[1], 1e-9));
    EXPECT_TRUE(near(vmap([&](T rate) {
                       return grad(loss)(Tensors{rate, inputs})[0];
                     })(stack({start, start}))[1],
                     expected[0], 1e-10));
  }
}

TEST(LongLoops, HaveThePlainLoopsBitsInMachineCode) {
  const Tensor first = sin(arange(13)).to(f32);
  const auto step = [](T u) { return u + 0.1 * (roll(u, 1, 0) - u) - 0.01 * tanh(u); };
  Tensor plain = first;
  for (int turn = 0; turn < 700; ++turn) plain = step(plain);
  EXPECT_TRUE(same_bits(iterate(700, step, first), plain));
}

TEST(Loops, AreNamedAsTheOriginOfANan) {
  const auto roots = [](double start) {
    return [=] {
      return iterate(
                 3, [](const std::pair<Tensor, Tensor>& s) { return std::pair(sqrt(s.first) - 1, s.second - 1); },
                 std::pair(variable(full({}, start)), zeros({}, i64)))
          .first;
    };
  };
  EXPECT_FALSE(find_nan(roots(100)));
  EXPECT_EQ(find_nan(roots(2)).value().op, "scan");
}

TEST(Loops, HaveSecondDerivativesThroughFactorisations) {
  const Tensor matrix = reshape(tensor({2.0, 0.3, -0.4, 1.5}).to(f64), {2, 2});
  const auto step = [](T a) { return inv(a) * det(a) + solve(a, a * a); };
  const Tensor expected = hessian([&](T a) { return sum(square(step(step(a)))); })(matrix);
  EXPECT_TRUE(near(hessian([&](T a) { return sum(square(iterate(2, step, a))); })(matrix), expected, 1e-11));
}

TEST(Loops, PassTheCheckerWithAStateInF32) {
  const Parameter w = parameter(floats({0.5, 1, 2}));
  const auto function = [&] {
    const Tensor last = iterate(
        3, [&](T h) { return sin(h * w); }, ones({3}));
    return cond(
        last[0] > 0, [&] { return last * w; }, [] { return zeros({3}); });
  };
  EXPECT_TRUE(check_gradients(function, {w}).ok());
}

TEST(WhileLoop, WithAVastLimitNeverDrawsTheSameNumbers) {
  Rng rng(1);
  std::set<double> seen;
  for (int call = 0; call < 8; ++call) {
    const auto step = [&](const Tensors& s) {
      return Tensors{s[0] + 1, concat({narrow(s[1], 0, 1, 3), rand({1}, rng, f64)}, 0)};
    };
    const Tensors last = while_loop([](const Tensors& s) { return s[0] < 4; }, step,
                                    Tensors{zeros({}), zeros({4}, f64)}, {.most_turns = INT64_MAX});
    for (const double drawn : last[1].to_vector<double>()) seen.insert(drawn);
  }
  EXPECT_EQ(seen.size(), 32);
}

TEST(Recurrent, HasTheSameTraceAtAnyLength) {
  const auto ops_at = [](std::int64_t length) {
    Rng rng(1);
    const nn::Lstm lstm(3, 4, rng);
    const auto jitted = jit([](const nn::Lstm& layer, T x) { return sum(layer(x).output).backward(); });
    jitted(lstm, ones({length, 2, 3}));
    const std::string text = jitted.text();
    return std::stoi(text.substr(text.find("calls of ") + 9));
  };
  EXPECT_EQ(ops_at(1000), ops_at(10));
}

TEST(Loops, ThreadsShareOneBody) {
  std::vector<double> slopes(4);
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    threads.emplace_back([&, i] {
      const auto power = [](T x) {
        return iterate(
            3,
            [&](T u) {
              return cond(
                  u > 0, [&] { return u * x; }, [&] { return u; });
            },
            x);
      };
      for (int call = 0; call < 60; ++call) slopes[i] = grad(power)(full({}, i + 1)).item();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(slopes, Values({4, 32, 108, 256}));
}

TEST(Cond, ABranchMayResizeAndPad) {
  const Tensor x = reshape(arange(8, f32), {1, 1, 8});
  const auto resized = [&] { return pad(interpolate(x, {.scale = 2}), {{0, 0}, {0, 0}, {0, 16}}, PadMode::circular); };
  EXPECT_TRUE(same_bits(cond(scalar(1) > 0, resized, resized), tile(repeat(x, 2, 2), {2})));
}

}  // namespace
}  // namespace pullback::test
