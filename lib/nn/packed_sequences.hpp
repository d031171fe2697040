// Sequences of several lengths, with most of their padding left out.
//
// The sequences are sorted from the longest down, so those that are still going at any time are the first few. Time is
// cut into segments, each of which is an ordinary scan over the sequences that reach it. A scan has a fixed cost, so a
// segment keeps a little padding, under a mask, where that is cheaper than another cut.
#pragma once

#include <optional>

#include "nn/recurrent_cell.hpp"

namespace pullback::detail {

class PackedSequences {
 public:
  /// None if the lengths may not be read, or if too little would be saved. `weights` counts those of one step.
  static std::optional<PackedSequences> of(const Tensor& lengths, std::int64_t times, std::int64_t weights);

  /// From [time, batch, width] to the segments' rows, one after another. Any padding among them is 0.
  Tensor packed(const Tensor& sequence) const;
  /// The other way.
  Tensor padded(const Tensor& rows) const;

  /// As `RecurrentCell::scanned`, from packed rows to packed rows.
  Tensor scanned(const RecurrentCell& cell, const Tensor& incoming, bool reverse, nn::CellState& state) const;

 private:
  struct Segment {
    std::int64_t begin, end;  ///< Times.
    std::int64_t sequences;
    std::int64_t first_row;
    Tensor is_within{};  ///< [times, sequences, 1], or undefined if it has no padding.
  };

  PackedSequences() = default;
  void cut(const std::vector<std::int64_t>& sorted_lengths, std::int64_t most_idle_rows);
  void number_rows(const std::vector<std::int64_t>& order, const std::vector<std::int64_t>& sorted_lengths);

  Shape steps_;  // [time, batch]
  std::vector<Segment> segments_;
  std::int64_t rows_ = 0;
  Tensor order_, ranks_;  // The sequences from the longest down, and the place of each among those.
  Tensor sources_;        // For each packed row, its step.
  Tensor is_real_;        // [rows, 1], or undefined if all are.
  Tensor places_;         // For each step, its packed row, or `rows_` for padding.
};

}  // namespace pullback::detail
