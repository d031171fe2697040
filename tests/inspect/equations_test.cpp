#include <nlohmann/json.hpp>
#include <numeric>
#include "inspect/worksheet.hpp"
#include "ops/shapes/views.hpp"
#include "support/classical_network.hpp"
#include "support/equation_reader.hpp"
#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/random_graph.hpp"
#include "support/scratch_folder.hpp"
#include "support/term_evaluator.hpp"

namespace pullback::test {
namespace {

Tensor two_layer_loss(Tensor (*activation)(const Tensor&) = sigmoid) {
  Rng rng{1};
  ClassicalNetwork network = ClassicalNetwork::random({13, 4, 1}, rng, f32);
  network.activation = activation;
  return network(randn({32, 13}, rng), rand({32, 1}, rng));
}

bool typesets(const ScratchFolder& folder, const std::string& latex) {
  folder.write("page.tex",
               "\\documentclass{article}\\usepackage{amsmath}\\begin{document}\n" + latex + "\\end{document}\n");
  return folder.runs(
      "pdflatex -draftmode -halt-on-error -interaction=nonstopmode page.tex > log || { tail -20 log; false; }");
}

TEST(Equations, OfTheClassicalNetworkAreThoseDerivedByHand) {
  const Tensor loss = two_layer_loss();
  const std::string expected = R"(Forward
  O₁ = σ(X W₁ − θ₁)
  Ŷ = σ(O₁ W₂ − θ₂)
  ℓ = Σ (Ŷ − Y)² / 64
Backward
  G₂ = (Ŷ − Y) ⊙ Ŷ ⊙ (1 − Ŷ) / 32
  ∂ℓ/∂W₂ = O₁ᵀ G₂
  ∂ℓ/∂θ₂ = −Σ_rows G₂
  G₁ = (G₂ W₂ᵀ) ⊙ O₁ ⊙ (1 − O₁)
  ∂ℓ/∂W₁ = Xᵀ G₁
  ∂ℓ/∂θ₁ = −Σ_rows G₁
)";
  EXPECT_EQ(equations(loss).text(), expected);
  EXPECT_THAT(contents_of(PULLBACK_SOURCE_DIR "/README.md"), HasSubstr(expected));
  EXPECT_FALSE(loss.backward().empty());
  EXPECT_EQ(equations(loss).text(), expected);
  EXPECT_THAT(equations(loss).latex(), HasSubstr(R"(\frac{\partial \ell}{\partial W_{2}} &= O_{1}^{\top} G_{2} \\)"));
  EXPECT_THAT(equations(loss).markdown(), HasSubstr("```math\n\\begin{aligned}"));
  EXPECT_THAT(equations(loss, {.shapes = true}).text(), testing::ContainsRegex("O₁ᵀ G₂ +\\[4, 1\\]"));
}

TEST(Equations, FollowTheGraph) {
  EXPECT_THAT(equations(two_layer_loss(tanh)).text(), HasSubstr("G₁ = (G₂ W₂ᵀ) ⊙ (1 − O₁²)"));
  const Parameter w = parameter(eye(2), "W");
  const Tensor h = tanh(matmul(ones({3, 2}), w)).named("h");
  const std::string shared_with_skip = equations(sum(square(matmul(h, w) + h))).text();
  EXPECT_THAT(shared_with_skip, HasSubstr("∂ℓ/∂W = 2 hᵀ O₁ + Xᵀ ((2 O₁ + 2 O₁ Wᵀ) ⊙ (1 − h²))"));
}

TEST(Equations, OfAClassifierAreTheTextbooks) {
  const Parameter w = parameter(zeros({3, 2}), "W");
  EXPECT_THAT(equations(cross_entropy(matmul(ones({4, 3}), w), zeros({4}, i64))).text(),
              HasSubstr("∂ℓ/∂W = Xᵀ (softmax(Ŷ) − one_hot(Y)) / 4"));
}

TEST(Equations, CancelSignsAndOnes) {
  const Tensor x = variable(scalar(2), "x");
  EXPECT_EQ(equations(-(-(1 * x) / 1) - -cos(x)).text(), "Forward\n  ℓ = x + cos(x)\nBackward\n  ∂ℓ/∂x = 1 − sin(x)\n");
}

TEST(Equations, KeepTwoParametersOfOneNameApart) {
  const Parameter a = parameter(scalar(1), "w"), b = parameter(scalar(2), "w");
  EXPECT_THAT(equations(a * exp(b)).text(), AllOf(HasSubstr("∂ℓ/∂w = "), HasSubstr("∂ℓ/∂w⁽²⁾ = ")));
}

TEST(Equations, AsPrintedAreTrueOfRandomGraphs) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Parameters inputs = random_graph_inputs(seed, f64);
    const Tensor loss = random_graph(seed, values_of(inputs), 14);
    const std::string text = equations(loss).text();
    SCOPED_TRACE(text);
    Bindings known;
    for (const Parameter& input : inputs) known[input.name()] = input;
    const Bindings found = work_out(text, known);
    const Gradients gradients = loss.backward();
    EXPECT_TRUE(near(found.at("ℓ"), loss, 1e-10));
    for (const Parameter& input : inputs) EXPECT_TRUE(near(found.at("∂ℓ/∂" + input.name()), gradients[input], 1e-9));
  }
}

