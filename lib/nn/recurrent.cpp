// The recurrent layers: their parameters, and the passes of a stack of them.
#include "core/option_checks.hpp"
#include "nn/packed_sequences.hpp"
#include "nn/recurrent_cell.hpp"
#include "nn/recurrent_pass.hpp"
#include "nn/weights.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Tensor starting_state(const Tensor& given, const Shape& shape, const Parameter& weight, std::string_view caller) {
  if (!given.defined()) return zeros(shape, widened(weight.dtype()));
  if (given.shape() != shape) fail(caller, "a state must be ", shape, ", but is ", node_of(given));
  return given;
}

/// A state or a length that was given with an unbatched input, as one for a batch of one.
Tensor with_batch_axis(const Tensor& state, std::int64_t axis, std::string_view caller) {
  if (!state.defined()) return state;
  if (state.rank() != axis + 1)
    fail(caller, "the input has no batch axis, so its states and length must have none, but one is ", node_of(state));
  return unsqueeze(state, axis);
}

Tensor without_batch_axis(const Tensor& state, std::int64_t axis) {
  return state.defined() ? squeeze(state, axis) : state;
}

}  // namespace

Recurrent::Recurrent(Cell cell, Index inputs, Index width, Rng& rng, const RecurrentOptions& options,
                     bool is_single_cell)
    : cell_(cell), options_(options), dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  if (cell == Cell::plain) activation_ = add_module("activation", std::exchange(options_.activation, {}));
  check_positive("recurrent", "inputs", inputs);
  check_positive("recurrent", "width", width);
  check_positive("recurrent", "layers", options.layers);
  const std::int64_t rows = static_cast<std::int64_t>(cell) * width, directions = options.bidirectional ? 2 : 1;
  for (std::int64_t n = 0; n < options.layers * directions; ++n) {
    const auto add = [&](const char* name, const Shape& shape) {
      const std::string number = sentence("_l", n / directions, n % directions == 1 ? "_reverse" : "");
      return Parameter(
          add_parameter(is_single_cell ? name : name + number, default_weights(shape, width, rng, options.dtype)));
    };
    weights_.push_back({add("weight_ih", {rows, n < directions ? inputs.value : directions * width}),
                        add("weight_hh", {rows, width}), options.bias ? add("bias_ih", {rows}) : Parameter(),
                        options.bias ? add("bias_hh", {rows}) : Parameter()});
  }
}

// Only a GRU keeps its two biases apart.
Tensor Recurrent::from_input(const Weights& weights, const Tensor& x) const {
  Tensor product = matmul(x, transpose(weights.input));
  if (!options_.bias) return product;
  return product + (cell_ == Cell::gru ? weights.input_bias.value() : weights.input_bias + weights.hidden_bias);
}

RecurrentCell Recurrent::cell_with(const Weights& weights) const {
  const auto squashed = [](const Tensor& x) { return tanh(x); };
  RecurrentCell cell{.kind = static_cast<RecurrentCell::Type>(cell_),
                     .weight = transpose(weights.hidden),
                     .of_gates = [](const Tensor& x) { return sigmoid(x); },
                     .of_candidate = squashed,
                     .of_cell = squashed};
  if (cell_ == Cell::plain) cell.of_candidate = std::cref(activation_);
  if (cell_ == Cell::gru && options_.bias) cell.hidden_bias = weights.hidden_bias;
  return cell;
}

CellState Recurrent::one_step(const Tensor& x, CellState state) const {
  const char* name = cell_ == Cell::gru ? "GruCell" : "LstmCell";
  const Weights& weights = weights_[0];
  const Node& node = node_of(x, name);
  if (node.shape == Shape{weights.input.shape()[1]}) {
    state = one_step(unsqueeze(x, 0), {with_batch_axis(state.hidden, 0, name), with_batch_axis(state.cell, 0, name)});
    return {without_batch_axis(state.hidden, 0), without_batch_axis(state.cell, 0)};
  }
  if (node.rank() != 2 || node.extent(1) != weights.input.shape()[1])
    fail(name, "needs [batch, ", weights.input.shape()[1], "], but got ", node);
  const Shape shape{node.extent(0), weights.hidden.shape()[1]};
  state.hidden = starting_state(state.hidden, shape, weights.hidden, name);
  if (cell_ == Cell::lstm) state.cell = starting_state(state.cell, shape, weights.hidden, name);
  return cell_with(weights).next(from_input(weights, x), state);
}

