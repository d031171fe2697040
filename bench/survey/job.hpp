// One piece of work that the driver, peers/survey.py, checks and times on both sides.
#pragma once

#include <functional>
#include <map>
#include <pullback/pullback.hpp>
#include <string>

namespace survey {

using Named = std::map<std::string, pullback::Tensor>;

struct Job {
  std::map<std::string, std::string> description;  ///< What the other side needs in order to do the same.
  Named inputs;
  std::function<Named()> results;  ///< For the first call, before anything is timed.
  std::map<std::string, std::function<void()>> modes;
};

/// By name. Each is made only when it is wanted.
using Jobs = std::vector<std::pair<std::string, std::function<Job()>>>;

/// Each case when small, and when large in both dtypes and two layouts.
Jobs survey_jobs(std::uint64_t seed, const std::string& folder);

/// Pretrained models, and other whole workloads of fixed sizes.
Jobs model_jobs();

}  // namespace survey
