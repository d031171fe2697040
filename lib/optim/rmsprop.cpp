// RMSprop (Tieleman and Hinton, 2012), and its centred form (Graves, 2013).
#include "core/option_checks.hpp"
#include "optim/update_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// The buffers are the mean square, then the momentum and the mean if they are in use.
template <bool has_momentum, bool is_centred>
struct RmsPropRule : UpdateRule<RmsPropRule<has_momentum, is_centred>, 1 + has_momentum + is_centred> {
  template <class V, class... Others>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p, V& mean_square, Others&... others) {
    const V lr = c[0], decay = c[1], alpha = c[2], rate = c[3], eps = c[4];
    [[maybe_unused]] const auto buffers = std::tie(others...);
    g = decayed(g, decay, p);
    V spread = root_of_squares(mean_square, alpha, rate, g, eps);
    if constexpr (is_centred) {
      V& mean = std::get < has_momentum ? 1 : 0 > (buffers);
      mean = flush_subnormal(hn::MulAdd(rate, hn::Sub(g, mean), mean));
      // √(root² − mean²) without the squares. Rounding could take it below 0.
      const V size = hn::Abs(mean);
      spread = hn::Mul(hn::Sqrt(larger(hn::Sub(spread, size), splat(g, 0))), hn::Sqrt(hn::Add(spread, size)));
    }
    V direction = hn::Div(g, hn::Add(spread, held_eps(eps)));
    if constexpr (has_momentum)
      direction = std::get<0>(buffers) = flush_subnormal(hn::MulAdd(c[5], std::get<0>(buffers), direction));
    p = hn::NegMulAdd(lr, direction, p);
  }
};

template <int variant>
using RmsPropVariant = RmsPropRule<variant % 2 == 1, variant / 2 == 1>;

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::optim {

using namespace detail;

namespace {

std::vector<std::string> buffer_names(const RmsPropOptions& options) {
  std::vector<std::string> names{"square_avg"};
  if (options.momentum != 0) names.emplace_back("momentum_buffer");
  if (options.centered) names.emplace_back("grad_avg");
  return names;
}

template <int variant>
constexpr UpdateKernels kernels_of = PULLBACK_UPDATE_KERNELS(RmsPropVariant<variant>);

}  // namespace

RmsProp::RmsProp(const Parameters& parameters, const RmsPropOptions& options)
    : Optimizer(parameters, options.lr, buffer_names(options)), options_(options) {
  check_below_one("RmsProp", "alpha", options.alpha);
  check_not_negative("RmsProp", "eps", options.eps);
  check_not_negative("RmsProp", "weight_decay", options.weight_decay);
  check_not_negative("RmsProp", "momentum", options.momentum);
}

std::string RmsProp::description() const {
  return sentence("RmsProp(alpha ", options_.alpha, ", eps ", options_.eps, ", weight_decay ", options_.weight_decay,
                  ", momentum ", options_.momentum, options_.centered ? ", centered)" : ")");
}

void RmsProp::update(Slot& slot, const Tensor& gradient) { fused_update(RmsProp::fused(slot), slot, gradient); }

FusedUpdate RmsProp::fused(const Slot& slot) const {
  static constexpr std::array variants{kernels_of<0>, kernels_of<1>, kernels_of<2>, kernels_of<3>};
  return {&variants[(options_.momentum != 0 ? 1 : 0) + (options_.centered ? 2 : 0)],
          {slot.lr, slot.weight_decay.value_or(options_.weight_decay), options_.alpha, 1 - options_.alpha, options_.eps,
           options_.momentum}};
}

}  // namespace pullback::optim
#endif
