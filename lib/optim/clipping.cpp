#include <cmath>

#include "autodiff/gradient_table.hpp"
#include "core/settings.hpp"
#include "pullback/pullback.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

PoolVector<Tensor*> to_clip(Gradients& gradients, std::string_view caller, std::string_view name, double limit) {
  if (!(limit >= 0)) fail(caller, name, " must not be negative or NaN, but is ", limit);
  auto& entries = GradientTable::entries(gradients);
  const bool has_parameter = std::ranges::any_of(entries, is_parameter, &GradientTable::Entry::identity);
  PoolVector<Tensor*> chosen;
  for (auto& entry : entries) {
    if (has_parameter && !is_parameter(entry.identity)) continue;
    entry = GradientTable::with_distinct_rows(entry);
    chosen.push_back(&entry.gradient);
  }
  return chosen;
}

}  // namespace

double clip_grad_norm(Gradients& gradients, double max_norm) {
  const PoolVector<Tensor*> chosen = to_clip(gradients, "clip_grad_norm", "max_norm", max_norm);
  double total = 0;
  for (const Tensor* gradient : chosen) {
    const double own = norm(*gradient).item();
    total = std::hypot(total, std::isinf(own) ? norm(gradient->to(f64)).item() : own);
  }
  // The 1e-6 is PyTorch's.
  if (!std::isfinite(total) || total + 1e-6 <= max_norm) return total;
  for (Tensor* gradient : chosen) *gradient *= max_norm / (total + 1e-6);
  return total;
}

void clip_grad_value(Gradients& gradients, double limit) {
  for (Tensor* gradient : to_clip(gradients, "clip_grad_value", "limit", limit))
    *gradient = clip(*gradient, -limit, limit);
}

}  // namespace pullback::optim
