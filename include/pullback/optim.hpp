/// @file
/// @ingroup topic_optimizers
/// Update rules, and the interface through which to add one.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <pullback/gradients.hpp>
#include <pullback/operand.hpp>
#include <string>
#include <vector>

namespace pullback::detail {
struct FusedUpdate;
struct OptimizerAccess;
struct OptimizerState;
}  // namespace pullback::detail

namespace pullback::optim {

/// Computes a loss at the parameters' current values. It may return the loss, or the loss with its gradients.
using Closure = std::function<Evaluation()>;

/// Everything that an optimizer has learned, by name.
using State = std::map<std::string, Tensor>;

/// What an optimizer keeps for one parameter, as its `update` is shown it.
struct Slot {
  Parameter parameter;          ///< The parameter to update, by assigning to it.
  std::int64_t steps = 0;       ///< The number of updates, counting the one under way.
  std::vector<Tensor> buffers;  ///< One for each name given to the constructor. Zeros like the parameter at first.
  double lr = 0;                ///< The rate for the update under way.
  std::optional<double> weight_decay{};  ///< The weight decay of its group, if that replaces the optimizer's.
  std::optional<double> group_lr{};      ///< Its group's rate, as it was asked for.
  double reference_lr = 0;               ///< The optimizer's rate at which the group's rate is `group_lr`.
  double earlier_peak_lr = 0;            ///< The optimizer's highest rate before the group was added.
};

/// What a group of parameters does differently.
struct GroupOptions {
  /// The group's own learning rate. It keeps its ratio to the optimizer's rate, under `set_lr` and schedules. But a
  /// group that is added while that rate is below its highest so far, as in a warm-up, does not follow it back up.
  std::optional<double> lr{};
  std::optional<double> weight_decay{};  ///< The group's own weight decay, in place of the optimizer's.
};

/// The base of every optimizer. To add one, derive from it and write `update`.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer();

  /// Updates each parameter that has a gradient and is not frozen. The others, and their state, are left alone.
  /// Throws if there is no such parameter, or a gradient came through an outdated snapshot. Updates are never tracked.
  /// A step that throws leaves every parameter and its `Slot` as they were.
  void step(const Gradients& gradients);

  /// Takes one step on the loss that `closure` computes, and returns the loss from before the step.
  Tensor step(const Closure& closure);

  /// Gives these parameters their own settings, and adds any that the optimizer does not have.
  virtual void add_group(const Parameters& parameters, const GroupOptions& options = {});

  /// The parameters that it updates, each once, in the order given.
  const Parameters& parameters() const { return parameters_; }

  /// The current learning rate.
  double lr() const;
  /// Sets the learning rate for later steps. Throws unless it is finite and not negative.
  void set_lr(double lr);

  /// All that the optimizer has learned, by name. Later steps do not change the result.
  ///
  /// It has "lr", "peak_lr" and "epochs". For parameter i, it has `i.steps`, `i.<buffer name>`, the settings of its
  /// group, and `place/<its name>`, which holds i. A frozen parameter that was never updated has no buffers in it.
  virtual State state() const;

  /// Restores what `state()` gave. Parameters are matched by name, and those of one name by the order in which they
  /// were made. Throws, and changes nothing, if an entry is missing, extra, or of another shape or dtype.
  virtual void load_state(const State& state);

  /// The optimizer's kind and the options that `state()` lacks, such as `Sgd(momentum 0.9, ...)`. A checkpoint is
  /// loaded only into an optimizer with the same description. The default is the name of the class.
  virtual std::string description() const;

 protected:
  /// Starts with these parameters and this rate. `buffer_names` declares the tensors that the rule keeps for each
  /// parameter, such as a momentum. Throws if there are no parameters, or the rate is negative or not finite.
  Optimizer(const Parameters& parameters, double lr, std::vector<std::string> buffer_names = {});
  Optimizer(Optimizer&& other) noexcept;

  /// Gives `slot.parameter` and `slot.buffers` their next values.
  virtual void update(Slot& slot, const Tensor& gradient) = 0;

  /// Does the work of `step` for a closure: by default it calls that once, takes one step, and returns the loss.
  /// Override it for a method that evaluates the loss more than once in a step.
  virtual Tensor minimize(const Closure& closure);

  /// For each parameter, the i of its entries in `state`.
  std::vector<std::size_t> places_in(const State& state) const;

 private:
  friend struct detail::OptimizerAccess;

  /// Whether `update` is shown only some rows: those of a gradient that `is_held_as_rows`, or else those not all 0.
  virtual bool takes_rows(const Slot& /*slot*/, bool /*is_held_as_rows*/) const { return false; }
  /// What the `update` of a built-in rule does.
  virtual detail::FusedUpdate fused(const Slot& slot) const;

