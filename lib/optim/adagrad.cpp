// Adagrad (Duchi, Hazan and Singer, 2011).
#include "core/option_checks.hpp"
#include "optim/update_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct AdagradRule : UpdateRule<AdagradRule, 1> {
  template <class V>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p, V& squares) {
    const V lr = c[0], decay = c[1], start = c[2], eps = c[3];
    g = decayed(g, decay, p);
    squares = hn::Add(squares, start);
    const V root = root_of_squares(squares, splat(g, 1), splat(g, 1), g, eps);
    p = hn::NegMulAdd(lr, hn::Div(g, hn::Add(root, held_eps(eps))), p);
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::optim {

using namespace detail;

Adagrad::Adagrad(const Parameters& parameters, const AdagradOptions& options)
    : Optimizer(parameters, options.lr, {"sum"}), options_(options) {
  check_not_negative("Adagrad", "lr_decay", options.lr_decay);
  check_not_negative("Adagrad", "weight_decay", options.weight_decay);
  check_not_negative("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
  check_not_negative("Adagrad", "eps", options.eps);
}

std::string Adagrad::description() const {
  return sentence("Adagrad(lr_decay ", options_.lr_decay, ", weight_decay ", options_.weight_decay,
                  ", initial_accumulator_value ", options_.initial_accumulator_value, ", eps ", options_.eps, ")");
}

bool Adagrad::takes_rows(const Slot& slot, bool is_held_as_rows) const {
  const bool changes_all = slot.weight_decay.value_or(options_.weight_decay) != 0 ||
                           (slot.steps == 0 && options_.initial_accumulator_value != 0);
  return is_held_as_rows && !changes_all && typeid(*this) == typeid(Adagrad);
}

void Adagrad::update(Slot& slot, const Tensor& gradient) { fused_update(Adagrad::fused(slot), slot, gradient); }

FusedUpdate Adagrad::fused(const Slot& slot) const {
  static constexpr UpdateKernels rule = PULLBACK_UPDATE_KERNELS(AdagradRule);
  return {&rule,
          {slot.lr / (1 + static_cast<double>(slot.steps - 1) * options_.lr_decay),
           slot.weight_decay.value_or(options_.weight_decay), slot.steps == 1 ? options_.initial_accumulator_value : 0,
           options_.eps}};
}

}  // namespace pullback::optim
#endif
