// The step shrinks until the answer is clear. Curvature and nearby corners fade with it, while a wrong slope and a
// corner at the point itself stay. It stops as soon as it can, since rounding grows and would hide a wrong slope.
#include "inspect/finite_differences.hpp"

#include <algorithm>
#include <cmath>

namespace pullback::detail {
namespace {

struct Estimate {
  Estimate(const Slope& slope, double step) {
    const auto rise = [&](double distance) { return slope.function(distance) - slope.value; };
    const double ahead = rise(step), far_ahead = rise(2 * step), behind = rise(-step), far_behind = rise(-2 * step);
    left = (far_behind - 4 * behind) / (2 * step);
    right = (4 * ahead - far_ahead) / (2 * step);
    central = (8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * step);
    jump = std::abs(right - left);
    error = std::abs(central - slope.claimed);
    const double scale = std::max(slope.scale, std::abs(central));
    allowed = slope.tolerance * scale + 2 * slope.rounding / step;
    is_smooth = jump <= 1e-3 * scale + 8 * slope.rounding / step;
  }

  Judgement as(Verdict verdict) const { return {verdict, central, left, right}; }

  double left, right, central, jump, error, allowed;
  bool is_smooth;
};

}  // namespace

Judgement judge(const Slope& slope) {
  Estimate coarse(slope, slope.step);
  if (std::isnan(slope.claimed)) return coarse.as(Verdict::fail);
  if (coarse.is_smooth && coarse.error <= coarse.allowed) {
    if (coarse.error <= std::max(slope.scale, std::abs(coarse.central)) / 1000) return coarse.as(Verdict::pass);
    // Only the allowance for rounding let it through. Longer steps see past that.
    const Estimate wide(slope, 32 * slope.step), wider(slope, 64 * slope.step);
    const bool is_clear = wider.is_smooth && wider.error > wider.allowed + 10 * wider.jump &&
                          std::abs(wide.central - wider.central) <= wider.error / 10;
    Judgement judgement = is_clear ? wider.as(Verdict::fail) : coarse.as(Verdict::pass);
    judgement.hidden_below = is_clear ? 0 : wider.allowed;
    return judgement;
  }
  for (const double shrink : {1e-2, 1e-4, 1e-6}) {
    const Estimate fine(slope, slope.step * shrink);
    const double change = std::isfinite(coarse.central) ? std::abs(fine.central - coarse.central) : 0;
    const bool was_clear = coarse.is_smooth && coarse.error > coarse.allowed + 10 * coarse.jump;
    if (was_clear && change <= fine.allowed + coarse.error / 10) return coarse.as(Verdict::fail);

    const bool smooth = fine.is_smooth || fine.jump <= coarse.jump / 20;
    if (smooth && fine.error <= fine.allowed + change / 1000) return fine.as(Verdict::pass);
    if (fine.is_smooth && coarse.is_smooth && change <= fine.allowed) return fine.as(Verdict::fail);
    if (!smooth && std::abs(fine.jump - coarse.jump) <= coarse.jump / 10) {
      // At a corner, any slope between the two sides' is fair.
      const double margin = fine.allowed + fine.jump / 1000;
      const bool between = slope.claimed >= std::min(fine.left, fine.right) - margin &&
                           slope.claimed <= std::max(fine.left, fine.right) + margin;
      return fine.as(between ? Verdict::kink : Verdict::fail);
    }
    coarse = fine;
  }
  // What is left has a jump, or stands at the edge of the function's domain.
  const bool sides_agree = coarse.jump < std::abs(coarse.central) / 2;
  return coarse.as(coarse.is_smooth || (sides_agree && coarse.error > 2 * coarse.jump) ? Verdict::fail : Verdict::kink);
}

}  // namespace pullback::detail