  Parameters parameters_;
  std::unique_ptr<detail::OptimizerState> state_;
};

/// Options of `Sgd`.
struct SgdOptions {
  double lr = 1e-3;         ///< The learning rate.
  double momentum = 0;      ///< The share of the last step's direction that is added to the gradient.
  double weight_decay = 0;  ///< Adds this times the parameter to its gradient.
  bool nesterov = false;    ///< Uses Nesterov's form of momentum. It needs a `momentum` above 0.
};

/// Gradient descent: b ← momentum·b + g, then p ← p − lr·b.
class Sgd : public Optimizer {
 public:
  /// Optimizes `parameters`. Throws if there are none, an option is negative, or `nesterov` has no momentum.
  explicit Sgd(const Parameters& parameters, const SgdOptions& options = {});
  std::string description() const override;

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  bool takes_rows(const Slot& slot, bool is_held_as_rows) const override;
  detail::FusedUpdate fused(const Slot& slot) const override;
  SgdOptions options_;
};

/// Options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;         ///< The learning rate.
  double beta1 = 0.9;       ///< The decay of the running mean of the gradient, in [0, 1).
  double beta2 = 0.999;     ///< The decay of the running mean of the squared gradient, in [0, 1).
  double eps = 1e-8;        ///< Added to the root of the mean square before dividing by it.
  double weight_decay = 0;  ///< Adds this times the parameter to its gradient.
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;            ///< The learning rate.
  double beta1 = 0.9;          ///< The decay of the running mean of the gradient, in [0, 1).
  double beta2 = 0.999;        ///< The decay of the running mean of the squared gradient, in [0, 1).
  double eps = 1e-8;           ///< Added to the root of the mean square before dividing by it.
  double weight_decay = 1e-2;  ///< Each step first shrinks the parameter by lr times this.
};

/// Scales each element's step by running estimates of its gradient's mean and square.
class Adam : public Optimizer {
 public:
  /// Optimizes `parameters`. Throws if there are none, an option is negative, or a beta is not below 1.
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {}) : Adam(parameters, options, false) {}
  std::string description() const override;

 protected:
  /// With `decoupled_decay`, the weight decay shrinks the parameter, as in `AdamW`, and is not added to the gradient.
  Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled_decay);

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  detail::FusedUpdate fused(const Slot& slot) const override;
  AdamOptions options_;
  bool decoupled_decay_;
};

/// Adam with the weight decay kept apart from the gradient.
class AdamW : public Adam {
 public:
  /// Optimizes `parameters`. Throws if there are none, an option is negative, or a beta is not below 1.
  explicit AdamW(const Parameters& parameters, const AdamWOptions& options = {})
      : Adam(parameters, {options.lr, options.beta1, options.beta2, options.eps, options.weight_decay}, true) {}
};

/// Options of `SparseAdam`.
struct SparseAdamOptions {
  double lr = 1e-3;      ///< The learning rate.
  double beta1 = 0.9;    ///< The decay of the running mean of the gradient, in [0, 1).
  double beta2 = 0.999;  ///< The decay of the running mean of the squared gradient, in [0, 1).
  double eps = 1e-8;     ///< Added to the root of the mean square before dividing by it.
};

/// Adam on only the rows that a step looked up, as in PyTorch: the other rows and their moments stay as they are.
/// Of a gradient that is not held as rows, it takes the rows that are not all 0. It has no weight decay.
class SparseAdam : public Optimizer {
 public:
  /// Optimizes `parameters`. Throws if there are none, an option is negative, or a beta is not below 1.
  explicit SparseAdam(const Parameters& parameters, const SparseAdamOptions& options = {});
  /// Gives these parameters their own rate, and adds any that are new. Throws if the group has a weight decay.
  void add_group(const Parameters& parameters, const GroupOptions& options = {}) override;
  std::string description() const override;

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  bool takes_rows(const Slot& slot, bool /*is_held_as_rows*/) const override { return !slot.parameter.shape().empty(); }
  detail::FusedUpdate fused(const Slot& slot) const override;
  SparseAdamOptions options_;
};

/// Options of `RmsProp`.
struct RmsPropOptions {
  double lr = 1e-2;         ///< The learning rate.
  double alpha = 0.99;      ///< The decay of the running mean of the squared gradient, in [0, 1).
  double eps = 1e-8;        ///< Added to the root of the mean square before dividing by it.
  double weight_decay = 0;  ///< Adds this times the parameter to its gradient.
  double momentum = 0;      ///< The share of the last step's direction that is added to this one's.
  bool centered = false;    ///< Scale by the gradient's running deviation, not its root mean square.
};

