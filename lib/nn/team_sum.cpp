#include "nn/team_sum.hpp"

#include "core/failure.hpp"
#include "core/modes.hpp"
#include "nn/team_share.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

namespace {

/// `number` says which sum this is, so that members that have lost step are found.
Tensor numbered_sum(const Tensor& own, std::int64_t number) {
  Team& team = modes.share->team;
  const auto tag = static_cast<double>(number);
  return custom_op({
      .name = "team_sum",
      .kernel =
          [&team, tag](std::span<double> total, const KernelInputs<double>& x) {
            std::vector<double> values(x[0].begin(), x[0].end());
            values.insert(values.end(), {tag, tag * tag});
            team.sum(values);
            if (values.end()[-2] != tag * team.size() || values.back() != tag * tag * team.size())
              fail("BatchNorm", "the members of a team must run the same layers in the same order");
            std::copy_n(values.begin(), total.size(), total.begin());
          },
      // The loss is the sum of the members' losses, and each of those reads the total.
      .derivative = [number](const Tensor& g, const std::vector<Tensor>&,
                             const Tensor&) { return std::vector{numbered_sum(g, -number)}; },
  })(own);
}

}  // namespace

Tensor team_sum(const Tensor& own) {
  const std::int64_t number = ++modes.share->sums;
  return numbered_sum(modes.share->rows == 0 ? 0 * own : own, number);
}

}  // namespace pullback::detail
