// What no library can be expected to beat: the derived formulas written straight in C++ with Eigen and -march=native,
// on one thread or, for pointwise, on all. The workload "peak" times a billion floating-point operations on one core.
#include <Eigen/Core>
#include <cmath>
#include <thread>

#include "workload_files.hpp"

namespace {

using Files = std::vector<bench::InputFile>;

template <class Array>
Array read(const bench::InputFile& file, Array array) {
  file.read_into(array.data(), sizeof(*array.data()) * static_cast<std::size_t>(array.size()));
  return array;
}

void report(const auto& step) {
  bench::report({}, step, [](double result) { return std::abs(result); });
}

void scalar(const Files& files) {
  const double x = read(files[0], std::array<double, 1>{})[0], a = read(files[1], std::array<double, 1>{})[0];
  report([&] {
    std::array<double, 1001> y{x};
    for (std::size_t i = 0; i < 1000; ++i) y[i + 1] = std::tanh(y[i] * a + x);
    double g = 1, of_x = 0, of_a = 0;
    for (std::size_t i = 1000; i > 0; --i, g *= a) {
      g *= 1 - y[i] * y[i];
      of_x += g;
      of_a += g * y[i - 1];
    }
    return std::array{y[1000], of_x + g, of_a};
  });
}

/// Samples lie in columns, with each unit's values side by side.
template <int batch>
void housing(const Files& files) {
  const auto matrix = [&]<int rows, int columns>(std::size_t file) {
    return read(files[file], Eigen::Matrix<float, rows, columns>());
  };
  const Eigen::Matrix<float, batch, 13> x = matrix.template operator()<13, batch>(0).transpose();
  const auto y = matrix.template operator()<batch, 1>(1);
  Eigen::Matrix<float, 13, 4> w1 = matrix.template operator()<4, 13>(2).transpose();
  Eigen::Matrix<float, 4, 8> w2 = matrix.template operator()<8, 4>(4).transpose();
  auto w3 = matrix.template operator()<8, 1>(6);
  auto t1 = matrix.template operator()<1, 4>(3);
  auto t2 = matrix.template operator()<1, 8>(5);
  auto t3 = matrix.template operator()<1, 1>(7);
  const auto layer = [](const auto& input, const auto& w, const auto& t) {
    return (input.lazyProduct(w).rowwise() - t).eval().array().logistic().matrix().eval();
  };
  const auto through = [](const auto& g, const auto& o) {
    return (g.array() * o.array() * (1 - o.array())).matrix().eval();
  };
  const auto update = [](const auto& input, const auto& g, auto& w, auto& t) {
    w -= 0.05F * input.transpose().lazyProduct(g);
    t += 0.05F * g.colwise().sum();
  };
  report([&] {
    const auto o1 = layer(x, w1, t1);
    const auto o2 = layer(o1, w2, t2);
    const auto o3 = layer(o2, w3, t3);
    const auto g3 = through((o3 - y) / batch, o3);
    const auto g2 = through(g3.lazyProduct(w3.transpose()), o2);
    const auto g1 = through(g2.lazyProduct(w2.transpose()), o1);
    update(o2, g3, w3, t3);
    update(o1, g2, w2, t2);
    update(x, g1, w1, t1);
    return std::array{(o3 - y).squaredNorm() / (2.0 * batch)};
  });
}

void pointwise(const Files& files, int threads) {
  constexpr int size = 1 << 22, block = 64;
  const Eigen::ArrayXf a = read(files[0], Eigen::ArrayXf(size)), b = read(files[1], Eigen::ArrayXf(size));
  Eigen::ArrayXf of_a(size), of_b(size);
  const auto part = [&](int number, double& total) {
    double sum = 0;
    for (int i = size / block * number / threads * block; i < size / block * (number + 1) / threads * block;
         i += block) {
      using Block = Eigen::Array<float, block, 1>;
      const Block x = a.segment<block>(i), y = b.segment<block>(i), s = x.logistic(), t = y.tanh(), u = s * t + x * y;
      of_a.segment<block>(i) = 2.0F / size * u * (s * (1 - s) * t + y);
      of_b.segment<block>(i) = 2.0F / size * u * (s * (1 - t * t) + x);
      sum += u.square().sum();
    }
    total = sum / size;
  };
  int calls = 0;
  report([&] {
    Eigen::ArrayXd totals(threads);
    std::vector<std::jthread> workers;
    for (int number = 1; number < threads; ++number) workers.emplace_back(part, number, std::ref(totals[number]));
    part(0, totals[0]);
    workers.clear();
    const bool is_checked = ++calls <= 3;
    return std::array{totals.sum(), is_checked ? of_a.cast<double>().abs().sum() : 0,
                      is_checked ? of_b.cast<double>().abs().sum() : 0};
  });
}

void peak() {
  namespace simd = Eigen::internal;
  using Vector = simd::packet_traits<float>::type;
  constexpr int lanes = simd::packet_traits<float>::size;
  report([] {
    Vector factor = simd::pset1<Vector>(0.5F);
    Vector sums[12];  // NOLINT(modernize-avoid-c-arrays): std::array drops the attributes of a vector type.
    benchmark::DoNotOptimize(factor);
    for (int k = 0; k < 12; ++k) sums[k] = simd::pset1<Vector>(static_cast<float>(k));
    for (int i = 0; i < 1'000'000'000 / (2 * 12 * lanes); ++i) {
      for (Vector& sum : sums) sum = simd::pmadd(sum, factor, factor);
    }
    double total = 0;
    for (const Vector& sum : sums) total += simd::predux(sum);
    return std::array{total};
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 4) return 1;
  const std::string workload = argv[2];
  const Files files = bench::input_files(argv[1] + ('/' + workload));
  if (workload == "scalar") scalar(files);
  if (workload == "housing1") housing<1>(files);
  if (workload == "housing32") housing<32>(files);
  if (workload == "housing506") housing<506>(files);
  if (workload == "pointwise") pointwise(files, std::stoi(argv[3]));
  if (workload == "peak") peak();
}
