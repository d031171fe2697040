// The table in docs/device.md of what a device refuses, and the column on devices in docs/compile.md.
//
// DeviceOps.EachOpHasAFormOrAnExpansion shows that the op registry holds nothing more to refuse.
#include "support/manual.hpp"

#include <pullback/real.hpp>

#include "device/test_device.hpp"
#include "support/jit_fallbacks.hpp"

namespace pullback::test {
namespace {

std::string error_on_device(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  const OnDevice on_device([&](const Tensors& inputs) { return Tensors{function(inputs[0])}; });
  return error_from([&] { on_device({x}); });
}

std::string error_of_sparse_solve(std::int64_t rows) {
  const SparseTensor identity = sparse_from_dense(eye(rows));
  return error_on_device([&](const Tensor& b) { return solve(identity, b); }, ones({rows}));
}

/// The first of two members, whose partner always does just what it does.
class MirroredTeam final : public Team {
 public:
  int rank() const override { return 0; }
  int size() const override { return 2; }
  void meet() override {}
  void sum(std::span<double> values) override {
    for (double& value : values) value *= 2;
  }
  void broadcast(std::string& /*bytes*/) override {}
  [[noreturn]] void abort(const std::string& reason) override { throw Error(reason); }
};

void fit_batch_norm_in_team() {
  MirroredTeam team;
  const nn::BatchNorm model(2);
  optim::Sgd sgd(model.parameters());
  Rng rng{1};
  fit([&](const Tensor& x) { return mean(square(model(x))); }, {randn({8, 2}, rng)}, sgd,
      {.progress = false, .team = &team, .model = &model, .device = test_device()});
}

void fit_single_samples() {
  const Parameter w = parameter(ones({2}));
  optim::Sgd sgd({w});
  fit([&](std::size_t i) { return w[i]; }, Dataset::indices(2), sgd, {.progress = false, .device = test_device()});
}

void step_custom_optimizer() {
  const Parameter w = parameter(ones({}));
  PlainDescent descent({w});
  const auto step = [](PlainDescent& optimizer, const Parameter& p) { optimizer.step(square(p).backward()); };
  jit(step, {.device = test_device()})(descent, w);
}

Tensor draw_from_new_generator(const Tensor& x) {
  const nn::Generator generator;
  return x + rand({}, generator.source());
}

Tensor make_buffer(const Tensor& x) { return nn::Buffer(2 * x).value(); }

void profile_on_device() {
  jit([](const Tensor& x) { return -x; }, {.device = test_device()}).profile(ones({}));
}

/// Each error that speaks of a device, but those of the client, which are about plugins.
std::vector<manual::Message> device_refusals_in_source() {
  std::vector<manual::Message> messages = manual::messages_after({" fail("}, manual::sources_in("lib"));
  std::erase_if(messages, [](const manual::Message& message) {
    const bool is_about_options = message.mentions("Device::with");
    const bool is_about_data = message.mentions("failed on the device but not on the CPU");
    const bool is_invariant = message.mentions("are not a C++ number");  // No public function can break it.
    const bool is_refusal = message.mentions("device") && !is_about_options && !is_about_data && !is_invariant;
    return !is_refusal || message.path.starts_with("lib/device/");
  });
  return messages;
}

TEST(DeviceManual, ListsEachRefusal) {
  const CustomOp first = custom_op({.name = "first", .kernel = [](auto y, const auto& x) { y[0] = x[0][0]; }});
  const real::RowOp doubled = real::op("doubled", [](auto x) { return 2 * x[0]; });
  const std::vector<manual::Outcome> outcomes{
      {"runs only on the CPU", error_on_device([&](const Tensor& x) { return first(x); }, ones({1}))},
      {"runs only on the CPU", error_on_device([&](const Tensor& x) { return doubled(x); }, ones({2, 1}))},
      {"defines a custom op", error_from(fit_batch_norm_in_team)},
      {"a sparse solve of more than 256 rows", error_of_sparse_solve(257)},
      {"cannot run on a device, since it", error_on_device(make_buffer, ones({}))},
      {"steps a custom optimizer", error_from(step_custom_optimizer)},
      {"Make it once, outside", error_on_device(draw_from_new_generator, ones({}))},
      {"takes one sample's number", error_from(fit_single_samples)},
      {"times the CPU's kernels", error_from(profile_on_device)},
  };
  const std::string section = manual::section("device.md", "What a device refuses");
  manual::expect_agreement(manual::quoted_in(manual::column(section, "The error says")), outcomes,
                           device_refusals_in_source());
}

TEST(DeviceManual, SaysWhichFallbacksOfJitThrow) {
  const std::string section = manual::section("compile.md", "What it cannot replay");
  const std::vector<std::string> reasons = manual::column(section, "The reason says");
  const std::vector<std::string> on_device = manual::column(section, "On a device");
  ASSERT_EQ(reasons.size(), on_device.size());
  for (const JitFallback& fallback : jit_fallbacks()) {
    SCOPED_TRACE(fallback.quoted);
    const auto row = std::ranges::find(reasons, "`" + fallback.quoted + "`");
    ASSERT_NE(row, reasons.end());
    const std::string& listed = on_device[static_cast<std::size_t>(row - reasons.begin())];

    std::string report;
    const std::string error = error_from([&] { report = fallback.report({.device = test_device()}); });
    if (listed == "Throws") {
      EXPECT_THAT(error, AllOf(HasSubstr("cannot run on a device"), HasSubstr(fallback.quoted)));
    } else {
      EXPECT_EQ(listed, "Runs");
      EXPECT_EQ(error, "no error");
      EXPECT_THAT(report, HasSubstr("direct calls 0 "));
    }
  }
}

}  // namespace
}  // namespace pullback::test