Unrolled Recurrent::operator()(const Tensor& x, const Tensor& hidden, const Tensor& cell, const Tensor& lengths) const {
  const char* name = cell_ == Cell::gru ? "Gru" : "Lstm";
  if (cell_ == Cell::plain) name = "Rnn";
  const Node& node = node_of(x, name);
  const std::size_t time = options_.batch_first ? 1 : 0;
  const std::int64_t inputs = weights_[0].input.shape()[1];
  if (node.rank() == 2 && node.extent(1) == inputs) {
    const Unrolled one = (*this)(unsqueeze(x, 1 - time), with_batch_axis(hidden, 1, name),
                                 with_batch_axis(cell, 1, name), with_batch_axis(lengths, 0, name));
    return {squeeze(one.output, 1 - time), without_batch_axis(one.hidden, 1), without_batch_axis(one.cell, 1)};
  }
  if (node.rank() != 3 || node.extent(2) != inputs || node.extent(time) == 0) {
    fail(name, "needs [", time == 0 ? "time, batch, " : "batch, time, ", inputs, "] with at least one time, but got ",
         node);
  }
  if (cell.defined() && cell_ != Cell::lstm) fail(name, "only an Lstm has a cell state");
  const Shape shape{weights_.size(), node.extent(1 - time), weights_[0].hidden.shape()[1]};
  std::vector<Tensor> hiddens = unbind(starting_state(hidden, shape, weights_[0].hidden, name));
  std::vector<Tensor> cells = unbind(starting_state(cell, shape, weights_[0].hidden, name));
  Tensor sequence = contiguous(options_.batch_first ? permute(x, {1, 0, 2}) : x);
  Tensor is_within;
  if (lengths.defined()) check_sequence_lengths(lengths, shape[1], node.extent(time), name);
  const auto packing =
      PackedSequences::of(lengths, node.extent(time), weights_[0].input.size() + weights_[0].hidden.size());
  if (packing) {
    sequence = packing->packed(sequence);
  } else if (lengths.defined()) {
    is_within = reshape(arange(node.extent(time)), {node.extent(time), 1, 1}) < unsqueeze(lengths, 1);
    sequence = where(is_within, sequence, 0);
  }
  const auto pass = [&](std::size_t n, bool reverse) {
    const Weights& w = weights_[n];
    const auto work = [&] {
      CellState state{hiddens[n], cells[n]};
      const Tensor incoming = from_input(w, sequence);
      Tensor outputs = packing ? packing->scanned(cell_with(w), incoming, reverse, state)
                               : cell_with(w).scanned(incoming, is_within, reverse, state);
      hiddens[n] = state.hidden;
      cells[n] = state.cell;
      return outputs;
    };
    if (modes.recorder == nullptr || packing) return work();
    const RecurrentPass whole{{RecurrentPass::own_name, work},
                              static_cast<std::int64_t>(cell_),
                              reverse,
                              activation_,
                              w.input,
                              w.hidden,
                              w.input_bias,
                              w.hidden_bias,
                              sequence,
                              lengths,
                              hiddens[n],
                              cells[n]};
    return modes.recorder->call_composite(whole);
  };
  const std::size_t directions = options_.bidirectional ? 2 : 1;
  for (std::size_t n = 0; n < weights_.size(); n += directions) {
    if (n > 0 && dropout_.is_active()) {
      // With its padding, so that each element gets the same draw either way.
      sequence = packing ? packing->packed(dropout_(packing->padded(sequence))) : dropout_(sequence);
    }
    const Tensor outputs = pass(n, false);
    sequence = options_.bidirectional ? concat({outputs, pass(n + 1, true)}, -1) : outputs;
  }
  if (packing) sequence = packing->padded(sequence);
  return {options_.batch_first ? contiguous(permute(sequence, {1, 0, 2})) : sequence, stack(hiddens),
          cell_ == Cell::lstm ? stack(cells) : Tensor()};
}

}  // namespace pullback::nn
