// The tables in docs/compile.md of what jit refuses, and of what it cannot replay.
#include "support/manual.hpp"

#include "support/jit_fallbacks.hpp"

namespace pullback::test {
namespace {

void use_tensor_kept_from_vmap() {
  static Tensor kept;
  vmap([](const Tensor& x) { return kept = x; })(ones({2}));
  jit([](const Tensor& x) { return x + kept; })(ones({}));
}

void step_global_optimizer() {
  static const Parameter w = parameter(ones({}));
  static optim::Sgd sgd({w});
  jit([] { sgd.step(square(w).backward()); })();
}

void draw_from_global_rng() {
  static Rng rng{1};
  jit([] { return rand({}, rng); })();
}

void read_clipped_norm() {
  const auto norm_of = [](const Parameter& w) {
    Gradients gradients = square(w).backward();
    return scalar(optim::clip_grad_norm(gradients, 1));
  };
  jit(norm_of)(parameter(ones({})));
}

// The audit of the second call would take the change without an error, so it comes later.
void change_global_between_audits() {
  static double factor;
  factor = 1;
  const auto scaled = jit([](const Tensor& x) { return factor * x; });
  for (int call = 0; call < 3; ++call) scaled(ones({}));
  factor = 2;
  for (int call = 0; call < 10'000; ++call) scaled(ones({}));
}

TEST(JitManual, ListsEachError) {
  const std::vector<manual::Outcome> outcomes{
      {"reads the elements of", error_from([] { jit([](const Tensor& x) { return scalar(x.item()); })(ones({})); })},
      {"reads random bits", error_from([] { jit([](Rng& rng) { return full({}, rng() % 2); })(Rng{1}); })},
      {"an Rng that a replay could not advance", error_from(draw_from_global_rng)},
      {"an optimizer that is not among its arguments", error_from(step_global_optimizer)},
      {"the number that clip_grad_norm returns", error_from(read_clipped_norm)},
      {"kept from an earlier trace", error_from(use_tensor_kept_from_vmap)},
      {"does not do what it did when it was traced", error_from(change_global_between_audits)},
  };
  const std::string section = manual::section("compile.md", "What it refuses");
  manual::expect_agreement(manual::quoted_in(manual::column(section, "The error says")), outcomes,
                           manual::messages_after({"fail(\"jit\",", "throw StaleTrace("}, manual::sources_in("lib")));
}

/// The reasons that end a trace or forgo one, and the names of the settings whose use ends one.
std::vector<manual::Message> fallback_reasons_in_source() {
  std::vector<manual::Message> reasons =
      manual::messages_after({"give_up(", "note_side_effect(", "because = ", "call_directly(", "count_direct_call(",
                              " Setting<", "has_capturing_stage = "},
                             manual::sources_in("lib"));
  for (const manual::Message& returned : manual::messages_after({" return "}, manual::sources_in("lib/jit"))) {
    // The cache returns its reasons for not tracing. The folder's other functions return reports.
    if (returned.path.ends_with("/trace_cache.cpp")) reasons.push_back(returned);
  }
  return reasons;
}

TEST(JitManual, ListsEachReasonForADirectCall) {
  std::vector<manual::Outcome> outcomes;
  for (const JitFallback& fallback : jit_fallbacks()) outcomes.push_back({fallback.quoted, fallback.report({})});
  const std::string section = manual::section("compile.md", "What it cannot replay");
  manual::expect_agreement(manual::quoted_in(manual::column(section, "The reason says")), outcomes,
                           fallback_reasons_in_source());
}

}  // namespace
}  // namespace pullback::test
