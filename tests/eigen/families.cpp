#include "eigen/families.hpp"

namespace pullback::test {
namespace {

struct Member {
  const char* family;
  Eigen::MatrixXd matrix;
  bool has_distinct_values;
};

/// The symmetric part of each is positive definite.
std::vector<Member> members_of_order(int n, Rng& rng) {
  const auto noise = [&] { return Eigen::MatrixXd(to_eigen(rand({n, n}, rng, f64)).array() - 0.5); };
  const auto noise_where = [&](const std::function<bool(int, int)>& is_kept) {
    Eigen::MatrixXd kept = noise();
    for (int i = 0; i < n * n; ++i) kept(i) = is_kept(i % n, i / n) ? kept(i) : 0;
    return kept;
  };
  const Eigen::MatrixXd identity = Eigen::MatrixXd::Identity(n, n);
  const Eigen::MatrixXd rising = Eigen::VectorXd::LinSpaced(n, 2, n + 1).asDiagonal();
  const Eigen::MatrixXd coins = noise();
  const Eigen::MatrixXd bands = noise_where([](int i, int j) { return std::abs(i - j) <= 1; });
  return {{"I", identity, false},
          {"a multiple of I", 4 * identity, false},
          {"diagonal", rising.reverse(), true},
          {"tridiagonal", rising + bands, true},
          {"symmetric tridiagonal", rising + symmetric(bands), true},
          {"blocks", rising + noise_where([](int i, int j) { return i / 2 == j / 2; }), true},
          {"upper triangular", rising + noise_where([](int i, int j) { return i <= j; }), true},
          {"lower triangular", rising + noise_where([](int i, int j) { return i >= j; }), true},
          {"half zeros", rising + noise_where([&](int i, int j) { return coins(i, j) > 0; }), true},
          {"equal correlations", (identity.array() + 1) / 2, n == 2},
          {"I plus noise", identity + noise() / 2, true},
          {"symmetric", rising + symmetric(noise()), true}};
}

/// From one side, with an error of the order of the step's square.
double difference(const OfDoubles& f, const Eigen::MatrixXd& at, Eigen::Index entry, double step) {
  const auto moved = [&](double distance) {
    Eigen::MatrixXd point = at;
    point(entry) += distance;
    return f(point);
  };
  return (4 * moved(step) - moved(2 * step) - 3 * f(at)) / (2 * step);
}

void expect_right_at(const Eigen::MatrixXd& at, bool must_be_finite, const OfReals& on_reals,
                     const OfDoubles& on_doubles) {
  const Eigen::Index n = at.rows();
  Eigen::MatrixXd slopes(n, n);
  const auto of_span = [&](std::span<const Real> all) { return on_reals(real::as_vector(all).reshaped(n, n)); };
  double value = 0;
  const std::string error =
      error_from([&] { value = real::gradient(of_span, real::as_span(at), real::as_span(slopes)); });
  if (must_be_finite) {
    ASSERT_EQ(error, "no error");
    ASSERT_TRUE(slopes.allFinite()) << slopes;
    EXPECT_NEAR(value, on_doubles(at), 1e-10 * (1 + std::abs(value)));
  }
  if (error != "no error") return;
  const double size = slopes.array().isFinite().select(slopes.array().abs(), 0).maxCoeff();
  for (Eigen::Index entry = 0; entry < at.size(); ++entry) {
    if (!std::isfinite(slopes(entry))) continue;
    for (const double step : {1e-6, -1e-6})
      ASSERT_NEAR(slopes(entry), difference(on_doubles, at, entry, step), 1e-6 * (1 + size)) << "by entry " << entry;
  }
}

}  // namespace

void expect_right_on_families(const char* name, Smooth smooth, const OfReals& on_reals, const OfDoubles& on_doubles) {
  Rng rng{22};
  for (const int order : {2, 3, 4}) {
    for (const Member& member : members_of_order(order, rng)) {
      SCOPED_TRACE(testing::Message() << name << " of " << member.family << ", order " << order);
      expect_right_at(member.matrix, smooth == Smooth::everywhere || member.has_distinct_values, on_reals, on_doubles);
    }
  }
}

}  // namespace pullback::test
