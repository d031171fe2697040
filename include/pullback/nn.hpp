/// @file
/// Modules: models that own their parameters.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <pullback/ops/pointwise.hpp>
#include <pullback/parameter.hpp>
#include <pullback/random.hpp>
#include <string>
#include <utility>
#include <vector>

namespace pullback::nn {

/// A set of named parameters. Copies of a module share their parameters.
class Module {
 public:
  Module() = default;
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// Its own and its children's, each once, in the order added.
  Parameters parameters() const;
  /// With dotted names such as "encoder.0.weight". A shared parameter is listed under each of its names.
  const std::vector<std::pair<std::string, Parameter>>& named_parameters() const { return parameters_; }

  /// Freezes or unfreezes every parameter.
  void freeze() const;
  void unfreeze() const;

 protected:
  /// Makes a parameter that belongs to this module. Throws if the name is taken.
  Parameter add_parameter(const std::string& name, const Tensor& value);
  /// Shares one that exists.
  Parameter add_parameter(const std::string& name, const Parameter& parameter);

  /// Lists the child's parameters under `name`, and returns the child to be stored.
  template <std::derived_from<Module> Child>
  Child add_module(const std::string& name, Child child) {
    adopt(name, child);
    return child;
  }

 private:
  void adopt(const std::string& name, const Module& child);

  std::vector<std::pair<std::string, Parameter>> parameters_;
};

/// A module that maps one tensor to another.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) const = 0;
  Tensor operator()(const Tensor& x) const { return forward(x); }
};

/// Any function of one tensor, such as `pb::tanh`.
using Activation = std::function<Tensor(const Tensor&)>;

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;
  DType dtype = f32;
};

/// x Wᵀ + b, from [..., inputs] to [..., outputs]. Both start uniform within ±1/√inputs.
class Linear : public Layer {
 public:
  Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  Parameter weight;  ///< [outputs, inputs]
  Parameter bias;    ///< [outputs], or a placeholder if there is none.
};

/// Layers and functions, applied in turn. A layer's parameters are named by its position: "0.weight".
class Sequential : public Layer {
 public:
  Sequential() = default;
  template <std::convertible_to<Activation>... Stages>
  explicit Sequential(Stages... stages) {
    (append(std::move(stages)), ...);
  }

  template <std::convertible_to<Activation> Stage>
  void append(Stage stage) {
    if constexpr (std::derived_from<Stage, Module>) {
      stages_.emplace_back(add_module(std::to_string(stages_.size()), std::move(stage)));
    } else {
      stages_.emplace_back(std::move(stage));
    }
  }

  Tensor forward(const Tensor& x) const override;

 private:
  std::vector<Activation> stages_;
};

/// Options of `Mlp`.
struct MlpOptions {
  Activation activation = relu;    ///< After each layer but the last.
  Activation output_activation{};  ///< After the last, if given.
  DType dtype = f32;
};

/// A `Linear` layer for each width: `Mlp(13, {4, 8, 1}, rng)` maps [B, 13] to [B, 1].
class Mlp : public Sequential {
 public:
  Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options = {});
};

}  // namespace pullback::nn
