/// @file
/// Recurrent layers.
#pragma once

#include <pullback/nn/layers.hpp>

namespace pullback::detail {
struct RecurrentCell;
}  // namespace pullback::detail

namespace pullback::nn {

/// Options of `Rnn`, `Lstm` and `Gru`.
struct RecurrentOptions {
  std::int64_t layers = 1;
  bool bias = true;
  bool batch_first = false;  ///< Sequences are [batch, time, width], not [time, batch, width].
  double dropout = 0;        ///< Between layers.
  bool bidirectional = false;
  Activation activation = tanh;  ///< Only for `Rnn`.
  DType dtype = default_dtype();
};

/// What a recurrent layer returns.
struct Unrolled {
  Tensor output;  ///< The last layer's state at each time, with both directions joined.
  Tensor hidden;  ///< The last states, [layers · directions, batch, width].
  Tensor cell;    ///< Likewise, and only from an `Lstm`.
};

/// The state after one step.
struct CellState {
  Tensor hidden, cell;
};

/// What the three share. Parameters are named as "weight_ih_l0" and "bias_hh_l1_reverse".
class Recurrent : public Module {
 public:
  /// The states start at 0 unless they are given. With i64 `lengths`, one for each sequence, whatever lies past a
  /// sequence's end is ignored: its outputs there are 0, and its last states are those at its end. Padding then
  /// costs little, except under `jit` or a transform, where the lengths cannot be read.
  /// One sequence may come as [time, inputs], and then the states and results have no batch axis either.
  Unrolled operator()(const Tensor& x, const Tensor& hidden = {}, const Tensor& cell = {},
                      const Tensor& lengths = {}) const;

 protected:
  enum class Cell { plain = 1, gru = 3, lstm = 4 };  // The number of gates.
  /// The parameters of a single cell have no number in their names.
  Recurrent(Cell cell, Index inputs, Index width, Rng& rng, const RecurrentOptions& options,
            bool is_single_cell = false);
  CellState one_step(const Tensor& x, CellState state) const;

 private:
  struct Weights {
    Parameter input, hidden, input_bias, hidden_bias;
  };

  Tensor from_input(const Weights& weights, const Tensor& x) const;
  detail::RecurrentCell cell_with(const Weights& weights) const;

  Cell cell_;
  RecurrentOptions options_;
  Activation activation_;
  std::vector<Weights> weights_;
  Dropout dropout_;
};

/// h ← f(x Wᵢᵀ + bᵢ + h Wₕᵀ + bₕ)
class Rnn : public Recurrent {
 public:
  Rnn(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::plain, inputs, width, rng, options) {}
  [[nodiscard]] Rnn clone() const { return nn::clone(*this); }
};

/// With gates in the order input, forget, cell, output.
class Lstm : public Recurrent {
 public:
  Lstm(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::lstm, inputs, width, rng, options) {}
  [[nodiscard]] Lstm clone() const { return nn::clone(*this); }
};

/// With gates in the order reset, update, new.
class Gru : public Recurrent {
 public:
  Gru(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::gru, inputs, width, rng, options) {}
  [[nodiscard]] Gru clone() const { return nn::clone(*this); }
};

/// One step of an `Lstm`, on [batch, inputs] or [inputs]. Its parameters are "weight_ih", "weight_hh", "bias_ih" and
/// "bias_hh".
class LstmCell : public Recurrent {
 public:
  LstmCell(Index inputs, Index width, Rng& rng, const LinearOptions& options = {})
      : Recurrent(Cell::lstm, inputs, width, rng, {.bias = options.bias, .dtype = options.dtype}, true) {}
  [[nodiscard]] LstmCell clone() const { return nn::clone(*this); }
  /// A state that is not given is 0.
  CellState operator()(const Tensor& x, const CellState& state = {}) const { return one_step(x, state); }
};

/// Likewise for a `Gru`.
class GruCell : public Recurrent {
 public:
  GruCell(Index inputs, Index width, Rng& rng, const LinearOptions& options = {})
      : Recurrent(Cell::gru, inputs, width, rng, {.bias = options.bias, .dtype = options.dtype}, true) {}
  [[nodiscard]] GruCell clone() const { return nn::clone(*this); }
  Tensor operator()(const Tensor& x, const Tensor& hidden = {}) const { return one_step(x, {hidden, {}}).hidden; }
};

}  // namespace pullback::nn