/// Divides each element's step by the running root mean square of its gradient.
class RmsProp : public Optimizer {
 public:
  /// Optimizes `parameters`. Throws if there are none, an option is negative, or `alpha` is not below 1.
  explicit RmsProp(const Parameters& parameters, const RmsPropOptions& options = {});
  std::string description() const override;

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  detail::FusedUpdate fused(const Slot& slot) const override;
  RmsPropOptions options_;
};

/// Options of `Adagrad`.
struct AdagradOptions {
  double lr = 1e-2;                      ///< The learning rate.
  double lr_decay = 0;                   ///< Update number t, from 1, has the rate lr / (1 + (t − 1) · lr_decay).
  double weight_decay = 0;               ///< Adds this times the parameter to its gradient.
  double initial_accumulator_value = 0;  ///< What each sum of squared gradients starts at.
  double eps = 1e-10;                    ///< Added to the root of the sum before dividing by it.
};

/// Divides each element's step by the root of the sum of its squared gradients.
class Adagrad : public Optimizer {
 public:
  /// Optimizes `parameters`. Throws if there are none, or an option is negative.
  explicit Adagrad(const Parameters& parameters, const AdagradOptions& options = {});
  std::string description() const override;

 private:
  void update(Slot& slot, const Tensor& gradient) override;
  bool takes_rows(const Slot& slot, bool is_held_as_rows) const override;
  detail::FusedUpdate fused(const Slot& slot) const override;
  AdagradOptions options_;
};

/// Options of `Lbfgs`.
struct LbfgsOptions {
  double lr = 1;                    ///< The first length that the line search tries.
  std::int64_t max_iter = 20;       ///< Iterations in one `step`.
  double tolerance_grad = 1e-7;     ///< Stop when no element of the gradient is larger.
  double tolerance_change = 1e-9;   ///< Stop when the loss, or every parameter, changes by less.
  std::int64_t history_size = 100;  ///< How many past iterations are kept to estimate the curvature.
};

/// A quasi-Newton method with a strong Wolfe line search. It needs `step(closure)`, and a loss that is the same on
/// every call. It has one rate for all parameters, so it takes no group options. Where the loss is not finite, or
/// throws an `Error`, it tries a shorter step.
class Lbfgs : public Optimizer {
 public:
  /// Optimizes `parameters` jointly, as one vector. Throws if there are none, or an option is out of range.
  explicit Lbfgs(const Parameters& parameters, const LbfgsOptions& options = {});
  std::string description() const override;

  /// Adds any of these parameters that are new, and forgets the past iterations. Throws if `options` sets anything.
  void add_group(const Parameters& parameters, const GroupOptions& options = {}) override;
  /// Keeps each element of one of its parameters within bounds, which broadcast to it and may be infinite. The next
  /// step first moves the parameter inside them. They are not part of the state.
  void bound(const Parameter& parameter, const Operand& low, const Operand& high);

  /// The state of any optimizer, and also "steps" and "changes": the remembered changes in the parameters and in the
  /// gradient, one in each row.
  State state() const override;
  void load_state(const State& state) override;

 private:
  struct Pair {
    Tensor step, change;
    double curvature;  ///< step · change
  };

  void update(Slot& slot, const Tensor& gradient) override;
  Tensor minimize(const Closure& closure) override;
  /// Among the elements that are `free`, or all for undefined.
  Tensor direction_from(const Tensor& gradient, const Tensor& free) const;

  LbfgsOptions options_;
  std::deque<Pair> history_;
  std::map<std::uint64_t, std::pair<Tensor, Tensor>> bounds_;  // By the parameter's identity.
};

/// The norm that `clip_grad_norm` found. It converts to a `double`.
class GradientNorm {
 public:
  /// A norm that is not known, since it was made while a function was traced.
  GradientNorm() = default;
  /// A norm that is known to be `value`.
  explicit GradientNorm(double value) : value_(value) {}

  /// The norm as a number. Throws if it is not known: a replay would go on using the first call's number.
  operator double() const;

 private:
  std::optional<double> value_;
};

/// Scales the parameters' gradients so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// If that is not finite, they are left as they are. Those of variables are passed over, unless there are no others.
GradientNorm clip_grad_norm(Gradients& gradients, double max_norm);

/// Clips each element of the parameters' gradients to ±`limit`. Those of variables are passed over, unless there are no
/// others.
void clip_grad_value(Gradients& gradients, double limit);

}  // namespace pullback::optim
