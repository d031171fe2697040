// One step of a recurrent layer, and its scan along a sequence. The layers and the ONNX importer both use these.
#pragma once

#include <array>
#include <functional>
#include <pullback/nn/recurrent.hpp>

namespace pullback::detail {

struct RecurrentCell {
  using Activation = std::function<Tensor(const Tensor&)>;
  enum class Type { plain = 1, gru = 3, lstm = 4 };  // The number of gates.

  /// `incoming` is the input's part of each gate, with the biases, for a batch of rows.
  nn::CellState next(const Tensor& incoming, const nn::CellState& state) const;

  /// `incoming` has the time as its first axis. `is_within` is [time, batch, 1], or undefined if all sequences are
  /// whole. Gives the hidden state at each time, and leaves the last in `state`.
  Tensor scanned(const Tensor& incoming, const Tensor& is_within, bool reverse, nn::CellState& state) const;

  Type kind;
  Tensor weight;  ///< [width, gates · width]
  /// Where these lie among the gates. For an LSTM: input, forget, cell and output. For a GRU: reset and update.
  std::array<std::size_t, 4> places{0, 1, 2, 3};
  Activation of_gates, of_candidate, of_cell;  ///< A plain cell has only the second.
  Tensor hidden_bias{};                        ///< A GRU keeps it apart, for the sake of its reset gate.
  bool resets_after_product = true;
  Tensor peepholes{};  ///< [3, width], in the order of the gates.
};

}  // namespace pullback::detail
