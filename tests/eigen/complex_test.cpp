// Complex numbers of the scalars, alone and in Eigen's matrices.
#include "eigen/families.hpp"

namespace pullback::test {
namespace {

TEST(ComplexScalars, KeepTheSlopeOfAZeroInASolution) {
  using Complex = std::complex<Real>;
  using Vector = Eigen::VectorX<Complex>;
  const Eigen::MatrixX<Complex> a{{Complex(2), Complex(1)}, {Complex(1), Complex(3)}};
  const Eigen::SparseMatrix<Complex> sparse = a.sparseView();
  const auto slope_of = [](const std::function<Vector(const Vector&)>& solve) {
    const auto first = [&](std::span<const Real> x) {
      const Complex y = solve(Vector{{Complex(x[0], x[1]), Complex(1)}})[0];
      return Real(y.real() + 2 * y.imag());
    };
    return tensor(gradient_at(first, {0, 0}));
  };
  // The first entry of the inverse is 3/5, and that of the lower triangle's is 1/2.
  EXPECT_TRUE(near(slope_of([&](const Vector& b) -> Vector { return a.lu().solve(b); }), {0.6, 1.2}, 1e-15));
  EXPECT_TRUE(near(slope_of([&](const Vector& b) -> Vector { return a.llt().solve(b); }), {0.6, 1.2}, 1e-15));
  const auto by_triangle = [&](const Vector& b) -> Vector { return sparse.triangularView<Eigen::Lower>().solve(b); };
  EXPECT_TRUE(near(slope_of(by_triangle), {0.5, 1}, 1e-15));
  const auto stored = [](const Vector& b) -> Vector { return Eigen::SparseVector<Complex>(b.sparseView()); };
  EXPECT_TRUE(near(slope_of(stored), {1, 2}, 1e-15));
  const auto by_pruned_product = [&](const Vector& b) -> Vector {
    const Eigen::SparseMatrix<Complex> first = Eigen::MatrixX<Complex>{{b[0]}, {Complex(0)}}.sparseView();
    return Eigen::SparseMatrix<Complex>((sparse * first).pruned()).toDense();
  };
  EXPECT_TRUE(near(slope_of(by_pruned_product), {2, 4}, 1e-15));
}

TEST(ComplexScalars, HaveThePowersOfZero) {
  const auto f = []<class T>(std::span<const T> x) {
    const std::complex<T> y = pow(std::complex<T>(x[0], x[1]), x[2]);
    return T(y.real() + 2 * y.imag());
  };
  EXPECT_EQ(gradient_at(f, {0, 0, 2.5}), Values(3, 0));
  EXPECT_EQ(gradient_at(f, {0, 0, 2}), Values(3, 0));
  EXPECT_EQ(gradient_at(f, {0, 0, 1}), (Values{1, 2, 0}));
  EXPECT_FALSE(std::isfinite(gradient_at(f, {0, 0, 0.5})[0]));
  // At a power of 2 it is x² − y² + 4xy.
  EXPECT_TRUE(near(real::hessian(f, Values{0, 0, 2}), {2, 4, 0, 4, -2, 0, 0, 0, 0}, 1e-15));
  const auto fast = real::jit(f);
  EXPECT_EQ(fast(Values{0, 0, 0}), 1);
  EXPECT_EQ(fast(Values{0, 0, 2}), 0);
  EXPECT_EQ(fast(Values{0, 0, 2.5}), 0);
}

TEST(ComplexScalars, AgreeWithDoublesOnBranchCutsAndFarFromOne) {
  using Number = std::complex<double>;
  const auto check = [](const char* name, const auto& f, const std::function<Number(Number)>& slope) {
    const auto parts = [&](std::span<const Real> x) {
      const std::complex<Real> y = f(std::complex<Real>(x[0], x[1]));
      return std::array{y.real(), y.imag()};
    };
    std::vector<Number> points{{2, 0}, {2, -0.0}, {-2, 0}, {0, 2}, {-0.0, 2}, {-3, 4}};
#ifndef __MINGW32__  // Its functions of doubles overflow or cancel at these, and so give no expected value.
    points.insert(
        points.end(),
        {{-1e9, 1}, {-1e5, 1}, {1, 1e9}, {800, 1}, {1, -800}, {1e-20, 1e-20}, {1e160, 1e160}, {1e-170, 1e-170}});
#endif
    for (const Number z : points) {
      const std::complex<Real> y = f(std::complex<Real>(z.real(), z.imag()));
      EXPECT_LE(std::abs(Number(value_of(y.real()), value_of(y.imag())) - f(z)), 1e-14 * std::abs(f(z)))
          << name << " at " << z;
    }
    for (const Number z : {Number(0.5, 0), Number(0, -0.5), Number(-3, 4), Number(25, -1), Number(1, 25)}) {
      const Number d = slope(z);
      EXPECT_TRUE(
          near(real::jacobian(parts, Values{z.real(), z.imag()}), {d.real(), -d.imag(), d.imag(), d.real()}, 1e-14))
          << name << " at " << z;
    }
  };
  // clang-format off
  check("tanh", [](auto z) { return tanh(z); }, [](Number z) { return std::pow(std::cosh(z), -2); });
  check("tan", [](auto z) { return tan(z); }, [](Number z) { return std::pow(std::cos(z), -2); });
#ifndef _LIBCPP_VERSION
  check("inverse", [](auto z) { return 1.0 / z; }, [](Number z) { return -1.0 / (z * z); });
  check("asin", [](auto z) { return asin(z); }, [](Number z) { return 1.0 / std::sqrt(1.0 - z * z); });
  check("acos", [](auto z) { return acos(z); }, [](Number z) { return -1.0 / std::sqrt(1.0 - z * z); });
  check("atan", [](auto z) { return atan(z); }, [](Number z) { return 1.0 / (1.0 + z * z); });
  check("asinh", [](auto z) { return asinh(z); }, [](Number z) { return 1.0 / std::sqrt(1.0 + z * z); });
  check("acosh", [](auto z) { return acosh(z); }, [](Number z) { return 1.0 / std::sqrt(z - 1.0) / std::sqrt(z + 1.0); });
  check("atanh", [](auto z) { return atanh(z); }, [](Number z) { return 1.0 / (1.0 - z * z); });
#endif
  // clang-format on
}

TEST(ComplexScalars, HaveTheSlopesOfTheirFormulasOnTheAxes) {
  using Number = std::complex<double>;
  using Complex = std::complex<Real>;
  const auto expect_slope = [](const char* name, const std::function<Complex(const Complex&)>& f,
                               const std::function<Number(Number)>& slope) {
    for (const Number z :
         {Number(4, 0), Number(0, 2), Number(0, -0.5), Number(-3, 0), Number(1, 0), Number(0.3, 0.4)}) {
      const auto parts = [&](std::span<const Real> x) {
        const Complex y = f({x[0], x[1]});
        return std::array{y.real(), y.imag()};
      };
      const Number d = slope(z);
      EXPECT_TRUE(
          near(real::jacobian(parts, Values{z.real(), z.imag()}), {d.real(), -d.imag(), d.imag(), d.real()}, 1e-14))
          << name << " at " << z;
    }
  };
  // clang-format off
  expect_slope("square", [](const Complex& z) { return pow(z, 2); }, [](Number z) { return 2.0 * z; });
  expect_slope("pow", [](const Complex& z) { return pow(z, 2.5); }, [](Number z) { return 2.5 * std::pow(z, 1.5); });
  expect_slope("own power", [](const Complex& z) { return std::pow(z, z); },
               [](Number z) { return std::pow(z, z) * (std::log(z) + 1.0); });
  expect_slope("sqrt", [](const Complex& z) { return std::sqrt(z); }, [](Number z) { return 0.5 / std::sqrt(z); });
  expect_slope("log", [](const Complex& z) { return log(z); }, [](Number z) { return 1.0 / z; });
  expect_slope("exp", [](const Complex& z) { return exp(z); }, [](Number z) { return std::exp(z); });
  expect_slope("sin", [](const Complex& z) { return sin(z); }, [](Number z) { return std::cos(z); });
  expect_slope("tanh", [](const Complex& z) { return z + tanh(z); },
               [](Number z) { return 1.0 + std::pow(std::cosh(z), -2); });
  expect_slope("polar", [](const Complex& z) { return std::polar(abs(z), arg(z)); }, [](Number) { return 1.0; });
  expect_slope("mixed", [](const Complex& z) { return 2.0 / z + Number(1, 3) * z - 1; },
               [](Number z) { return Number(1, 3) - 2.0 / (z * z); });
  // clang-format on
}

}  // namespace
}  // namespace pullback::test
