// Every op that the library can apply has a case that tests it, and one that times it.
#include <set>

#include "core/op.hpp"
#include "program/tracer.hpp"
#include "support/op_table.hpp"
#include "support/scratch_folder.hpp"
#include "survey/cases.hpp"

namespace pullback::test {
namespace {

/// Notes each op, and runs it or hands it to the trace that is under way.
class OpsSeen final : public detail::Recorder {
 public:
  explicit OpsSeen(std::set<const detail::Op*>& ops)
      : ops_(ops), trace_(detail::modes.recorder), scope_(detail::modes.recorder, this) {}

  void record(detail::Node& result, detail::Inputs inputs) override {
    ops_.insert(result.op);
    if (trace_ != nullptr) return trace_->record(result, inputs);
    detail::evaluate(result, inputs);
    // Some ops are only ever part of an expansion, which other tests hold to this op's kernel.
    if (detail::has_expansion(*result.op)) detail::expansion_of(result, inputs);
  }
  void assigning(const std::shared_ptr<detail::Cell>& cell) override {
    if (trace_ != nullptr) trace_->assigning(cell);
  }
  bool only_measures() const override { return trace_ == nullptr; }

 private:
  std::set<const detail::Op*>& ops_;
  detail::Recorder* trace_;
  detail::ModeGuard<detail::Recorder*> scope_;
};

class Coverage {
 public:
  /// Notes the ops of the function and of two of its derivatives.
  void note(const std::function<Tensor(const Tensors&)>& function, const Tensors& x) {
    const OpsSeen seen(ops_);
    const Tensor result = function(x);
    Tensors tracked = x;
    std::erase_if(tracked, [](const Tensor& input) { return !input.tracked(); });
    if (!result.tracked() || tracked.empty()) return;
    Tensor loss = zeros({});
    for (const Tensor& gradient : grad(result, tracked, result)) loss = loss + probe(gradient);
    grad(loss, tracked);
  }

  /// Notes the ops that `jit` makes of the step.
  void note_traced(survey::NoisyStep& step, const Tensor& rows) {
    const auto traced = [](std::uintptr_t address, const Parameter& table, optim::Sgd& sgd, Rng& rng, const Tensor& x) {
      const OpsSeen seen(*std::bit_cast<std::set<const detail::Op*>*>(address));
      return survey::NoisyStep::take(table, sgd, rng, x);
    };
    const auto ops = reinterpret_cast<std::uintptr_t>(&ops_);
    jit(traced)(ops, step.table, step.sgd, step.rng, rows);
  }

  void expect_all(const char* lack) const {
    ASSERT_GT(detail::all_ops().size(), 50);
    for (const detail::Op* op : detail::all_ops()) {
      // Each check is the same op around another function, which is tested where its error is.
      const bool is_seen = op->is_check ? std::ranges::any_of(ops_, &detail::Op::is_check) : ops_.contains(op);
      const bool never_runs = op->kernel == nullptr && op->view == nullptr;
      EXPECT_TRUE(is_seen || never_runs) << op->name << lack;
    }
  }

 private:
  std::set<const detail::Op*> ops_;
};

/// An op that draws has no formula, so its case gives the mean and variance of its elements.
struct DrawCase {
  const char* name;
  Tensor (*draw)(Rng& rng);
  double mean, variance;
};

constexpr std::int64_t draws = 10'000;
const std::array<DrawCase, 5> draw_cases{{
    {"rand", [](Rng& rng) { return rand({draws}, rng); }, 0.5, 1.0 / 12},
    {"randn", [](Rng& rng) { return randn({draws}, rng); }, 0, 1},
    {"randint", [](Rng& rng) { return randint(1, 7, {draws}, rng); }, 3.5, 35.0 / 12},
    {"randperm", [](Rng& rng) { return narrow(randperm(2 * draws, rng), 0, 0, draws) / draws; }, 1, 1.0 / 3},
    {"multinomial",
     [](Rng& rng) {
       return multinomial(floats({1, 0, 3}), draws, rng, true);
     },
     1.5, 0.75},
}};

TEST(Draws, HaveTheirMeansAndVariances) {
  Rng rng{1};
  for (const DrawCase& row : draw_cases) {
    const Tensor x = row.draw(rng).to(f64);
    EXPECT_NEAR(mean(x).item(), row.mean, 4 * std::sqrt(row.variance / draws)) << row.name;
    EXPECT_NEAR(var(x).item(), row.variance, 0.06 * row.variance) << row.name;
  }
}

// Row 1 is read twice and row 2 once, so the gradient is [0, 2, 1], whose length is clipped from √5 to 1.
TEST(NoisyStep, DrawsClipsAndUpdatesEagerlyAndJitted) {
  survey::NoisyStep step(zeros({3, 1}, f64));
  const auto jitted = jit([](const Parameter& table, optim::Sgd& sgd, Rng& rng, const Tensor& x) {
    return survey::NoisyStep::take(table, sgd, rng, x);
  });
  const Tensor rows = tensor({1, 2, 1});
  Rng twin = step.rng;
  for (int call = 1; call <= 4; ++call) {
    const Tensor drawn = call == 1 ? survey::NoisyStep::take(step.table, step.sgd, step.rng, rows)
                                   : jitted(step.table, step.sgd, step.rng, rows);
    EXPECT_TRUE(same_bits(drawn, rand({3}, twin, f64)));
    const double unit = -0.1 * call / std::sqrt(5);
    EXPECT_TRUE(near(step.table, {0, 2 * unit, unit}, 1e-6));
  }
  EXPECT_REFUSED(jitted(step.table, step.sgd, step.rng, tensor({1, 2, 3})), "index 3");
}

TEST(OpTable, CoversEveryOp) {
  Coverage coverage;
  for (const OpCase& row : op_table()) {
    for (const DType dtype : {f32, f64}) coverage.note(row.apply, variables_of(row.inputs(), dtype, true));
  }
  Rng rng{1};
  for (const DrawCase& row : draw_cases) coverage.note([&](const Tensors&) { return row.draw(rng); }, {});
  survey::NoisyStep step(zeros({3, 1}));
  const auto eager = [&](const Tensors& x) { return survey::NoisyStep::take(step.table, step.sgd, step.rng, x[0]); };
  coverage.note(eager, {tensor({1, 2, 1})});
  coverage.note_traced(step, tensor({1, 2, 1}));
  coverage.expect_all(" has no case");
}

TEST(Survey, TimesEveryOp) {
  const ScratchFolder folder;
  Coverage coverage;
  for (const survey::Case& row : survey::all_cases()) {
    if (row.sort == survey::Sort::effect) continue;
    for (const DType dtype : {f32, f64}) {
      const DefaultDType scope(dtype);
      survey::Draw draw(Rng(1), false, folder.path(""));
      survey::Work work = row.make(draw);
      if (work.jitted_step != nullptr) {
        coverage.note_traced(*work.jitted_step, work.inputs.back());
        continue;
      }
      for (Tensor& input : work.inputs) input = is_float(input.dtype()) ? variable(input) : input;
      for (const Parameter& parameter : work.module != nullptr ? work.module->parameters() : Parameters())
        work.inputs.push_back(parameter);
      coverage.note(work.apply, work.inputs);
    }
  }
  coverage.expect_all(" has no timing case in bench/survey");
}

}  // namespace
}  // namespace pullback::test
