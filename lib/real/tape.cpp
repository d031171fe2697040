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

void check_room(const char* caller, const char* what, std::size_t count, std::size_t room) {
  if (count != room) detail::fail(caller, what, " has ", count, " elements, but the room for it has ", room);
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
  const std::ptrdiff_t last_entry = end - tape.next;
  std::array<Edge, most_terms> entry{};
  std::copy_n(tape.next, last_entry, entry.begin());
  make_room_for(edges_.size() / 2);
  tape.next = std::copy_n(entry.begin(), last_entry, tape.next);
  tape.places = places;
}

void Recording::make_room_for(std::size_t edges) {
  const auto used = static_cast<std::size_t>(tape.next - edges_.data());
  if (used + edges + most_terms < edges_.size()) return;
  const std::size_t size = std::bit_ceil(used + edges + most_terms + 1);
  if (size + inputs_.size() > most_edges) detail::fail("Real", "one call can record at most ", most_edges, " slopes");
  auto* const larger =
      static_cast<Edge*>(kernels::grow_block(edges_.data(), kernels::size_class(edges_.size_bytes()),
                                             kernels::size_class(size * sizeof(Edge)), used * sizeof(Edge)));
  static_cast<std::span<Edge>&>(edges_) = {larger, size};
  tape.next = larger + used;
  tape.limit = larger + size - most_terms;
}

Real Recording::add_entry(double value, std::span<const Real> x, std::span<const double> slopes) {
  edges_to(x);
  make_room_for(x.size());
  Edge* const first = tape.next;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i].stamp != 0 && !is_selected(slopes[i])) *tape.next++ = {slopes[i], x[i].place, tape.places};
  }
  return tape.next == first ? Real(value) : Real(value, tape.places++, tape.stamp);
}

std::vector<Real> Recording::add_call(const CalleePtr& callee, std::span<const Real> x) {
  std::vector<Real> y(callee->values.size());
  make_room_for(x.size() + callee->values.size());
  calls_.push_back({callee, static_cast<std::size_t>(tape.next - edges_.data()), x.size()});
  const Place all = tape.places;
  const Stamp stamp = tape.stamp;
  Edge* next = tape.next;
  for (const Real& input : x) *next++ = {0, input.place, all};
  for (std::size_t i = 0; i < y.size(); ++i) {
    const auto place = static_cast<Place>(all + 1 + i);
    *next++ = {0, all, place};
    y[i] = {callee->values[i], place, stamp};
  }
  tape.next = next;
  tape.places += static_cast<Place>(1 + y.size());
  return y;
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
