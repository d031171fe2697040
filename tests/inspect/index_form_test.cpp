#include <cmath>
#include <sstream>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(IndexForm, OfOneSampleAndOneHiddenLayerIsTheTextbooks) {
  const Parameter v = parameter(ones({3, 4}), "v"), gamma = parameter(ones({4}), "gamma");
  const Parameter w = parameter(ones({4, 2}), "w"), theta = parameter(ones({2}), "theta");
  const Tensor b = sigmoid(matmul(ones({1, 3}).named("x"), v) - gamma).named("b");
  const Equations written =
      equations(squared_loss(sigmoid(matmul(b, w) - theta).named("y_hat"), ones({1, 2}).named("y"))).indexed();
  EXPECT_EQ(written.text(), R"(Forward
  bᵢ = σ(Σⱼ xⱼ vⱼᵢ − γᵢ)
  ŷᵢ = σ(Σⱼ bⱼ wⱼᵢ − θᵢ)
  ℓ = Σᵢ (ŷᵢ − yᵢ)² / 2
Backward
  (G₂)ᵢ = (ŷᵢ − yᵢ) ŷᵢ (1 − ŷᵢ)
  ∂ℓ/∂wᵢⱼ = bᵢ (G₂)ⱼ
  ∂ℓ/∂θᵢ = −(G₂)ᵢ
  (G₁)ᵢ = bᵢ (1 − bᵢ) Σⱼ (G₂)ⱼ wᵢⱼ
  ∂ℓ/∂vᵢⱼ = xᵢ (G₁)ⱼ
  ∂ℓ/∂γᵢ = −(G₁)ᵢ
)");
  EXPECT_THAT(written.latex(), HasSubstr(R"(\sum_{j} (G_{2})_{j}\, w_{ij})"));
}

TEST(IndexForm, WritesAnOpThatHasNoneByNameWithItsIndices) {
  const Parameter z = parameter(ones({2, 3}), "Z");
  EXPECT_THAT(equations(sum(square(softmax(z, -1)) * slice(z, 1, 0, 1))).indexed().text(),
              AllOf(HasSubstr("softmax(Z)ᵢⱼ"), HasSubstr("(Z[:, 0:1])ᵢ")));
}

TEST(IndexForm, FollowsAProductThatVmapHasTurnedRound) {
  const Tensor w = variable(ones({2, 2}), "W"), p = variable(ones({3, 2}), "P");
  EXPECT_THAT(equations(sum(sin(vmap([&](const Tensor& x) { return matmul(w, x); })(p)))).indexed().text(),
              HasSubstr("(O₂)ᵢⱼ = Σₖ Wⱼₖ (O₁)ᵢₖ"));
}

constexpr std::size_t side = 3;

/// Works out printed index equations. Every index runs over `side` values.
class IndexReader {
 public:
  std::map<std::string, Values> values;

  void read_line(std::string line) {
    if (line.find(" = ") == std::string::npos) return;
    rest_ = line = line.substr(2);
    const std::string prefix = take("∂ℓ/∂") ? "d" : "", name = prefix + symbol();
    const Letters free = letters();
    take(" = ");
    const Expression right = sum();
    ASSERT_EQ(rest_, "") << line;
    for_each(free, {}, [&](const Scope& scope) { values[name].push_back(right(scope)); });
  }

 private:
  using Letters = std::vector<std::string>;
  using Scope = std::map<std::string, std::size_t>;
  using Expression = std::function<double(const Scope&)>;

  static void for_each(const Letters& letters, Scope scope, const std::function<void(const Scope&)>& visit) {
    if (letters.empty()) return visit(scope);
    for (std::size_t i = 0; i < side; ++i) {
      scope[letters[0]] = i;
      for_each({letters.begin() + 1, letters.end()}, scope, visit);
    }
  }