TEST_P(EveryOp, SimplifiesToTrueEquations) {
  const Tensors x = variables_of(GetParam().inputs(), f64);
  TermEvaluator evaluator;
  const Tensor loss = [&] {
    const detail::ModeGuard scope(detail::modes.recorder, &evaluator);
    return probe(GetParam().apply(x)) + sum(x[0]);
  }();
  const auto found = evaluator.gradients(detail::Worksheet(loss, detail::Worksheet::Lines::shared, SIZE_MAX));
  const Gradients expected = loss.backward();
  ASSERT_EQ(found.size(), expected.size());
  for (const Tensor& input : x) {
    if (expected.contains(input)) {
      EXPECT_TRUE(near(found.at(detail::node_of(input).identity()), expected[input], 1e-12));
    }
  }
}

TEST(Equations, ShowALoopAsItsRecurrenceAtAnyLength) {
  const auto text_for = [](std::int64_t turns) {
    const Tensor w = variable(eye(2), "W");
    const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair(tanh(matmul(h, w) + x), Tensor()); };
    return equations(sum(scan(step, zeros({1, 2}).named("H"), ones({turns, 1, 2}).named("X")).first)).text();
  };
  const std::string text = text_for(7);
  EXPECT_THAT(text, AllOf(HasSubstr("S₁[0] = H"), HasSubstr("tanh(S₁[t] W + X[t])"), HasSubstr("for t = 0, …, 6"),
                          HasSubstr("S₁[7]"), HasSubstr("for t = 6, …, 0")));
  EXPECT_EQ(std::ranges::count(text_for(5000), '\n'), std::ranges::count(text, '\n'));
}

TEST(Equations, OfNestedLoopsAreTrue) {
  const Tensor rate = variable(tensor({0.3, -0.2}));
  const Tensor rows = variable(reshape(sin(arange(6)), {3, 2}));
  TermEvaluator evaluator;
  const Tensor loss = [&] {
    const detail::ModeGuard scope(detail::modes.recorder, &evaluator);
    const auto step = [&](const Tensor& h, const Tensor& x) {
      const Tensor next = iterate(
          2, [&](const Tensor& u) { return sin(u * rate + x); }, h);
      return std::pair(next, next * h);
    };
    return sum(scan(step, ones({2}, f64), rows, {.reverse = true}).second);
  }();
  const auto found = evaluator.gradients(detail::Worksheet(loss, detail::Worksheet::Lines::shared, SIZE_MAX));
  const Gradients expected = loss.backward();
  for (const Tensor& x : {rate, rows}) EXPECT_TRUE(near(found.at(detail::node_of(x).identity()), expected[x], 1e-12));
}

TEST(Equations, OfEveryOpTypeset) {
  if (!has_shell) GTEST_SKIP();
  std::string latex;
  for (const OpCase& row : op_table()) {
    const Tensors x = variables_of(row.inputs(), f64);
    const Tensor loss = probe(row.apply(x)) + sum(x[0]);
    latex += equations(loss).latex() + equations(sum(square(grad(loss, x[0])))).latex() + '\n';
    EXPECT_THAT(equations(loss).text(), Not(testing::ContainsRegex("[#@\\]"))) << row.name;
  }
  EXPECT_TRUE(typesets(ScratchFolder(), latex));
}

