/// @file
/// @ingroup topic_layers
/// Recurrent layers.
#pragma once

#include <pullback/nn/layers.hpp>

namespace pullback::detail {
struct RecurrentCell;
}  // namespace pullback::detail

namespace pullback::nn {

/// Options of `Rnn`, `Lstm` and `Gru`.
struct RecurrentOptions {
  std::int64_t layers = 1;        ///< How many layers are stacked, each reading the outputs of the one before.
  bool bias = true;               ///< Whether the gates have learned biases.
  bool batch_first = false;       ///< Sequences are [batch, time, width], not [time, batch, width].
  double dropout = 0;             ///< The chance of dropping an element between layers, in training.
  bool bidirectional = false;     ///< Each layer also reads the sequence backwards, which doubles the output's width.
  Activation activation = tanh;   ///< The function f of an `Rnn`. The others ignore it.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// What a recurrent layer returns.
struct Unrolled {
  Tensor output;  ///< The last layer's state at each time, with both directions joined.
  Tensor hidden;  ///< The last states, [layers · directions, batch, width].
  Tensor cell;    ///< An `Lstm`'s last cell states, with the shape of `hidden`. Undefined for other layers.
};

/// The state of an `LstmCell` after one step.
struct CellState {
  Tensor hidden,  ///< The output of the step, [batch, width].
      cell;       ///< The cell's memory, [batch, width].
};

/// The base of `Rnn`, `Lstm`, `Gru` and the single cells. Parameters are named as "weight_ih_l0" and
/// "bias_hh_l1_reverse", and start uniform within ±1/√width.
class Recurrent : public Module {
 public:
  /// Runs the layers over `x` [time, batch, inputs], or [batch, time, inputs] with `batch_first`. One sequence may come
  /// as [time, inputs], and then the states and results have no batch axis either.
  ///
  /// The states are [layers · directions, batch, width], and start at 0 unless they are given. Only an `Lstm` takes a
  /// `cell`. With i64 `lengths`, one for each sequence, whatever lies past a sequence's end is ignored: its outputs
  /// there are 0, and its last states are those at its end. Padding then costs little, except under `jit` or a
  /// transform, where the lengths cannot be read.
  Unrolled operator()(const Tensor& x, const Tensor& hidden = {}, const Tensor& cell = {},
                      const Tensor& lengths = {}) const;

 protected:
  /// @cond
  enum class Cell { plain = 1, gru = 3, lstm = 4 };  // The number of gates.
  /// The parameters of a single cell have no number in their names.
  Recurrent(Cell cell, Index inputs, Index width, Rng& rng, const RecurrentOptions& options,
            bool is_single_cell = false);
  CellState one_step(const Tensor& x, CellState state) const;
  /// @endcond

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

/// A plain recurrent layer: h ← f(x Wᵢᵀ + bᵢ + h Wₕᵀ + bₕ).
class Rnn : public Recurrent {
 public:
  /// Reads `inputs` numbers at each time, and has a state of `width`. Throws unless the sizes are positive.
  Rnn(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::plain, inputs, width, rng, options) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Rnn clone() const { return nn::clone(*this); }
};

/// A long short-term memory layer, with gates in the order input, forget, cell, output.
class Lstm : public Recurrent {
 public:
  /// Reads `inputs` numbers at each time, and has two states of `width`. Throws unless the sizes are positive.
  Lstm(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::lstm, inputs, width, rng, options) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Lstm clone() const { return nn::clone(*this); }
};

/// A layer of gated recurrent units, with gates in the order reset, update, new.
class Gru : public Recurrent {
 public:
  /// Reads `inputs` numbers at each time, and has a state of `width`. Throws unless the sizes are positive.
  Gru(Index inputs, Index width, Rng& rng, const RecurrentOptions& options = {})
      : Recurrent(Cell::gru, inputs, width, rng, options) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Gru clone() const { return nn::clone(*this); }
};

/// One step of an `Lstm`, on [batch, inputs] or [inputs]. Its parameters are "weight_ih", "weight_hh", "bias_ih" and
/// "bias_hh".
class LstmCell : public Recurrent {
 public:
  /// Reads `inputs` numbers, and has two states of `width`. Throws unless both sizes are positive.
  LstmCell(Index inputs, Index width, Rng& rng, const LinearOptions& options = {})
      : Recurrent(Cell::lstm, inputs, width, rng, {.bias = options.bias, .dtype = options.dtype}, true) {}
  /// A copy that shares nothing with this cell, as `nn::clone` makes it.
  [[nodiscard]] LstmCell clone() const { return nn::clone(*this); }
  /// The state after reading `x` [batch, inputs] or [inputs]. A state that is not given is 0.
  CellState operator()(const Tensor& x, const CellState& state = {}) const { return one_step(x, state); }
};

/// One step of a `Gru`, on [batch, inputs] or [inputs]. Its parameters are "weight_ih", "weight_hh", "bias_ih" and
/// "bias_hh".
class GruCell : public Recurrent {
 public:
  /// Reads `inputs` numbers, and has a state of `width`. Throws unless both sizes are positive.
  GruCell(Index inputs, Index width, Rng& rng, const LinearOptions& options = {})
      : Recurrent(Cell::gru, inputs, width, rng, {.bias = options.bias, .dtype = options.dtype}, true) {}
  /// A copy that shares nothing with this cell, as `nn::clone` makes it.
  [[nodiscard]] GruCell clone() const { return nn::clone(*this); }
  /// The state [batch, width] after reading `x` [batch, inputs]. Both may lack the batch axis. If `hidden` is not
  /// given, it is 0.
  Tensor operator()(const Tensor& x, const Tensor& hidden = {}) const { return one_step(x, {hidden, {}}).hidden; }
};

}  // namespace pullback::nn
