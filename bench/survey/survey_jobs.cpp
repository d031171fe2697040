#include <array>
#include <optional>

#include "cases.hpp"
#include "job.hpp"

namespace survey {
namespace {

/// How the first input is stored, and the view that gives its shape back.
struct Layout {
  const char* name;
  pb::Tensor (*stored)(const pb::Tensor& x);
  pb::Tensor (*view)(const pb::Tensor& stored, const pb::Shape& shape);
};

using S = const pb::Shape&;
constexpr std::array<Layout, 4> layouts{
    {{"plain", [](T x) { return x; }, [](T x, S) { return x; }},
     {"transposed", [](T x) { return pb::concat({pb::transpose(x)}, 0); }, [](T x, S) { return pb::transpose(x); }},
     {"sliced",
      [](T x) {
        return pb::concat({pb::slice(x, -1, 0, 1), x}, -1);
      },
      [](T x, S shape) { return pb::narrow(x, -1, 1, shape[-1]); }},
     {"broadcast", [](T x) { return pb::slice(x, 0, 0, 1) * 1; }, pb::broadcast_to}}};

const char* name_of(Sort sort) {
  if (sort == Sort::random) return "random";
  return sort == Sort::effect ? "effect" : "function";
}

Job job_of(const Case& row, Draw draw, pb::DType dtype, std::size_t layout_number) {
  const pb::DefaultDType scope(dtype);
  const Work work = row.make(draw);
  const bool takes_views =
      row.sort == Sort::function && work.inputs[0].rank() >= 2 && pb::is_float(work.inputs[0].dtype());
  const Layout layout = layouts[takes_views ? layout_number : 0];
  const pb::Shape shape = work.inputs.empty() ? pb::Shape{} : work.inputs[0].shape();

  Job job;
  Tensors leaves = work.inputs, learners;
  std::string sizes;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const std::string name(1, static_cast<char>('a' + i));
    sizes += pb::to_string(leaves[i].shape());
    if (i == 0) leaves[0] = layout.stored(leaves[0]);
    job.inputs["input." + name] = leaves[i];
    if (pb::is_float(leaves[i].dtype()) && row.sort != Sort::effect)
      learners.push_back(leaves[i] = pb::variable(leaves[i], name));
  }
  if (work.module != nullptr) {
    for (const auto& [name, value] : work.module->state()) job.inputs["state." + name] = value;
  }
  job.description = {{"torch", work.torch},           {"module", work.torch_module},   {"path", work.path},
                     {"layout", layout.name},         {"shape", pb::to_string(shape)}, {"sizes", sizes},
                     {"dtype", pb::to_string(dtype)}, {"sort", name_of(row.sort)}};

  const auto value = [=] {
    Tensors x = leaves;
    if (!x.empty()) x[0] = layout.view(x[0], shape);
    return work.apply(x);
  };
  if (row.sort == Sort::effect) {
    job.results = [=] { return Named{{"value", value()}}; };
    job.modes["once"] = value;
    return job;
  }
  job.modes["forward"] = [=] {
    std::optional<pb::NoGrad> guard;
    if (!work.takes_gradient) guard.emplace();
    value();
  };
  const pb::Tensor first = value();
  job.results = [first = first.detach()] { return Named{{"value", first}}; };
  if (!first.tracked()) return job;

  const pb::Tensor weights = job.inputs["weights"] = pb::randn(first.shape(), draw.rng, first.dtype());
  std::vector<std::pair<std::string, pb::Tensor>> wanted;
  for (const pb::Tensor& leaf : learners) wanted.emplace_back(leaf.name(), leaf);
  if (work.module != nullptr)
    wanted.insert(wanted.end(), work.module->named_parameters().begin(), work.module->named_parameters().end());
  job.modes["backward"] = [=] {
    const pb::Gradients gradients = pb::sum(value() * weights).backward();
    for (const auto& entry : wanted) static_cast<void>(gradients[entry.second]);
  };
  job.results = [=] {
    const pb::Tensor y = value();
    const pb::Gradients gradients = pb::sum(y * weights).backward();
    Named results{{"value", y}};
    for (const auto& [name, leaf] : wanted) results["gradient." + name] = gradients[leaf];
    return results;
  };
  return job;
}

}  // namespace

Jobs survey_jobs(std::uint64_t seed, const std::string& folder) {
  Jobs jobs;
  for (const Case& row : all_cases()) {
    // By name, so that a new case changes no other's sizes.
    pb::Rng rng{seed};
    for (const char letter : row.family + row.name) rng = rng.split(static_cast<std::uint64_t>(letter));
    const auto add = [&](const char* variant, bool is_large, pb::DType dtype, std::uint64_t layout) {
      jobs.emplace_back(
          text(row.family, "/", row.name, "/", variant),
          [=, draw = Draw(pb::Rng(rng()), is_large, folder)] { return job_of(row, draw, dtype, layout); });
    };
    add("small", false, rng() % 2 == 0 ? pb::f32 : pb::f64, 0);
    add("f32", true, pb::f32, 0);
    if (row.sort == Sort::function) add("f32_view", true, pb::f32, 1 + rng() % 3);
    add("f64", true, pb::f64, rng() % 4);
  }
  return jobs;
}

}  // namespace survey
