/// @file
/// The base of every model.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <pullback/parameter.hpp>
#include <pullback/random.hpp>
#include <string>
#include <vector>

namespace pullback::nn {

/// Tensors by dotted name, as in PyTorch's `state_dict`.
using State = std::map<std::string, Tensor>;

/// A value that a module keeps and saves but does not learn, such as a running mean. Copies are the same buffer.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(const Tensor& value) : value_(std::make_shared<Tensor>(value.detach())) {}

  operator Tensor() const { return *value_; }
  Tensor value() const { return *value_; }
  /// Takes a new value of the same shape and dtype, without its graph.
  void assign(const Tensor& value) const;
  /// Equal for copies of one buffer.
  const void* address() const { return value_.get(); }

 private:
  std::shared_ptr<Tensor> value_ = std::make_shared<Tensor>();
};

/// A module's source of random numbers, which checkpoints save. Copies are the same generator.
class Generator {
 public:
  Generator() = default;
  explicit Generator(Rng& seed) : rng_(std::make_shared<Rng>(seed())) {}

  /// A generator for one use. Samples that run in parallel each get their own, the same on any number of threads.
  Rng next() const;
  /// What `next` draws on.
  Rng& source() const { return *rng_; }

 private:
  std::shared_ptr<Rng> rng_ = std::make_shared<Rng>();
};

/// Named parameters, buffers and generators. Copies of a module share them, and its mode.
class Module {
 public:
  template <class Part>
  using Named = std::vector<std::pair<std::string, Part>>;

  Module() = default;
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// Its own and its children's, each once, in the order added.
  Parameters parameters() const;

  /// With dotted names such as "encoder.0.weight". One that is shared is listed under each of its names.
  const Named<Parameter>& named_parameters() const { return parameters_; }
  const Named<Buffer>& named_buffers() const { return buffers_; }
  const Named<Generator>& named_generators() const { return generators_; }

  /// The parameters and buffers. Later training does not change the result.
  State state() const;
  /// Floats are converted to the module's dtype. Throws, and changes nothing, if an entry is missing, extra or
  /// mis-shaped.
  void load_state(const State& state) const;

  /// Freezes or unfreezes every parameter.
  void freeze() const;
  void unfreeze() const;

  /// Sets its mode and its children's. A module starts in training mode, and `fit` validates in the other.
  void train(bool training = true) const;
  void eval() const { train(false); }
  bool training() const;

 protected:
  /// Each makes a part that belongs to this module. They throw if the name is taken.
  Parameter add_parameter(const std::string& name, const Tensor& value);
  Buffer add_buffer(const std::string& name, const Tensor& value);
  Generator add_generator(const std::string& name, Rng& seed);

  /// Shares a parameter that exists.
  Parameter add_parameter(const std::string& name, const Parameter& parameter);

  /// Lists the child's parts under `name`, and returns the child to be stored.
  template <std::derived_from<Module> Child>
  Child add_module(const std::string& name, Child child) {
    adopt(name, child);
    return child;
  }

 private:
  void adopt(const std::string& name, const Module& child);
  void check_unused(const std::string& name) const;

  Named<Parameter> parameters_;
  Named<Buffer> buffers_;
  Named<Generator> generators_;
  std::vector<std::shared_ptr<bool>> modes_{std::make_shared<bool>(true)};  // Its own, then its descendants'.
};

/// A module that maps one tensor to another.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) const = 0;
  Tensor operator()(const Tensor& x) const { return forward(x); }
};

/// Any function of one tensor, such as `pb::tanh`.
using Activation = std::function<Tensor(const Tensor&)>;

}  // namespace pullback::nn
