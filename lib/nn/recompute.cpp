#include "pullback/recompute.hpp"

#include "core/node.hpp"

namespace pullback {

namespace {

class RecomputedFunction final : public detail::AnyFunction {
 public:
  explicit RecomputedFunction(nn::Activation inner) : inner_(std::move(inner)) {}

  std::shared_ptr<Part> duplicate() const override { return std::make_shared<RecomputedFunction>(inner_); }
  Tensor call(const Tensor& x) override {
    return detail::call_without_saving([&] { return inner_(x); });
  }
  nn::Module* module() override { return inner_ ? held().module() : nullptr; }
  detail::DeclaredClass module_class() const override { return held().module_class(); }
  bool captures() const override { return inner_ && held().captures(); }

 private:
  AnyFunction& held() const { return static_cast<AnyFunction&>(*detail::Access::member(inner_).part()); }

  nn::Activation inner_;
};

}  // namespace

nn::Activation recompute(const nn::Activation& activation) {
  return detail::Access::handle<nn::Activation>(std::make_shared<RecomputedFunction>(activation));
}

}  // namespace pullback
