// RNN, GRU and LSTM, unrolled to the length of each call's sequence.
#include "onnx/runtime/operators.hpp"
#include "ops/shapes/indexing.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

enum class Gates : std::int64_t { rnn = 1, gru = 3, lstm = 4 };

class Unroller {
 public:
  Unroller(NodeSettings& a, Gates gates)
      : gates_(gates),
        direction_(a.choice<Direction>("direction", {"forward", "reverse", "bidirectional"})),
        width_(a.take<std::int64_t>("hidden_size")),
        is_batch_first_(a.flag("layout")),
        resets_after_(gates == Gates::gru && a.flag("linear_before_reset")) {
    if (gates == Gates::lstm) a.only("input_forget", 0);
    std::vector<std::string> usual{"Sigmoid", "Tanh", "Tanh"};
    usual = gates == Gates::rnn ? std::vector{usual[1]} : gates == Gates::gru ? std::vector{usual[0], usual[1]} : usual;
    const std::optional<std::vector<std::string>> given = a.take<std::vector<std::string>>("activations");
    const std::size_t count = usual.size() * static_cast<std::size_t>(directions());
    if (given && given->size() < count) reject("it needs ", count, " activations, but has ", given->size());
    for (std::size_t i = 0; i < count; ++i)
      activations_.push_back(named(given ? (*given)[i] : usual[i % usual.size()]));
  }

  std::vector<Value> operator()(const Call& x) const {
    const Tensor sequence = time_first(x[0]);
    const Shape state{directions(), sequence.shape()[1], x[2].shape()[-1]};
    check_shapes(x, sequence, state);
    Tensor is_within;
    if (x.has(lengths)) {
      check_indices(x[lengths], sequence.shape()[0] + 1, IndexRole::length, "sequence_lens");
      is_within = reshape(arange(sequence.shape()[0]), {-1, 1, 1}) < unsqueeze(x[lengths], 1);
    }
    const auto start = [&](std::size_t i) { return x.has(i) ? time_first(x[i]) : zeros(state, widened(x[0].dtype())); };
    std::vector<Tensor> outputs, hiddens = unbind(start(first_hidden)), cells = unbind(start(first_cell));
    for (std::size_t d = 0; d < hiddens.size(); ++d)
      outputs.push_back(unroll(x, d, sequence, is_within, hiddens[d], cells[d]));
    const Tensor y = stack(outputs, 1);
    return {{is_batch_first_ ? permute(y, {2, 0, 1, 3}) : y}, {time_first(stack(hiddens))}, {time_first(stack(cells))}};
  }

 private:
  using Activation = Tensor (*)(const Tensor&);
  enum class Direction { forward, reverse, both };
  enum Input : std::size_t { from_input = 1, from_hidden, biases, lengths, first_hidden, first_cell, peepholes };

  /// Those of one direction. The hidden bias stays apart only for the reset gate's sake.
  struct Weights {
    Tensor hidden, hidden_bias, peepholes;
    const Activation* f;
  };

  static Activation named(const std::string& name) {
    if (name == "Sigmoid") return sigmoid;
    if (name == "Tanh") return tanh;
    if (name == "Relu") return relu;
    reject("the activation ", shortened(name, 80), " is not supported");
  }

  std::int64_t directions() const { return direction_ == Direction::both ? 2 : 1; }
  Tensor time_first(const Tensor& x) const { return is_batch_first_ ? transpose(x, 0, 1) : x; }

