// The benchmark workloads, written as a user would write them.
#pragma once

#include <functional>
#include <map>
#include <pullback/pullback.hpp>
#include <string>
#include <vector>

namespace bench {

namespace pb = pullback;

/// Makes a workload's random inputs and weights, and can write them out so that peers start from the same ones.
class Inputs {
 public:
  /// Nothing is written if `prefix` is empty.
  explicit Inputs(std::string prefix = "") : prefix_(std::move(prefix)) {}

  pb::Tensor given(const std::string& name, const pb::Tensor& value) const;
  pb::Tensor normal(const std::string& name, const pb::Shape& shape, double deviation = 1) {
    return given(name, pb::randn(shape, rng_) * deviation);
  }
  pb::Tensor uniform(const std::string& name, const pb::Shape& shape) { return given(name, pb::rand(shape, rng_)); }
  pb::Tensor labels(const std::string& name, const pb::Shape& shape, int classes) {
    return given(name, pb::randint(0, classes, shape, rng_));
  }
  /// Also added to `parameters`.
  pb::Parameter weight(const std::string& name, const pb::Shape& shape, double deviation) {
    return parameters.emplace_back(pb::parameter(normal(name, shape, deviation), name));
  }

  pb::Parameters parameters;
  bool jits = false;  ///< Whether the step that is made from these is jitted.

 private:
  std::string prefix_;
  pb::Rng rng_{7};
};

/// One whole step: build the graph, forward, backward, update. It returns the loss, then any gradients it keeps.
using Results = std::array<pb::Tensor, 3>;
using Step = std::function<Results()>;

struct Workload {
  std::string name;
  std::function<Step(Inputs&)> make;
};

const std::vector<Workload>& workloads();

}  // namespace bench
