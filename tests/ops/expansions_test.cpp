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
    const Tensors parts = detail::expansion_of(result, inputs);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Tensor expected = result.op->several == nullptr ? kernel : part_of(kernel, inputs, i);
      auto agrees = near_in_any_order(parts[i], expected, 1e-4);
      if (agrees && result.has(detail::trait::selective)) agrees = keeps_selected_zeros(parts[i], expected);
      if (!agrees && failures.empty()) failures = detail::sentence(result.op->name, ": ", agrees.message());
    }
  }

  std::string failures;

 private:
  static Tensor part_of(const Tensor& joined, detail::Inputs inputs, std::size_t number) {
    const detail::Node& node = detail::node_of(joined);
    const auto shapes = node.op->several->shapes(node.attributes, inputs);
    std::int64_t first = 0;
    for (std::size_t i = 0; i < number; ++i) first += detail::checked_size(shapes[i], "test");
    return reshape(narrow(joined, 0, first, detail::checked_size(shapes[number], "test")), shapes[number]);
  }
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
