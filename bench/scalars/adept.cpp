// The scalar workloads in Adept. Its operators clash with Eigen's, so it leaves out those with matrices.
#include <adept.h>

#include "harness.hpp"

int main(int argc, char** argv) {
  bench::add_tool<false>("Adept", [](auto f, benchmark::State& state) {
    adept::Stack stack;
    std::vector<adept::adouble> inputs(f.start().size());
    bench::time_gradient<decltype(f)>(state, [&](const bench::Numbers& x, bench::Numbers& slope) {
      for (std::size_t i = 0; i < x.size(); ++i) inputs[i].set_value(x[i]);
      stack.new_recording();
      adept::adouble y = f(std::span<const adept::adouble>(inputs));
      y.set_gradient(1.0);
      stack.compute_adjoint();
      for (std::size_t i = 0; i < x.size(); ++i) slope[i] = inputs[i].get_gradient();
      return y.value();
    });
  });
  return bench::run_benchmarks(argc, argv);
}