  void check_shapes(const Call& x, const Tensor& sequence, const Shape& state) const {
    const std::int64_t width = state[2], ways = directions();
    if (sequence.rank() != 3 || sequence.shape()[0] == 0 || width > INT32_MAX || width != width_.value_or(width))
      reject("the sequence ", x[0].shape(), " or the weights ", x[2].shape(), " do not fit the operator");
    const std::int64_t rows = static_cast<std::int64_t>(gates_) * width;
    const Shape start = is_batch_first_ ? Shape{state[1], ways, width} : state;
    const std::array<Shape, 8> wanted{x[0].shape(),
                                      {ways, rows, sequence.shape()[2]},
                                      {ways, rows, width},
                                      {ways, 2 * rows},
                                      {state[1]},
                                      start,
                                      start,
                                      {ways, 3 * width}};
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (x.has(i) && x[i].shape() != wanted[i]) reject("input ", i, " must be ", wanted[i], ", but is ", x[i].shape());
    }
  }

  // The gates are in the order input, output, forget, cell.
  static nn::CellState lstm_step(const Weights& w, const Tensor& incoming, const nn::CellState& state) {
    const std::vector<Tensor> gates = split(incoming + matmul(state.hidden, w.hidden), 4, 1);
    const auto gate = [&](std::size_t i, const Tensor& seen) {
      return w.f[0](w.peepholes.defined() ? gates[i] + w.peepholes[i] * seen : gates[i]);
    };
    const Tensor cell = gate(2, state.cell) * state.cell + gate(0, state.cell) * w.f[1](gates[3]);
    return {gate(1, cell) * w.f[2](cell), cell};
  }

  // The gates are in the order update, reset, new.
  Tensor gru_step(const Weights& w, const Tensor& incoming, const Tensor& hidden) const {
    const std::int64_t width = hidden.shape()[1];
    const auto carried = [&](const Tensor& h, std::int64_t first, std::int64_t count) {
      const Tensor product = matmul(h, narrow(w.hidden, 1, first, count));
      return w.hidden_bias.defined() ? product + narrow(w.hidden_bias, 0, first, count) : product;
    };
    const std::vector<Tensor> gates =
        split(w.f[0](narrow(incoming, 1, 0, 2 * width) + carried(hidden, 0, 2 * width)), 2, 1);
    const Tensor reset =
        resets_after_ ? gates[1] * carried(hidden, 2 * width, width) : carried(gates[1] * hidden, 2 * width, width);
    const Tensor candidate = w.f[1](narrow(incoming, 1, 2 * width, width) + reset);
    return candidate + gates[0] * (hidden - candidate);
  }

  Tensor unroll(const Call& x, std::size_t d, const Tensor& sequence, const Tensor& is_within, Tensor& hidden,
                Tensor& cell) const {
    Weights w{transpose(x[from_hidden][d]), {}, {}, &activations_[d * activations_.size() / x[from_hidden].shape()[0]]};
    if (x.has(peepholes)) w.peepholes = reshape(x[peepholes][d], {3, hidden.shape()[1]});
    Tensor incoming =
        matmul(is_within.defined() ? where(is_within, sequence, 0) : sequence, transpose(x[from_input][d]));
    if (x.has(biases)) {
      const std::vector<Tensor> halves = split(x[biases][d], 2);
      incoming += gates_ == Gates::gru ? halves[0] : halves[0] + halves[1];
      w.hidden_bias = halves[1];
    }
    std::vector<Tensor> steps = unbind(incoming);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      const std::size_t t = d == 1 || direction_ == Direction::reverse ? steps.size() - 1 - step : step;
      const nn::CellState next = gates_ == Gates::lstm ? lstm_step(w, steps[t], {hidden, cell})
                                 : gates_ == Gates::gru
                                     ? nn::CellState{gru_step(w, steps[t], hidden), cell}
                                     : nn::CellState{w.f[0](steps[t] + matmul(hidden, w.hidden)), cell};
      steps[t] = hidden = is_within.defined() ? where(is_within[t], next.hidden, hidden) : next.hidden;
      cell = is_within.defined() ? where(is_within[t], next.cell, cell) : next.cell;
    }
    return is_within.defined() ? where(is_within, stack(steps), 0) : stack(steps);
  }

  Gates gates_;
  Direction direction_;
  std::optional<std::int64_t> width_;
  bool is_batch_first_, resets_after_;
  std::vector<Activation> activations_;
};

template <Gates gates>
Kernel bind_recurrent(NodeSettings& a) {
  return Unroller(a, gates);
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"RNN", 3, 6, bind_recurrent<Gates::rnn>, 2, 7},
      {"GRU", 3, 6, bind_recurrent<Gates::gru>, 2, 7},
      {"LSTM", 3, 8, bind_recurrent<Gates::lstm>, 3, 7},
  };
}

}  // namespace pullback::detail::importing