TEST(Equations, OfAHugeGraphAreCutShort) {
  Tensor y = variable(scalar(1), "x");
  for (int i = 0; i < 20'000; ++i) y = tanh(y);
  const std::string text = equations(y, {.max_lines = 10}).text();
  EXPECT_THAT(text, AllOf(HasSubstr("… 19990 lines left out"), HasSubstr("∂ℓ/∂x = ")));
  EXPECT_LT(text.size(), 5000);
  EXPECT_THAT(to_dot(y, {.max_lines = 10}), HasSubstr("19990 ops left out"));
  EXPECT_THAT(summary(y).text(10), HasSubstr("19990 ops left out"));
}

TEST(Equations, OfAVastGraphCostWhatIsShown) {
  const Parameter w = parameter(ones({2, 2}), "W"), late = parameter(ones({2}), "late");
  Tensor h = variable(ones({1, 2}), "x");
  for (int i = 0; i < 50'000; ++i) h = tanh(matmul(h, w));
  const Tensor loss = sum(h + late);
  std::string text, dot;
  // Less than the graph's own nodes take. A derivation of all of it would take several times that.
  const auto write_both = [&] {
    text = equations(loss, {.max_lines = 10}).text();
    dot = to_dot(loss, {.max_lines = 10});
  };
  EXPECT_LT(peak_bytes_of(write_both), 100'000 * 256 / 2);
  EXPECT_THAT(text, AllOf(HasSubstr("O₁ = tanh(x W)"), HasSubstr(" more ops left out"), HasSubstr("∂ℓ/∂x = G₁ Wᵀ"),
                          HasSubstr("∂ℓ/∂W = "), HasSubstr("∂ℓ/∂late = "), Not(HasSubstr("left_out"))));
  EXPECT_THAT(dot, HasSubstr(" more ops left out"));
}

TEST(Equations, InLatexFitThePage) {
  if (!has_shell) GTEST_SKIP();
  Rng rng{1};
  const Tensor x = randn({5, 2, 8}, rng);
  const nn::Sequential blocks(
      nn::TransformerBlock(8, 2, rng, {.activation = gelu, .norm_first = true, .causal = true}));
  for (const Tensor& y : {nn::TransformerBlock(8, 2, rng)(x), blocks(x), nn::Gru(8, 4, rng)(x).output}) {
    const ScratchFolder folder;
    ASSERT_TRUE(typesets(folder, equations(mean(square(y))).latex()));
    EXPECT_THAT(contents_of(folder.path("log")), Not(HasSubstr("Overfull")));
  }
}

TEST(Names, StayTextInDotLatexAndJson) {
  Parameters parameters;
  for (const char* name :
       {"a\"b",       "end\\", "node",  "x_y_z", "_", "50%", "two\nlines", "<b>&amp;", "$^~#{", "it's",
        "\\input{x}", "1",     "a_hat", "θ",     "é", "Σ",   "Größe_ą",    "重み",     "Ω2",    "Α→я"}) {
    parameters.push_back(parameter(ones({2}), name));
  }
  const CustomOp odd =
      custom_op({.name = "100% \"odd\\_",
                 .kernel = [](auto y, const auto& x) { std::ranges::copy(x[0], y.begin()); },
                 .derivative = [](const Tensor& g, const auto&, const Tensor&) { return Tensors{g}; }});
  const auto loss_of = [&] {
    Tensor total = zeros({2});
    for (const Parameter& p : parameters) total = (total + square(odd(p))).named(p.name() + "'");
    return sum(total);
  };
  if (!has_shell) GTEST_SKIP();
  const ScratchFolder folder;
  EXPECT_TRUE(typesets(folder, equations(loss_of()).latex()));
  folder.write("graph.dot", to_dot(loss_of()));
  ASSERT_TRUE(folder.runs("dot -Tsvg graph.dot -o graph.svg 2> errors && test ! -s errors"));
  EXPECT_THAT(contents_of(folder.path("graph.svg")),
              AllOf(HasSubstr("end\\"), HasSubstr("&lt;b&gt;&amp;amp;"), HasSubstr("two lines")));
  const nlohmann::json trace = nlohmann::json::parse(profile(loss_of, 1).chrome_trace());
  EXPECT_EQ(trace["traceEvents"][2]["name"], "100% \"odd\\_");
}

TEST(Dot, ShowsBothPassesWithNamesAndShapes) {
  EXPECT_THAT(to_dot(two_layer_loss()),
              AllOf(HasSubstr("cluster_backward"), HasSubstr("O₁ = X W₁"), HasSubstr("∂ℓ/∂θ₁"), HasSubstr("[13, 4]")));
  EXPECT_THAT(to_dot(exp(variable(ones({3})))), Not(HasSubstr("backward")));
}

TEST(Summary, CountsParametersArithmeticAndBytes) {
  const Parameter w = parameter(zeros({4, 4}), "W");
  const Summary found = summary(matmul(matmul(zeros({10, 4}), w), transpose(w)).named("out"));
  EXPECT_EQ(found.parameters, 16);
  EXPECT_EQ(found.arithmetic, 2 * (2 * 10 * 4 * 4));
  EXPECT_EQ(found.bytes, 2 * 10 * 4 * 4);
  EXPECT_THAT(found.text(), AllOf(HasSubstr("[10, 4], W [4, 4]"), HasSubstr("out [10, 4]"), HasSubstr("640 FLOP")));
}

}  // namespace
}  // namespace pullback::test
