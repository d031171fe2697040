// Lets samples that run in parallel draw from a module's generator, with results that do not depend on threads.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "ops/random/random_keys.hpp"

namespace pullback::detail {

/// Samples only split a generator. It advances once, when they have all finished.
struct SplitGenerators {
  SplitGenerators() = default;
  SplitGenerators(const SplitGenerators&) = delete;
  SplitGenerators& operator=(const SplitGenerators&) = delete;
  ~SplitGenerators() {
    for (const auto& generator : used) RngAccess::next(*generator);
  }

  std::mutex mutex;
  std::set<std::shared_ptr<Rng>> used;
};

struct SampleTask {
  Rng split_from(const std::shared_ptr<Rng>& generator) {
    const std::lock_guard lock(generators.mutex);
    generators.used.insert(generator);
    return RngAccess::split_by(*generator, stream);
  }

  Rng stream;  ///< This sample's own.
  SplitGenerators& generators;
};

}  // namespace pullback::detail