  bool take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.erase(0, text.size());
    return found;
  }

  Letters any_of(const Letters& choices) {
    Letters found;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      if (take(choices[i])) found.push_back(choices[std::exchange(i, SIZE_MAX)]);
    }
    return found;
  }

  Letters letters() { return any_of({"ᵢ", "ⱼ", "ₖ", "ₗ", "ₘ", "ₙ", "ₚ", "ᵣ", "ₛ", "ₜ", "ᵤ", "ᵥ"}); }

  std::string symbol() {
    const bool is_bracketed = take("(");
    std::string name;
    for (const std::string& part :
         any_of({"ℓ", "A", "B", "T", "r", "c", "O", "G", "₀", "₁", "₂", "₃", "₄", "₅", "₆", "₇", "₈", "₉"}))
      name += part;
    return !is_bracketed || take(")") ? name : "";
  }

  Expression sum() {
    Expression total = take("−") ? Expression([a = product()](const Scope& s) { return -a(s); }) : product();
    for (double sign = 0; (sign = take(" + ") ? 1 : take(" − ") ? -1 : 0) != 0;)
      total = [total, sign, b = product()](const Scope& s) { return total(s) + sign * b(s); };
    return total;
  }

  Expression product() {
    Expression total = factor();
    while (rest_.starts_with(" ") && !rest_.starts_with(" + ") && !rest_.starts_with(" − ")) {
      const bool divides = take(" / ");
      take(" ");
      total = [total, divides, b = factor()](const Scope& s) { return divides ? total(s) / b(s) : total(s) * b(s); };
    }
    return total;
  }

  Expression factor() {
    if (take("Σ")) {
      const Letters bound = letters();
      take(" ");
      return [bound, summand = product()](const Scope& outer) {
        double total = 0;
        for_each(bound, outer, [&](const Scope& s) { total += summand(s); });
        return total;
      };
    }
    const Expression base = atom();
    return take("²") ? [base](const Scope& s) { return base(s) * base(s); } : base;
  }

  Expression atom() {
    const std::map<std::string, double (*)(double)> calls{{"tanh(", [](double x) { return std::tanh(x); }},
                                                          {"σ(", [](double x) { return 1 / (1 + std::exp(-x)); }},
                                                          {"sin(", [](double x) { return std::sin(x); }},
                                                          {"cos(", [](double x) { return std::cos(x); }},
                                                          {"(", [](double x) { return x; }}};
    const std::string before = rest_;
    if (const std::string name = symbol(); !name.empty() && !before.starts_with("cos(")) {
      return [this, name, indices = letters()](const Scope& s) {
        std::size_t at = 0;
        for (const std::string& index : indices) at = at * side + s.at(index);
        EXPECT_EQ(values.at(name).size(), std::pow(side, indices.size())) << name;
        return values.at(name).at(at);
      };
    }
    rest_ = before;
    for (const auto& [opening, call] : calls) {
      if (!take(opening)) continue;
      const Expression inner = sum();
      EXPECT_TRUE(take(")"));
      return [inner, function = call](const Scope& s) { return function(inner(s)); };
    }
    std::size_t length = 0;
    const double number = std::stod(rest_, &length);
    rest_.erase(0, length);
    return [number](const Scope&) { return number; };
  }

  std::string rest_;
};

Tensor random_op(Rng& rng, const Tensor& a, const Tensor& b) {
  const bool multiply = a.rank() >= 2 && b.rank() >= 2 && a.shape()[-1] == b.shape()[-2];
  const auto axis = static_cast<std::int64_t>(rng() % std::max<std::size_t>(a.rank(), 1));
  switch (rng() % 11) {
    case 0:
      return a + b;
    case 1:
      return tanh(a) - b;
    case 2:
      return a * sin(b);
    case 3:
      return a / (2 + sigmoid(b));
    case 4:
      return square(a) / 3;
    case 5:
      return a.rank() >= 2 ? transpose(a) : -a;
    case 6:
      return a.rank() == 3 ? permute(a, {2, 0, 1}) : broadcast_to(a, {side, side, side});
    case 7:
      return a.rank() > 0 ? sum(a, axis, rng() % 2 == 0) : a;
    case 8:
      return mean(a * b);
    case 9:
      return multiply ? transpose(matmul(transpose(transpose(a) * 2), b)) : a;
    default:
      return multiply ? matmul(tanh(a), b) : a * b;
  }
}

TEST(IndexForm, OfRandomGraphsWorksOutToTheGradientsOfBackward) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    Rng rng{seed};
    IndexReader reader;
    Tensors values;
    for (const auto& [name, shape] : std::map<std::string, Shape>{
             {"A", {side, side}}, {"B", {side, side}}, {"T", {side, side, side}}, {"r", {side}}, {"c", {side, 1}}}) {
      values.push_back(variable(randn(shape, rng, f64) / 2, name));
      reader.values[name] = values.back().to_vector<double>();
    }
    for (int i = 0; i < 8; ++i) {
      const Tensor a = values[values.size() - 1 - rng() % 4], b = values[rng() % values.size()];
      values.push_back(random_op(rng, a, b));
    }
    const Tensor loss = sum(sin(values.back()) * values.end()[-2]);
    const std::string text = equations(loss).indexed().text();
    SCOPED_TRACE(text);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) reader.read_line(line);
    EXPECT_NEAR(reader.values.at("ℓ").at(0), loss.item(), 1e-9);
    const Gradients gradients = loss.backward();
    for (const Tensor& leaf : std::span(values).first(5)) {
      if (gradients.contains(leaf)) {
        EXPECT_TRUE(near(gradients[leaf], reader.values.at("d" + std::string(leaf.name())), 1e-9));
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
