// The tasks of GradBench (github.com/gradbench/gradbench), on seeded inputs of its sizes. All are in f64.
#pragma once

#include <functional>
#include <map>
#include <pullback/creation.hpp>
#include <pullback/jit.hpp>
#include <pullback/loops.hpp>
#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/random.hpp>
#include <pullback/real.hpp>
#include <pullback/transforms.hpp>
#include <string>
#include <vector>

namespace bench {

namespace pb = pullback;
namespace real = pullback::real;
using pb::Tensor;

using Numbers = std::vector<double>;
using Tensors = std::vector<Tensor>;
using Sizes = std::vector<std::int64_t>;
using Inputs = std::map<std::string, Tensor>;

/// What is timed. Its result is the elements of the tensors, end to end.
using Call = std::function<Tensors()>;

/// One way to do a task with the library. `prepare` may convert the inputs, but computes nothing from their values.
struct Way {
  std::string name;
  std::function<Call(const Inputs&)> prepare;
};

/// A problem, the sizes at which it is timed, and the ways to solve it, which all give the same result.
struct Task {
  std::string name;
  std::vector<Sizes> sizes;
  std::function<Inputs(const Sizes&, pb::Rng&)> make_inputs;
  std::vector<Way> ways;
};

Task gmm_task();
Task ba_task();
Task ht_task();
Task lstm_task();
Task kmeans_task();
Task lse_task();
Task llsq_task();
Task det_task();
Task ode_task();
Task particle_task();
Task saddle_task();

/// The elements of the tensors, end to end.
Numbers numbers_of(const Tensors& tensors);

/// The gradient of `f(x, data...)` at `x`, on the tape.
template <class Function, class... Data>
Call gradient_on_tape(Function f, const Numbers& x, const Data&... data) {
  return [=, slope = Numbers(x.size())]() mutable {
    real::gradient([&](std::span<const pb::Real> at) { return f(at, data...); }, x, slope);
    return Tensors{pb::tensor(slope)};
  };
}

/// The gradient of `f(x, data...)` at `x`, by `real::jit`.
template <class Function, class... Data>
Call gradient_by_real_jit(Function f, const Numbers& x, const Data&... data) {
  return [=, jitted = real::jit(f), slope = Numbers(x.size())]() mutable {
    jitted.gradient(x, slope, data...);
    return Tensors{pb::tensor(slope)};
  };
}

/// `f(arguments...)` under `jit`. It returns `Tensors`.
template <class Function, class... Arguments>
Call under_jit(Function f, const Arguments&... arguments) {
  return [=, jitted = pb::jit(f)] { return jitted(arguments...); };
}

}  // namespace bench
