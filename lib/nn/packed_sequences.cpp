#include "nn/packed_sequences.hpp"

#include <algorithm>
#include <numeric>

#include "ops/shapes/indexing.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {
namespace {

/// How many steps of one sequence take as long as it takes to start another scan, with its gradient.
std::int64_t rows_worth_a_segment(std::int64_t weights) {
  constexpr std::int64_t tracing = 2'000'000, besides_products = 2000;  // In weights that are applied to a row.
  constexpr std::int64_t packing_weights = 8;
  return packing_weights + tracing / (weights + besides_products);
}

}  // namespace

std::optional<PackedSequences> PackedSequences::of(const Tensor& lengths, std::int64_t times, std::int64_t weights) {
  if (!lengths.defined() || !may_adapt_to_values() || is_unknown(node_of(lengths))) return std::nullopt;
  const auto given = lengths.to_vector<std::int64_t>();
  std::vector<std::int64_t> order(given.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return given.data()[i]; });
  std::vector<std::int64_t> sorted = given;
  std::ranges::sort(sorted, std::greater());

  PackedSequences packing;
  packing.steps_ = {times, std::ssize(given)};
  const std::int64_t most_idle_rows = rows_worth_a_segment(weights);
  packing.cut(sorted, most_idle_rows);
  const std::int64_t cost = packing.rows_ + std::ssize(packing.segments_) * most_idle_rows;
  if (packing.segments_.empty() || 8 * cost > 7 * times * std::ssize(given)) return std::nullopt;
  packing.number_rows(order, sorted);
  return packing;
}

// A segment ends once its padding has cost as much as another one would.
void PackedSequences::cut(const std::vector<std::int64_t>& sorted_lengths, std::int64_t most_idle_rows) {
  std::int64_t going = std::ssize(sorted_lengths);
  std::int64_t idle_rows = 0;
  for (std::int64_t time = 0; going > 0 && time < sorted_lengths[0]; ++time) {
    while (sorted_lengths.data()[going - 1] <= time) --going;
    if (!segments_.empty()) idle_rows += segments_.back().sequences - going;
    if (segments_.empty() || idle_rows > most_idle_rows) {
      segments_.push_back({.begin = time, .end = time, .sequences = going, .first_row = rows_});
      idle_rows = 0;
    }
    ++segments_.back().end;
    rows_ += segments_.back().sequences;
  }
}

void PackedSequences::number_rows(const std::vector<std::int64_t>& order,
                                  const std::vector<std::int64_t>& sorted_lengths) {
  std::vector<std::int64_t> sources;
  std::vector<std::int64_t> is_real;
  std::vector<std::int64_t> places(static_cast<std::size_t>(steps_[0] * steps_[1]), rows_);
  for (const Segment& segment : segments_) {
    for (std::int64_t time = segment.begin; time < segment.end; ++time) {
      for (std::int64_t rank = 0; rank < segment.sequences; ++rank) {
        const std::int64_t step = time * steps_[1] + order.data()[rank];
        const bool is_within = time < sorted_lengths.data()[rank];
        if (is_within) places.data()[step] = std::ssize(sources);
        sources.push_back(step);
        is_real.push_back(is_within ? 1 : 0);
      }
    }
  }
  order_ = tensor(order);
  ranks_ = argsort(order_);
  sources_ = tensor(sources);
  places_ = tensor(places, steps_);
  for (Segment& segment : segments_) {
    if (sorted_lengths.data()[segment.sequences - 1] >= segment.end) continue;
    if (!is_real_.defined()) is_real_ = tensor(is_real, {rows_, 1}).to(boolean);
    const std::int64_t times = segment.end - segment.begin;
    segment.is_within =
        reshape(narrow(is_real_, 0, segment.first_row, times * segment.sequences), {times, segment.sequences, 1});
  }
}

Tensor PackedSequences::packed(const Tensor& sequence) const {
  const Tensor rows = take_unchecked(flatten(sequence, 0, 1), sources_, 0);
  return is_real_.defined() ? where(is_real_, rows, 0) : rows;
}

Tensor PackedSequences::padded(const Tensor& rows) const {
  return take_unchecked(pad(rows, {{0, 1}, {0, 0}}), places_, 0);
}

Tensor PackedSequences::scanned(const RecurrentCell& cell, const Tensor& incoming, bool reverse,
                                nn::CellState& state) const {
  const auto reorder = [&](const Tensor& positions) {
    state = {take_unchecked(state.hidden, positions, 0), take_unchecked(state.cell, positions, 0)};
  };
  reorder(order_);
  std::vector<Tensor> outputs(segments_.size());
  for (std::size_t turn = 0; turn < segments_.size(); ++turn) {
    const std::size_t number = reverse ? segments_.size() - 1 - turn : turn;
    const Segment& segment = segments_[number];
    const std::int64_t times = segment.end - segment.begin, going = segment.sequences;
    const Tensor own = reshape(narrow(incoming, 0, segment.first_row, times * going), {times, going, -1});
    nn::CellState first{narrow(state.hidden, 0, 0, going), narrow(state.cell, 0, 0, going)};
    outputs[number] = flatten(cell.scanned(own, segment.is_within, reverse, first), 0, 1);
    const auto with_rest = [&](const Tensor& next, const Tensor& all) {
      return concat({next, slice(all, 0, going, steps_[1])}, 0);
    };
    state = {with_rest(first.hidden, state.hidden), with_rest(first.cell, state.cell)};
  }
  reorder(ranks_);
  return concat(outputs, 0);
}

}  // namespace pullback::detail
