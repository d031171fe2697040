// Hands out offsets within a range of memory that does not exist yet.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace pullback::detail {

class Region {
 public:
  explicit Region(std::int64_t capacity) { add_gap(0, capacity); }

  /// From the smallest gap that is large enough.
  std::optional<std::int64_t> take(std::int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [size, offset] = *fit;
    remove_gap(by_offset_.find(offset));
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) bytes += remove_gap(next);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove_gap(before);
      }
    }
    add_gap(offset, bytes);
  }

 private:
  using Gaps = std::map<std::int64_t, std::int64_t>;

  void add_gap(std::int64_t offset, std::int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::int64_t remove_gap(Gaps::iterator gap) {
    const std::int64_t bytes = gap->second;
    by_size_.erase({bytes, gap->first});
    by_offset_.erase(gap);
    return bytes;
  }

  Gaps by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

}  // namespace pullback::detail
