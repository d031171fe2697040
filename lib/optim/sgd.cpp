// Gradient descent with momentum (Polyak, 1964), and in Nesterov's form as Sutskever and others wrote it (2013).
#include "core/option_checks.hpp"
#include "optim/update_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct PlainDescent : UpdateRule<PlainDescent, 0> {
  template <class V>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p) {
    const V lr = c[0], decay = c[1];
    p = hn::Sub(p, hn::Mul(lr, decayed(g, decay, p)));
  }
};

struct MomentumDescent : UpdateRule<MomentumDescent, 1> {
  template <class V>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p, V& velocity) {
    const V lr = c[0], decay = c[1], momentum = c[2], nesterov = c[3];
    g = decayed(g, decay, p);
    velocity = flush_subnormal(hn::MulAdd(momentum, velocity, g));
    const V direction = hn::IfThenElse(hn::Gt(nesterov, splat(g, 0)), hn::MulAdd(momentum, velocity, g), velocity);
    p = hn::Sub(p, hn::Mul(lr, direction));
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::optim {

using namespace detail;

Sgd::Sgd(const Parameters& parameters, const SgdOptions& options)
    : Optimizer(parameters, options.lr, std::vector<std::string>(options.momentum != 0 ? 1 : 0, "momentum_buffer")),
      options_(options) {
  check_not_negative("Sgd", "momentum", options.momentum);
  check_not_negative("Sgd", "weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) fail("Sgd", "nesterov needs a momentum above 0");
}

std::string Sgd::description() const {
  return sentence("Sgd(momentum ", options_.momentum, ", weight_decay ", options_.weight_decay,
                  options_.nesterov ? ", nesterov)" : ")");
}

// A class that is derived from this one may have an update of its own.
bool Sgd::takes_rows(const Slot& slot, bool is_held_as_rows) const {
  return is_held_as_rows && options_.momentum == 0 && slot.weight_decay.value_or(options_.weight_decay) == 0 &&
         typeid(*this) == typeid(Sgd);
}

void Sgd::update(Slot& slot, const Tensor& gradient) { fused_update(Sgd::fused(slot), slot, gradient); }

FusedUpdate Sgd::fused(const Slot& slot) const {
  static constexpr UpdateKernels plain = PULLBACK_UPDATE_KERNELS(PlainDescent);
  static constexpr UpdateKernels with_momentum = PULLBACK_UPDATE_KERNELS(MomentumDescent);
  return {
      options_.momentum == 0 ? &plain : &with_momentum,
      {slot.lr, slot.weight_decay.value_or(options_.weight_decay), options_.momentum, options_.nesterov ? 1.0 : 0.0}};
}

}  // namespace pullback::optim
#endif
