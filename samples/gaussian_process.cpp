// Fits a Gaussian process to noisy points by the gradient of its likelihood, and draws the fit.
//
//   gaussian_process [FILE]    the picture; by default gaussian_process.svg
#include <cstdio>
#include <fstream>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

constexpr double true_noise = 0.2;

pb::Tensor truth(const pb::Tensor& x) { return pb::sin(1.5 * x) + 0.3 * pb::cos(3.5 * x); }

struct Process {
  pb::Tensor kernel(const pb::Tensor& a, const pb::Tensor& b) const {
    return pb::square(height) * pb::exp(-pb::square(pb::cdist(a, b) / length) / 2);
  }
  pb::Tensor factor(const pb::Tensor& x) const {
    return pb::cholesky(kernel(x, x) + pb::square(noise) * pb::eye(x.shape()[0]));
  }

  pb::Parameter height = pb::parameter(pb::scalar(1)), length = pb::parameter(pb::scalar(2)),
                noise = pb::parameter(pb::scalar(1));
};

/// As the points of an SVG shape.
std::string points_of(const pb::Tensor& x, const pb::Tensor& y) {
  std::string text;
  for (const pb::Tensor& point : pb::unbind(pb::stack({400 + 75 * pb::flatten(x), 200 - 75 * pb::flatten(y)}, 1)))
    text += std::to_string(point[0].item()) + ',' + std::to_string(point[1].item()) + ' ';
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  const pb::DefaultDType wide(pb::f64);
  pb::Rng rng{1};
  const pb::Tensor spread = 7 * pb::rand({150, 1}, rng) - 4;
  const pb::Tensor x = spread + 1.5 * (spread > 0.5);  // With a gap.
  const pb::Tensor y = truth(pb::flatten(x)) + true_noise * pb::randn({150}, rng);

  const Process process;
  pb::optim::Lbfgs lbfgs({process.height, process.length, process.noise}, {.max_iter = 100});
  for (const pb::Parameter& scale : lbfgs.parameters()) lbfgs.bound(scale, 0.05, 10);
  lbfgs.step([&] {
    const pb::Tensor factor = process.factor(x);
    return pb::matmul(y, pb::cholesky_solve(y, factor)) / 2 + pb::sum(pb::log(pb::diagonal(factor)));
  });
  const double noise = process.noise.value().item();
  std::printf("height %.3f, length %.3f, noise %.3f (truly %.3f)\n", process.height.value().item(),
              process.length.value().item(), noise, true_noise);

  const pb::NoGrad guard;
  const pb::Tensor grid = pb::unsqueeze(pb::linspace(-5, 5, 201), 1);
  const pb::Tensor factor = process.factor(x);
  const pb::Tensor across = process.kernel(x, grid);
  const pb::Tensor mean = pb::matmul(pb::cholesky_solve(y, factor), across);
  const pb::Tensor explained = pb::sum(pb::square(pb::solve_triangular(factor, across, pb::Triangle::lower)), 0);
  const pb::Tensor margin = 2 * pb::sqrt(pb::square(process.height) - explained);

  const std::string path = argc > 1 ? argv[1] : "gaussian_process.svg";
  std::ofstream svg(path);
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 400' font-family='sans-serif' font-size='14'>\n"
      << "<marker id='dot' overflow='visible'><circle r='2.2'/></marker><rect width='800' height='400' fill='white'/>\n"
      << "<polygon fill='#cfe0f3' points='" << points_of(grid, mean + margin)
      << points_of(pb::flip(grid, 0), pb::flip(mean - margin, 0)) << "'/>\n"
      << "<polyline fill='none' stroke='#c0392b' stroke-dasharray='5' points='" << points_of(grid, truth(grid))
      << "'/>\n"
      << "<polyline fill='none' stroke='#1f5fa8' stroke-width='2' points='" << points_of(grid, mean) << "'/>\n"
      << "<polyline fill='none' style='marker: url(#dot)' points='" << points_of(x, y) << "'/>\n"
      << "<text x='25' y='24'>The data, the true function (dashed), and the fit with two standard deviations, from -5 "
         "to 5</text></svg>\n";
  if (!svg.flush()) throw pb::Error("cannot write " + path);
  std::printf("wrote %s\n", path.c_str());
  return std::abs(noise - true_noise) < 0.03 ? 0 : 1;
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
