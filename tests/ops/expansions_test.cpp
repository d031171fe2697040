// A device, an export and a higher derivative may each use a fused op's expansion in place of its kernel.
#include "core/op.hpp"
#include "ops/support/results.hpp"
#include "program/tracer.hpp"
#include "support/special_values.hpp"

namespace pullback::test {
namespace {

testing::AssertionResult keeps_selected_zeros(const Tensor& found, const Tensor& expected) {
  const auto is_selected = [](const Tensor& x) { return pow(x.to(f64), -1) == -infinity; };
  const Values lost = (is_selected(expected) & !is_selected(found)).to_vector<double>();
  const auto first = std::ranges::find(lost, 1);
  if (first == lost.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "element " << first - lost.begin() << " is not a selected zero";
}

/// Runs each op, and holds its expansion to the result.
class ExpansionCheck final : public detail::Recorder {
 public:
  void record(detail::Node& result, detail::Inputs inputs) override {
    detail::evaluate(result, inputs);
    if (!detail::has_expansion(*result.op)) return;
    const detail::ModeScope plain({.tracking = false});
    const Tensor kernel = *detail::Borrowed(&result);
    Tensors parts;
    const std::string error = error_from([&] { parts = detail::expansion_of(result, inputs); });
    if (parts.empty() && failures.empty()) failures = detail::sentence(result.op->name, " threw: ", error);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Tensor expected = detail::is_tuple(result) ? detail::results_of(kernel, inputs)[i] : kernel;
      auto agrees = near_in_any_order(parts[i], expected, 1e-4);
      if (agrees && result.has(detail::trait::selective)) agrees = keeps_selected_zeros(parts[i], expected);
      if (!agrees && failures.empty()) failures = detail::sentence(result.op->name, ": ", agrees.message());
    }
  }

  std::string failures;
};

TEST_P(EveryOp, HasExpansionsThatAgreeAtSpecialValues) {
  for (int trial = 0; const Tensors& x : trials_at_special_values(GetParam())) {
    ExpansionCheck check;
    const detail::ModeGuard scope(detail::modes.recorder, &check);
    error_from([&] { value_and_gradients(GetParam(), x); });  // Some ops refuse such values.
    EXPECT_EQ(check.failures, "") << "trial " << trial;
    ++trial;
  }
}

}  // namespace
}  // namespace pullback::test
