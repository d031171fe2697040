// Elman (1990), Hochreiter and Schmidhuber (1997), and Cho and others (2014).
#include "core/settings.hpp"
#include "nn/weights.hpp"
#include "ops/matmul.hpp"
#include "ops/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

/// The slices along the first axis, without that axis.
std::vector<Tensor> unstack(const Tensor& x) {
  std::vector<Tensor> pieces = split(x, x.shape()[0], 0);
  for (Tensor& piece : pieces) piece = reshape(piece, {x.shape()[1], x.shape()[2]});
  return pieces;
}

}  // namespace

Recurrent::Recurrent(Cell cell, Index inputs, Index width, Rng& rng, const RecurrentOptions& options)
    : cell_(cell), options_(options), dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  if (cell == Cell::plain) activation_ = add_module("activation", std::exchange(options_.activation, {}));
  check_positive("recurrent", "inputs", inputs);
  check_positive("recurrent", "width", width);
  check_positive("recurrent", "layers", options.layers);
  const std::int64_t rows = static_cast<std::int64_t>(cell) * width, directions = options.bidirectional ? 2 : 1;
  for (std::int64_t n = 0; n < options.layers * directions; ++n) {
    const auto add = [&](const char* name, const Shape& shape) {
      return Parameter(add_parameter(sentence(name, "_l", n / directions, n % directions == 1 ? "_reverse" : ""),
                                     default_weights(shape, width, rng, options.dtype)));
    };
    weights_.push_back({add("weight_ih", {rows, n < directions ? inputs.value : directions * width}),
                        add("weight_hh", {rows, width}), options.bias ? add("bias_ih", {rows}) : Parameter(),
                        options.bias ? add("bias_hh", {rows}) : Parameter()});
  }
}

Tensor Recurrent::unroll(const Weights& weights, const Tensor& sequence, bool reverse, Tensor& hidden,
                         Tensor& cell) const {
  const std::int64_t times = sequence.shape()[0], batch = sequence.shape()[1];
  // Only a GRU keeps its two biases apart.
  const bool apart = cell_ == Cell::gru;
  Tensor from_input = matmul(sequence, transpose(weights.input));
  if (options_.bias) from_input += apart ? weights.input_bias.value() : weights.input_bias + weights.hidden_bias;
  const std::vector<Tensor> inputs = unstack(from_input);
  const RepeatedFactor from_hidden(transpose(weights.hidden), batch, times);

  std::vector<Tensor> outputs(inputs.size());
  for (std::size_t step = 0; step < inputs.size(); ++step) {
    const std::size_t t = reverse ? inputs.size() - 1 - step : step;
    const Tensor& incoming = inputs[t];
    Tensor carried = from_hidden.after(hidden);
    if (options_.bias && apart) carried += weights.hidden_bias;
    if (cell_ == Cell::plain) {
      hidden = activation_(incoming + carried);
    } else if (cell_ == Cell::lstm) {
      const std::vector<Tensor> gates = split(incoming + carried, 4, 1);
      cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
      hidden = sigmoid(gates[3]) * tanh(cell);
    } else {
      const std::vector<Tensor> x = split(incoming, 3, 1), h = split(carried, 3, 1);
      const Tensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
      hidden = candidate + sigmoid(x[1] + h[1]) * (hidden - candidate);
    }
    outputs[t] = hidden;
  }
  return stack(outputs);
}

Unrolled Recurrent::operator()(const Tensor& x, const Tensor& hidden, const Tensor& cell) const {
  const char* name = cell_ == Cell::plain ? "Rnn" : cell_ == Cell::gru ? "Gru" : "Lstm";
  const Node& node = node_of(x, name);
  const std::size_t time = options_.batch_first ? 1 : 0;
  const std::int64_t inputs = weights_[0].input.shape()[1];
  if (node.rank() != 3 || node.extent(2) != inputs || node.extent(time) == 0) {
    fail(name, "needs [", time == 0 ? "time, batch, " : "batch, time, ", inputs, "] with at least one time, but got ",
         node);
  }
  if (cell.defined() && cell_ != Cell::lstm) fail(name, "only an Lstm has a cell state");
  const Shape shape{weights_.size(), node.extent(1 - time), weights_[0].hidden.shape()[1]};
  const auto starting = [&](const Tensor& given) {
    if (given.defined() && given.shape() != shape) fail(name, "a state must be ", shape, ", but is ", node_of(given));
    return unstack(given.defined() ? given : zeros(shape, widened(weights_[0].hidden.dtype())));
  };
  std::vector<Tensor> hiddens = starting(hidden), cells = starting(cell);
  Tensor sequence = contiguous(options_.batch_first ? permute(x, {1, 0, 2}) : x);
  for (std::size_t n = 0; n < weights_.size(); ++n) {
    if (n > 0 && dropout_.is_active()) sequence = dropout_(sequence);
    const Tensor outputs = unroll(weights_[n], sequence, false, hiddens[n], cells[n]);
    n += options_.bidirectional ? 1 : 0;
    sequence = options_.bidirectional ? concat({outputs, unroll(weights_[n], sequence, true, hiddens[n], cells[n])}, 2)
                                      : outputs;
  }
  return {options_.batch_first ? contiguous(permute(sequence, {1, 0, 2})) : sequence, stack(hiddens),
          cell_ == Cell::lstm ? stack(cells) : Tensor()};
}

}  // namespace pullback::nn
