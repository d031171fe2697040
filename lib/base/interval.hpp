// Ranges of indices, and their division into parts.
#pragma once

#include <algorithm>
#include <cstdint>

namespace pullback::kernels {

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t group) { return (count + group - 1) / group; }

/// A half-open range.
struct Interval {
  std::int64_t size() const { return end - begin; }
  Interval within(const Interval& other) const {
    const std::int64_t first = std::clamp(begin, other.begin, other.end);
    return {first, std::clamp(end, first, other.end)};
  }

  std::int64_t begin, end;
};

/// Number `part` of `parts` near-equal pieces of [0, count).
constexpr Interval share_of(std::int64_t count, std::int64_t part, std::int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// The same, where each piece starts at a multiple of `unit`.
constexpr Interval share_in_units(std::int64_t count, std::int64_t unit, std::int64_t part, std::int64_t parts) {
  const Interval units = share_of(divide_up(count, unit), part, parts);
  return {std::min(units.begin * unit, count), std::min(units.end * unit, count)};
}

}  // namespace pullback::kernels
