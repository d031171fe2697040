// This process's share of a batch that several work on.
#pragma once

#include <cstdint>
#include <pullback/team.hpp>

namespace pullback::detail {

struct TeamShare {
  Team& team;
  std::int64_t rows;      ///< If 0, the loss is run on a row that counts for nothing, so that it joins in every sum.
  std::int64_t sums = 0;  ///< How many sums over the team the loss has made.
};

}  // namespace pullback::detail
