// The work that is projected onto many cores.
#pragma once

#include <functional>
#include <pullback/pullback.hpp>
#include <string>
#include <vector>

namespace cores {

using Step = std::function<void()>;

/// By name. Each is made only when it is wanted.
using Steps = std::vector<std::pair<std::string, std::function<Step()>>>;

Steps steps();

}  // namespace cores
