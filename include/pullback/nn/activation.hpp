/// @file
/// @ingroup topic_modules
/// A function or layer that a module is given.
#pragma once

#include <functional>
#include <pullback/detail/signatures.hpp>
#include <pullback/nn/module.hpp>

namespace pullback::detail {

/// What an `Activation` holds.
struct AnyFunction : Part {
  virtual Tensor call(const Tensor& x) = 0;
  /// Null for a plain function.
  virtual nn::Module* module() = 0;
  /// That of `module()`.
  virtual DeclaredClass module_class() const = 0;
  /// Whether it is a function with data of its own, which may lead to anything.
  virtual bool captures() const = 0;
};

template <class Function>
struct HeldFunction final : AnyFunction {
  using Held = std::remove_cvref_t<std::unwrap_reference_t<Function>>;

  explicit HeldFunction(Function given) : function(std::move(given)) {}

  std::shared_ptr<Part> duplicate() const override { return std::make_shared<HeldFunction>(function); }
  Tensor call(const Tensor& x) override { return function(x); }
  nn::Module* module() override {
    if constexpr (std::derived_from<Held, nn::Module>) return &const_cast<Held&>(static_cast<const Held&>(function));
    return nullptr;
  }
  DeclaredClass module_class() const override {
    if constexpr (std::derived_from<Held, nn::Module>) return declared_class<Held>;
    return {};
  }
  bool captures() const override { return !std::derived_from<Held, nn::Module> && !captures_nothing<Function>(); }

  Function function;
};

}  // namespace pullback::detail

namespace pullback::nn {

/// Any function of one tensor, such as `pb::tanh`, or a layer. A module that is given a layer in this way lists its
/// parts and sets its mode. Copies hold the same function or layer.
class Activation {
 public:
  /// An empty activation, which holds no function.
  Activation() = default;
  /// An empty activation, so that `nullptr` can stand for none.
  Activation(std::nullptr_t) {}

  /// Holds a function or a layer. A null function pointer gives an empty activation. A compiled or transformed module
  /// does not compile here, since it would hide its parameters.
  template <class Function>
  requires(!std::same_as<Function, Activation> && std::is_invocable_r_v<Tensor, Function&, const Tensor&>)
      Activation(Function function) {
    static_assert(
        !requires { requires std::derived_from<typename Function::Original, Module>; },
        "a compiled or transformed module would hide its parameters. Do that to the whole model instead");
    if constexpr (requires { function == nullptr; } && !std::is_empty_v<Function>) {
      if (function == nullptr) return;
    }
    member_ = detail::Member(std::make_shared<detail::HeldFunction<Function>>(std::move(function)));
  }

  /// Whether it holds a function or a layer.
  explicit operator bool() const { return member_.part() != nullptr; }
  /// Applies the function or layer to `x`. Throws if it is empty.
  Tensor operator()(const Tensor& x) const;

  /// The layer that it holds. Throws if it holds a function, or a layer of another class.
  template <std::derived_from<Module> Kind>
  Kind& as() const {
    Kind* layer = dynamic_cast<Kind*>(held().module());
    if (layer == nullptr) refuse_kind(typeid(Kind));
    return *layer;
  }

 private:
  friend struct detail::Access;

  detail::AnyFunction& held() const {
    if (!*this) refuse_empty();
    return static_cast<detail::AnyFunction&>(*member_.part());
  }
  [[noreturn]] static void refuse_empty();
  [[noreturn]] static void refuse_kind(const std::type_info& kind);

  detail::Member member_;
};

}  // namespace pullback::nn
