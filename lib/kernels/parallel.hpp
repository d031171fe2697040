// The one place where work is handed to oneTBB.
//
// Callers split only along axes whose results are independent, so the bits never depend on where a split falls.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// A borrowed callable that takes a half-open range.
class RangeBody {
 public:
  template <class Body>
  explicit RangeBody(const Body& body)
      : body_(&body), call_([](const void* erased, std::int64_t begin, std::int64_t end) {
          (*static_cast<const Body*>(erased))(begin, end);
        }) {}

  void operator()(std::int64_t begin, std::int64_t end) const { call_(body_, begin, end); }

 private:
  const void* body_;
  void (*call_)(const void*, std::int64_t, std::int64_t);
};

/// Work shorter than this is over before a second thread could help.
inline constexpr double least_parallel_nanoseconds = 16'000;

/// Runs `body` on `parts` near-equal pieces of [0, count), in the caller's floating-point mode.
void run_in_parts(std::int64_t count, std::int64_t parts, RangeBody body);

/// How many pieces pay for work that takes about `nanoseconds` on one thread.
std::int64_t parts_for(double nanoseconds);

/// Covers [0, count) with calls of `body(begin, end)`. `nanoseconds` is a rough cost of the whole on one thread.
template <class Body>
void parallel_for(std::int64_t count, double nanoseconds, const Body& body) {
  if (nanoseconds < least_parallel_nanoseconds) {
    body(std::int64_t{0}, count);
  } else {
    run_in_parts(count, parts_for(nanoseconds), RangeBody(body));
  }
}

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t group) { return (count + group - 1) / group; }

}  // namespace pullback::kernels
