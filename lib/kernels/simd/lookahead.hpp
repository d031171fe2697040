// Fetches what a kernel needs next while it computes, so that arithmetic and memory work at once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"

namespace pullback::kernels {

class Lookahead {
 public:
  /// A tile calls `step` once in this many of its own.
  static constexpr std::int64_t interval = 32;

  Lookahead() = default;
  /// Spreads `runs` runs of `length` elements, which lie `stride` apart, over about `steps` calls.
  template <class T>
  Lookahead(const T* first, std::int64_t length, std::int64_t runs, std::int64_t stride, std::int64_t steps)
      : run_(reinterpret_cast<const std::byte*>(first)),
        bytes_(length * std::int64_t{sizeof(T)} + line - 1),
        stride_(stride * std::int64_t{sizeof(T)}),
        runs_(runs),
        lines_at_once_(divide_up(runs * divide_up(bytes_, line), steps > 0 ? steps : 1)) {}

  void step() {
    if (runs_ <= 0) return;
    std::int64_t at = at_;
    for (std::int64_t count = lines_at_once_; count > 0; --count) {
      prefetch(run_ + at);
      at += line;
      if (at < bytes_) continue;
      if (--runs_ == 0) return;
      at = 0;
      run_ += stride_;
    }
    at_ = at;
  }

 private:
  static constexpr std::int64_t line = 64;

  const std::byte* run_ = nullptr;
  std::int64_t bytes_ = 0, stride_ = 0, runs_ = 0, lines_at_once_ = 0, at_ = 0;
};

}  // namespace pullback::kernels
