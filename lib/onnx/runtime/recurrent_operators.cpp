// RNN, GRU and LSTM, on the cell that the library's own layers use.
#include "nn/recurrent_cell.hpp"
#include "onnx/runtime/operators.hpp"
#include "ops/shapes/indexing.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

using Gates = RecurrentCell::Type;

class RecurrentOperator {
 public:
  RecurrentOperator(NodeSettings& a, Gates gates)
      : gates_(gates),
        direction_(a.choice<Direction>("direction", {"forward", "reverse", "bidirectional"})),
        width_(a.take<std::int64_t>("hidden_size")),
        is_batch_first_(a.flag("layout")),
        resets_after_(gates == Gates::gru && a.flag("linear_before_reset")) {
    if (gates == Gates::lstm) a.only("input_forget", 0);
    std::vector<std::string> usual{"Sigmoid", "Tanh", "Tanh"};
    if (gates != Gates::lstm) usual.pop_back();
    if (gates == Gates::plain) usual.erase(usual.begin());
    const std::optional<std::vector<std::string>> given = a.take<std::vector<std::string>>("activations");
    const std::size_t count = usual.size() * static_cast<std::size_t>(directions());
    if (given && given->size() < count) reject("it needs ", count, " activations, but has ", given->size());
    for (std::size_t i = 0; i < count; ++i)
      activations_.push_back(named(given ? (*given)[i] : usual[i % usual.size()]));
  }

  std::vector<Value> operator()(const NodeInputs& x) const {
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
      outputs.push_back(one_direction(x, d, sequence, is_within, hiddens[d], cells[d]));
    const Tensor y = stack(outputs, 1);
    return {{is_batch_first_ ? permute(y, {2, 0, 1, 3}) : y}, {time_first(stack(hiddens))}, {time_first(stack(cells))}};
  }

 private:
  using Activation = Tensor (*)(const Tensor&);
  enum class Direction { forward, reverse, both };
  enum InputNumber : std::size_t { from_input = 1, from_hidden, biases, lengths, first_hidden, first_cell, peepholes };

  static Activation named(const std::string& name) {
    if (name == "Sigmoid") return sigmoid;
    if (name == "Tanh") return tanh;
    if (name == "Relu") return relu;
    reject("the activation ", shortened(name, 80), " is not supported");
  }

  std::int64_t directions() const { return direction_ == Direction::both ? 2 : 1; }
  Tensor time_first(const Tensor& x) const { return is_batch_first_ ? transpose(x, 0, 1) : x; }

  void check_shapes(const NodeInputs& x, const Tensor& sequence, const Shape& state) const {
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

  // ONNX has an LSTM's gates in the order input, output, forget, cell, and a GRU's in the order update, reset, new.
  RecurrentCell cell_of_direction(const NodeInputs& x, std::size_t d) const {
    const std::size_t count = activations_.size() / static_cast<std::size_t>(directions());
    const std::span own = std::span(activations_).subspan(d * count, count);
    RecurrentCell cell{
        .kind = gates_,
        .weight = transpose(x[from_hidden][d]),
        .places = gates_ == Gates::lstm ? std::array<std::size_t, 4>{0, 2, 3, 1} : std::array<std::size_t, 4>{1, 0},
        .of_gates = own.front(),
        .of_candidate = own[std::min<std::size_t>(1, count - 1)],
        .of_cell = own.back(),
        .resets_after_product = resets_after_};
    if (x.has(peepholes)) cell.peepholes = reshape(x[peepholes][d], {3, cell.weight.shape()[0]});
    return cell;
  }

  Tensor one_direction(const NodeInputs& x, std::size_t d, const Tensor& sequence, const Tensor& is_within,
                       Tensor& hidden, Tensor& cell_state) const {
    RecurrentCell cell = cell_of_direction(x, d);
    Tensor incoming =
        matmul(is_within.defined() ? where(is_within, sequence, 0) : sequence, transpose(x[from_input][d]));
    if (x.has(biases)) {
      const std::vector<Tensor> halves = split(x[biases][d], 2);
      incoming += gates_ == Gates::gru ? halves[0] : halves[0] + halves[1];
      if (gates_ == Gates::gru) cell.hidden_bias = halves[1];
    }
    nn::CellState state{hidden, cell_state};
    Tensor outputs = cell.scanned(incoming, is_within, d == 1 || direction_ == Direction::reverse, state);
    hidden = state.hidden;
    cell_state = state.cell;
    return outputs;
  }

  Gates gates_;
  Direction direction_;
  std::optional<std::int64_t> width_;
  bool is_batch_first_, resets_after_;
  std::vector<Activation> activations_;
};

template <Gates gates>
Kernel bind_recurrent(NodeSettings& a) {
  return RecurrentOperator(a, gates);
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"RNN", 3, 6, bind_recurrent<Gates::plain>, 2, 7},
      {"GRU", 3, 6, bind_recurrent<Gates::gru>, 2, 7},
      {"LSTM", 3, 8, bind_recurrent<Gates::lstm>, 3, 7},
  };
}

}  // namespace pullback::detail::importing
