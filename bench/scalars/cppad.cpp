// The scalar workloads in CppAD, which replays an optimised record unless the branches change.
#include <cppad/cppad.hpp>
#include <cppad/example/cppad_eigen.hpp>

#include "harness.hpp"

int main(int argc, char** argv) {
  CppAD::thread_alloc::hold_memory(true);
  bench::add_tool("CppAD", []<class Workload>(Workload f, benchmark::State& state) {
    using Active = CppAD::AD<double>;
    constexpr bool records_again = requires { Workload::changes_branches; };
    static CppAD::ADFun<double> record;
    const bench::Numbers seed{1};
    bench::time_gradient<Workload>(state, [&](const bench::Numbers& x, bench::Numbers& slope) {
      if (records_again || record.size_var() == 0) {
        std::vector<Active> inputs(x.begin(), x.end());
        CppAD::Independent(inputs);
        record.Dependent(inputs, std::vector{f(std::span<const Active>(inputs))});
        if (!records_again) record.optimize();
      }
      const double value = record.Forward(0, x)[0];
      slope = record.Reverse(1, seed);
      return value;
    });
  });
  return bench::run_benchmarks(argc, argv);
}
