// Passes over the tape, in several directions at once.
#pragma once

#include <pullback/real/callee.hpp>

#include "base/float_traps.hpp"
#include "base/memory_pool.hpp"

namespace pullback::real::inner {

enum class Way : std::uint8_t { forward, reverse };

/// With `keeps_selection`, −0 marks a place that nothing has reached, which stops any slope.
template <Way way, bool keeps_selection, std::size_t width>
void sweep(std::span<const Edge> edges, std::array<double, width>* values) {
  const auto follow = [&](const Edge& edge) {
    if (edge.operand == 0) return;
    const double slope = edge.slope;
    const std::array<double, width> from = values[way == Way::forward ? edge.operand : edge.result];
    std::array<double, width>& to = values[way == Way::forward ? edge.result : edge.operand];
    for (std::size_t lane = 0; lane < width; ++lane)
      to[lane] += keeps_selection ? apply<Chain>(from[lane], slope) : slope * from[lane];
  };
  if constexpr (way == Way::forward) {
    std::ranges::for_each(edges, follow);
  } else if constexpr (width == 1 && !keeps_selection) {
    // A running sum's first operand is the entry before it. That share skips memory, since it is needed at once.
    if (edges.empty()) return;
    Place result = edges.back().result;
    double g = values[result][0];
    for (const Edge* edge = &edges.back(); edge != edges.data(); --edge) {
      const double share = edge->slope * g;
      if (edge[-1].result == result) {
        if (edge->operand != 0) values[edge->operand][0] += share;
      } else if (edge->operand == --result) {
        g = values[result][0] += share;
      } else {
        if (edge->operand != 0) values[edge->operand][0] += share;
        g = values[result][0];
      }
    }
    follow(edges[0]);
  } else {
    std::for_each(edges.rbegin(), edges.rend(), follow);
  }
}

/// Applies a call's own rule in each direction. Those of a place are `width` numbers in a row.
void sweep_call(Way way, const TapeCall& call, std::span<const Edge> edges, double* values, std::size_t width);

/// A pass that stops at each call. Their rules must know what nothing has reached, so it keeps selection.
template <Way way, std::size_t width>
void sweep_with_calls(std::span<const Edge> edges, std::span<const TapeCall> calls, std::array<double, width>* values) {
  const auto end_of = [](const TapeCall& call) { return call.first_edge + call.inputs + call.callee->values.size(); };
  for (std::size_t turn = 0; turn <= calls.size(); ++turn) {
    const std::size_t i = way == Way::forward ? turn : calls.size() - turn;
    const std::size_t begin = i == 0 ? 0 : end_of(calls[i - 1]);
    const std::size_t end = i == calls.size() ? edges.size() : calls[i].first_edge;
    sweep<way, true>(edges.subspan(begin, end - begin), values);
    if (turn == calls.size()) break;
    sweep_call(way, calls[way == Way::forward ? i : i - 1], edges, reinterpret_cast<double*>(values), width);
  }
}

/// How a slope of 0 is read: as +0, or as −0 where nothing has reached it.
enum class Zeros : std::uint8_t { alike, told_apart };

template <Way way, Zeros kinds, std::size_t width>
void sweep_groups(std::span<const Edge> edges, std::size_t count, const auto& seed, const auto& read) {
  const std::size_t places = tape.places;
  const std::span<const TapeCall> calls = tape.recording->calls();
  const kernels::Scratch<std::array<double, width>> values(static_cast<std::int64_t>(places));
  for (std::size_t first = 0; first < count; first += width) {
    const std::size_t end = std::min(first + width, count);
    // Any zero that meets an infinity leaves a NaN. Only then is it worth telling the kinds of zero apart.
    const auto gives_nan = [&]<bool keeps_selection>() {
      std::array<double, width> zeros;
      zeros.fill(keeps_selection ? -0.0 : 0.0);
      std::fill_n(values.data(), places, zeros);
      seed(first, end, [&](std::size_t k, Place at) { values[at][k - first] = 1; });
      if constexpr (keeps_selection) {
        sweep_with_calls<way>(edges, calls, values.data());
      } else {
        sweep<way, false>(edges, values.data());
      }
      bool has_nan = false;
      read(first, end, [&](std::size_t k, Place at) {
        const double slope = values[at][width == 1 ? 0 : k - first];
        has_nan |= std::isnan(slope);
        return kinds == Zeros::told_apart ? slope : slope + 0.0;
      });
      return has_nan;
    };
    const bool needs_selection = kinds == Zeros::told_apart || !calls.empty();
    if (needs_selection || gives_nan.template operator()<false>()) gives_nan.template operator()<true>();
  }
}

/// Differentiates this thread's tape in `count` directions, a few at a time. For those in [first, end),
/// `seed(first, end, set)` calls `set(k, place)` on each place that starts at 1 in direction k, and
/// `read(first, end, slope_at)` takes the results from `slope_at(k, place)`. Either may be called twice.
template <Way way, Zeros kinds = Zeros::alike>
void sweep_all(std::span<const Edge> edges, std::size_t count, const auto& seed, const auto& read) {
  const kernels::NoFloatTraps masked;
  if (count <= 1) {
    sweep_groups<way, kinds, 1>(edges, count, seed, read);
  } else if (count <= 4) {
    sweep_groups<way, kinds, 4>(edges, count, seed, read);
  } else {
    sweep_groups<way, kinds, 8>(edges, count, seed, read);
  }
}

/// The inputs follow the place of the constants.
inline Place place_of_input(std::size_t i) { return static_cast<Place>(i + 1); }

}  // namespace pullback::real::inner
