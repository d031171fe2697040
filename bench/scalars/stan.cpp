// The scalar workloads in Stan Math. Its headers extend Eigen's, so they come first.
#include <stan/math/rev.hpp>

#include "harness.hpp"

int main(int argc, char** argv) {
  bench::add_tool("Stan", [](auto f, benchmark::State& state) {
    std::vector<stan::math::var> inputs(f.start().size());
    bench::time_gradient<decltype(f)>(state, [&](const bench::Numbers& x, bench::Numbers& slope) {
      std::ranges::copy(x, inputs.begin());
      stan::math::var y = f(std::span<const stan::math::var>(inputs));
      y.grad();
      for (std::size_t i = 0; i < x.size(); ++i) slope[i] = inputs[i].adj();
      const double value = y.val();
      stan::math::recover_memory();
      return value;
    });
  });
  return bench::run_benchmarks(argc, argv);
}
