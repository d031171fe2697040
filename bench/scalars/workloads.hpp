// Scalar programs, templated as their authors would write them. Every tool differentiates this same source.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <array>
#include <cmath>
#include <span>
#include <vector>

namespace bench {

/// Numbers in [−1, 1] that are the same on every side.
inline double noise(int i) { return std::sin(1e3 * std::sqrt(i + 2.0)); }

inline std::vector<double> noises(int count, double scale) {
  std::vector<double> numbers;
  for (int i = 0; i < count; ++i) numbers.push_back(scale * noise(i));
  return numbers;
}

struct Chain {
  static constexpr auto name = "scalar";
  static std::vector<double> start() { return {0.3, 0.8}; }

  template <class T>
  T operator()(std::span<const T> x) const {
    using std::tanh;
    T y = x[0];
    for (int i = 0; i < 1000; ++i) y = tanh(y * x[1] + x[0]);
    return y;
  }
};

template <int cells, int steps>
struct Burgers {
  static constexpr auto name = steps > 1000 ? "long" : "burgers";
  static std::vector<double> start() {
    std::vector<double> x;
    for (int i = 0; i < cells; ++i) x.push_back(std::sin(6.283185307179586 * i / cells));
    x.push_back(0.02);
    return x;
  }

  template <class T>
  T operator()(std::span<const T> x) const {
    const double dx = 1.0 / cells, dt = 10 * dx * dx;
    const T& viscosity = x[cells];
    std::vector<T> u(x.begin(), x.begin() + cells), next(cells);
    for (int step = 0; step < steps; ++step) {
      for (int i = 0; i < cells; ++i) {
        const T &left = u[i == 0 ? cells - 1 : i - 1], &right = u[i == cells - 1 ? 0 : i + 1];
        next[i] =
            u[i] - dt / (2 * dx) * u[i] * (right - left) + dt / (dx * dx) * viscosity * (right - 2.0 * u[i] + left);
      }
      u.swap(next);
    }
    T total = 0.0;
    for (const T& speed : u) total += speed * speed;
    return total;
  }
};

struct Lorenz {
  static constexpr auto name = "rk4";
  static std::vector<double> start() { return {1, 1, 1, 10, 28, 8.0 / 3}; }

  template <class T>
  T operator()(std::span<const T> x) const {
    using State = std::array<T, 3>;
    const auto rate = [&](const State& s) {
      return State{x[3] * (s[1] - s[0]), s[0] * (x[4] - s[2]) - s[1], s[0] * s[1] - x[5] * s[2]};
    };
    const auto moved = [](const State& s, double by, const State& k) {
      return State{s[0] + by * k[0], s[1] + by * k[1], s[2] + by * k[2]};
    };
    const double h = 0.002;
    State s{x[0], x[1], x[2]};
    for (int step = 0; step < 1400; ++step) {
      const State k1 = rate(s), k2 = rate(moved(s, h / 2, k1)), k3 = rate(moved(s, h / 2, k2)),
                  k4 = rate(moved(s, h, k3));
      for (int i = 0; i < 3; ++i) s[i] += h / 6 * (k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i]);
    }
    return s[0] * s[0] + s[1] * s[1] + s[2] * s[2];
  }
};

struct Network {
  static constexpr auto name = "mlp";
  static std::vector<double> start() { return noises(14 * 4 + 5 * 8 + 9, 0.5); }

  template <class T>
  T operator()(std::span<const T> weights) const {
    static constexpr std::array sample{0.2, -0.5, 1.1, 0.3, -0.9, 0.4, 0.7, -1.3, 0.6, -0.2, 0.8, 0.1, -0.4};
    const T* next = weights.data();
    const auto unit = [&](const auto& inputs) -> T {
      using std::exp;
      T sum = *next++;
      for (const auto& input : inputs) sum += *next++ * input;
      return 1.0 / (1.0 + exp(-sum));
    };
    std::array<T, 4> first;
    std::array<T, 8> second;
    for (T& output : first) output = unit(sample);
    for (T& output : second) output = unit(first);
    const T error = unit(second) - 0.7;
    return 0.5 * error * error;
  }
};

