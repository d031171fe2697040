// Stamps, and the memory of a recording.
#include <atomic>
#include <memory>

#include "core/failure.hpp"
#include "real/sweeps.hpp"

namespace pullback::real::inner {
namespace {

constexpr std::size_t least_edges = 1024, most_edges = std::size_t{1} << 31U;

/// The next number with as many bits set, or the first again.
Stamp stamp_after(Stamp stamp) {
  const Stamp lowest = stamp & (0 - stamp), carried = stamp + lowest;
  return carried == 0 ? 0xFFFF : carried | (stamp ^ carried) >> (std::countr_zero(stamp) + 2);
}

}  // namespace

constinit thread_local Tape tape{};

// There are 600 million. A thread takes a few at a time, so that threads seldom meet here.
Stamp new_stamp() {
  constexpr int at_once = 256;
  static constinit std::atomic<Stamp> unclaimed{0xFFFF};
  static constinit thread_local Stamp next = 0, end = 0;
  if (next == end) {
    next = unclaimed.load(std::memory_order_relaxed);
    do {
      end = next;
      for (int i = 0; i < at_once; ++i) end = stamp_after(end);
    } while (!unclaimed.compare_exchange_weak(next, end, std::memory_order_relaxed));
  }
  return std::exchange(next, stamp_after(next));
}

void refuse_stale_value() {
  detail::fail("Real",
               "this value belongs to another call: one that has ended, that runs on another thread, or that this one "
               "is nested in. Keep numbers between calls as doubles, and give a nested call its point as the outer "
               "call's scalars");
}

void make_room() { tape.recording->grow(); }

void check_lengths(const char* caller, const char* what, std::size_t length, std::size_t of_x) {
  if (length != of_x) detail::fail(caller, what, " has ", length, " elements, but the point has ", of_x);
}

TapeScope::TapeScope() : outer_(std::exchange(tape, {.stamp = new_stamp()})) {}

Recording::Recording(std::span<const double> x, std::size_t& expected_edges)
    : inputs_(x.size()), edges_(std::max(expected_edges, least_edges)), expected_edges_(expected_edges) {
  const Stamp stamp = tape.stamp;
  for (std::size_t i = 0; i < x.size(); ++i) std::construct_at(&inputs_.data()[i], x[i], place_of_input(i), stamp);
  tape.next = edges_.data();
  tape.limit = edges_.data() + edges_.size() - most_terms;
  tape.places = place_of_input(x.size());
  tape.recording = this;
}

Recording::~Recording() {
  expected_edges_ = std::bit_ceil(static_cast<std::size_t>(tape.next - edges_.data()) + most_terms + 1);
}

void Recording::grow() {
  // If this throws and the user's code goes on, the entry that did not fit is gone with its result.
  Edge* const end = tape.next;
  const Place places = tape.places--;
  while (tape.next != edges_.data() && tape.next[-1].result == end[-1].result) --tape.next;
  if (edges_.size() + inputs_.size() >= most_edges)
    detail::fail("Real", "one call can record at most ", most_edges, " slopes");
  Block<Edge> larger(2 * edges_.size());
  tape.next = std::copy(edges_.data(), end, larger.data());
  tape.limit = larger.data() + larger.size() - most_terms;
  tape.places = places;
  std::swap<std::span<Edge>>(edges_, larger);
}

std::uint64_t Recording::digest(std::span<const Real> y) const {
  std::uint64_t hash = 0;
  const auto mix = [&](double number, Place place) {
    // Two NaNs may differ in their bits for the same calculation.
    const std::uint64_t bits = std::isnan(number) ? UINT64_MAX : std::bit_cast<std::uint64_t>(number);
    const std::uint64_t word = bits + place * 0xD6E8FEB86659FD93U;
    hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15U, 29);
  };
  for (const Edge& edge : edges_to(y)) mix(edge.slope, edge.operand);
  for (const Real& output : y) mix(output.number, output.place);
  return hash;
}

bool Recording::has_zero_slope(std::span<const Real> y) const {
  return std::ranges::any_of(edges_to(y), [](const Edge& edge) { return edge.slope == 0; });
}

std::span<const Edge> Recording::edges_to(std::span<const Real> y) const {
  for (const Real& output : y) {
    if (output.stamp != 0 && output.stamp != tape.stamp) refuse_stale_value();
  }
  return {edges_.data(), tape.next};
}

}  // namespace pullback::real::inner
