// Every op at a size that threads share. The survey has such a case for each, as coverage_test.cpp makes sure.
#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"
#include "survey/cases.hpp"

namespace pullback::test {
namespace {

/// The value, and the gradients of a weighted sum of it.
Tensors results_of(const survey::Work& work, const Tensors& inputs) {
  Tensors results{work.apply(inputs)};
  if (!results[0].tracked()) return results;
  Rng rng{2};
  const Gradients gradients = sum(results[0] * randn(results[0].shape(), rng)).backward();
  Tensors learners = work.module != nullptr ? values_of(work.module->parameters()) : Tensors();
  learners.insert(learners.end(), inputs.begin(), inputs.end());
  for (const Tensor& learner : learners) {
    if (learner.tracked() && gradients.contains(learner)) results.push_back(gradients[learner]);
  }
  return results;
}

class LargeOps : public testing::TestWithParam<std::size_t> {
 public:
  static constexpr std::size_t parts = 8;
};

TEST_P(LargeOps, HaveTheSameBitsOnOneThreadAndSixteen) {
  const ScratchFolder folder;
  const survey::Cases cases = survey::all_cases();
  for (std::size_t i = GetParam(); i < cases.size(); i += parts) {
    if (cases[i].sort == survey::Sort::effect) continue;
    const auto results_on = [&](int count) {
      const ThreadCount threads(count);
      survey::Draw draw(Rng(i), true, folder.path(""));
      draw.scale = 0.2;
      survey::Work work = cases[i].make(draw);
      for (Tensor& input : work.inputs) input = is_float(input.dtype()) ? variable(input) : input;
      return results_of(work, work.inputs);
    };
    EXPECT_TRUE(same_bits(results_on(16), results_on(1))) << cases[i].name;
  }
}

INSTANTIATE_TEST_SUITE_P(, LargeOps, testing::Range<std::size_t>(0, LargeOps::parts));

}  // namespace
}  // namespace pullback::test