struct Kalman {
  static constexpr auto name = "kalman";
  static std::vector<double> start() { return {0.1, 0.2, 0.5, 0.6, 0.95}; }

  template <class T>
  T operator()(std::span<const T> x) const {
    using std::log;
    using Square = Eigen::Matrix<T, 4, 4>;
    static const std::vector<double> seen = noises(2000, 1);
    Square motion = Square::Identity(), drift = Square::Zero(), spread = Square::Identity();
    motion(0, 2) = motion(1, 3) = 0.1;
    motion(2, 2) = motion(3, 3) = x[4];
    drift.diagonal() << x[0], x[0], x[1], x[1];
    const Eigen::Matrix<T, 2, 4> view = Eigen::Matrix<T, 2, 4>::Identity();
    Eigen::Matrix<T, 2, 2> error = Eigen::Matrix<T, 2, 2>::Zero();
    error.diagonal() << x[2], x[3];
    Eigen::Matrix<T, 4, 1> state = Eigen::Matrix<T, 4, 1>::Zero();
    T total = 0.0;
    for (std::size_t i = 0; i < seen.size(); i += 2) {
      state = motion * state;
      spread = motion * spread * motion.transpose() + drift;
      const Eigen::Matrix<T, 2, 1> surprise = Eigen::Matrix<T, 2, 1>(T(seen[i]), T(seen[i + 1])) - view * state;
      const Eigen::Matrix<T, 2, 4> shared = view * spread;
      const Eigen::LLT<Eigen::Matrix<T, 2, 2>> factors(shared * view.transpose() + error);
      const Eigen::Matrix<T, 2, 1> weighted = factors.solve(surprise);
      total += 0.5 * surprise.dot(weighted) + log(factors.matrixLLT()(0, 0) * factors.matrixLLT()(1, 1));
      state += shared.transpose() * weighted;
      spread -= shared.transpose() * factors.solve(shared);
    }
    return total;
  }
};

/// A store of water that spills, runs dry and freezes on other days at each point.
struct Reservoir {
  static constexpr auto name = "branches";
  static constexpr bool changes_branches = true;
  static std::vector<double> start() { return {3, 0.05, 0.4, 0.1}; }

  template <class T>
  T operator()(std::span<const T> x) const {
    using std::sqrt;
    static const std::vector<double> weather = noises(10'000, 1);
    T level = 1.0, misfit = 0.0;
    for (std::size_t day = 0; day < weather.size(); day += 2) {
      if (weather[day] > x[3]) level += weather[day] * x[2] * 3.0;
      T flow = x[1] * level;
      if (level > x[0]) flow += 0.3 * sqrt(level - x[0] + 0.1);
      level = flow < level ? T(level - flow) : T(0.0);
      const T error = flow - 0.2 * (1 + weather[day + 1]);
      misfit += error < 0.0 ? T(2.0 * error * error) : T(error * error);
    }
    return misfit;
  }
};

/// The likelihood of a model with 6 factors, for 30 series.
struct Factors {
  static constexpr auto name = "dynamic";
  static std::vector<double> start() { return noises(30 * 7, 1); }

  template <class T>
  T operator()(std::span<const T> x) const {
    using std::exp, std::log;
    using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
    static const std::vector<double> seen = noises(30 * 20, 2);
    const Matrix loadings = Eigen::Map<const Matrix>(x.data(), 30, 6);
    const Matrix data = Eigen::Map<const Eigen::MatrixXd>(seen.data(), 30, 20).cast<T>();
    Matrix covariance = loadings * loadings.transpose();
    for (int i = 0; i < 30; ++i) covariance(i, i) += exp(x[180 + i]);
    const Eigen::LLT<Matrix> factors(covariance);
    const Matrix solved = factors.solve(data);
    T total = 0.5 * solved.cwiseProduct(data).sum();
    for (int i = 0; i < 30; ++i) total += 20.0 * log(factors.matrixLLT()(i, i));
    return total;
  }
};

}  // namespace bench
