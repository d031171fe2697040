/// @file
/// Update rules, and the interface through which to add one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <pullback/gradients.hpp>
#include <string>
#include <vector>

namespace pullback::optim {

/// Computes a loss at the parameters' current values. It may return the loss, or the loss with its gradients.
using Closure = std::function<Evaluation()>;

/// Everything that an optimizer has learned, by name.
using State = std::map<std::string, Tensor>;

/// What an optimizer keeps for one parameter.
struct Slot {
  Parameter parameter;
  std::int64_t steps = 0;       ///< The number of updates, counting the one under way.
  std::vector<Tensor> buffers;  ///< One for each name given to the constructor. Zeros like the parameter at first.
  double lr = 0;                ///< The rate for the update under way.
};

/// The base of every optimizer. To add one, derive from it and write `update`.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient and is not frozen. The others, and their state, are left alone.
  /// Throws if there is no such parameter. Updates are never tracked.
  void step(const Gradients& gradients);

  /// Takes one step on the loss that `closure` computes, and returns the loss from before the step.
  Tensor step(const Closure& closure);

  /// Each once, in the order given.
  const Parameters& parameters() const { return parameters_; }

  double lr() const { return lr_; }
  /// Throws unless the rate is finite and not negative.
  void set_lr(double lr);

  /// "lr", and for parameter i, "i.steps" and "i.<buffer name>". Later steps do not change the result.
  virtual State state() const;
  /// Throws, and changes nothing, if an entry is missing, extra, or of another shape or dtype.
  virtual void load_state(const State& state);

 protected:
  /// `buffer_names` declares the tensors that the rule keeps for each parameter, such as a momentum.
  Optimizer(const Parameters& parameters, double lr, std::vector<std::string> buffer_names = {});
  Optimizer(Optimizer&&) = default;

  /// Gives `slot.parameter` and `slot.buffers` their next values.
  virtual void update(Slot& slot, const Tensor& gradient) = 0;

  /// Override this for a method that evaluates the loss more than once in a step.
  virtual Tensor minimize(const Closure& closure);

 private:
  Parameters parameters_;
  std::vector<Slot> slots_;
  std::vector<std::string> buffer_names_;
  double lr_ = 0;
};

/// Options of `Sgd`.
struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;  ///< Adds this times the parameter to its gradient.
  bool nesterov = false;    ///< Needs a momentum.
};

/// Gradient descent: b ← momentum·b + g, then p ← p − lr·b.
class Sgd : public Optimizer {
 public:
  explicit Sgd(const Parameters& parameters, const SgdOptions& options = {});

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  SgdOptions options_;
};

/// Options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;  ///< Adds this times the parameter to its gradient.
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< Each step first shrinks the parameter by lr times this.
};

/// Scales each element's step by running estimates of its gradient's mean and square.
class Adam : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {}) : Adam(parameters, options, false) {}

 protected:
  Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled_decay);

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  AdamOptions options_;
  bool decoupled_decay_;
};

/// Adam with the weight decay kept apart from the gradient.
class AdamW : public Adam {
 public:
  explicit AdamW(const Parameters& parameters, const AdamWOptions& options = {})
      : Adam(parameters, {options.lr, options.beta1, options.beta2, options.eps, options.weight_decay}, true) {}
};

}  // namespace pullback::optim
