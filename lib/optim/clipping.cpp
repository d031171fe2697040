#include <cmath>

#include "autodiff/gradient_table.hpp"
#include "core/settings.hpp"
#include "pullback/pullback.hpp"

namespace pullback::optim {

using namespace detail;

double clip_grad_norm(Gradients& gradients, double max_norm) {
  check_not_negative("clip_grad_norm", "max_norm", max_norm);
  double total = 0;
  for (const auto& entry : GradientTable::entries(gradients)) {
    const double own = norm(entry.gradient).item();
    total = std::hypot(total, std::isinf(own) ? norm(entry.gradient.to(f64)).item() : own);
  }
  // The 1e-6 is PyTorch's.
  if (std::isfinite(total) && total + 1e-6 > max_norm) gradients *= max_norm / (total + 1e-6);
  return total;
}

void clip_grad_value(Gradients& gradients, double limit) {
  check_not_negative("clip_grad_value", "limit", limit);
  for (auto& entry : GradientTable::entries(gradients)) entry.gradient = clip(entry.gradient, -limit, limit);
}

}  // namespace pullback::optim
