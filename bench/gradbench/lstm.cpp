// lstm: the gradient of the loss of stacked LSTM layers with diagonal weights, which predict the bits of the next
// character. The forget and output gates read a layer's input, and the input gate and the change read its hidden state.
// The sizes are the layers, the characters and the bits of a character.
#include "tasks.hpp"

namespace bench {
namespace lstm {
namespace {

// A layer has a row of weights for each gate in this order, and then a row of biases for each.
constexpr int forget_gate = 0;
constexpr int input_gate = 1;
constexpr int output_gate = 2;
constexpr int change_gate = 3;
constexpr int gate_count = 4;

/// The rows of "ends" are the weights of the input, and the weights and biases of the output.
Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  const std::int64_t layers = sizes[0];
  const std::int64_t bits = sizes[2];
  return {{"layers", pb::rand({layers, 2, gate_count, bits}, rng)},
          {"ends", pb::rand({3, bits}, rng)},
          {"state", pb::rand({layers, 2, bits}, rng)},
          {"text", pb::randint(0, 2, {sizes[1], bits}, rng).to(pb::f64)}};
}

struct State {
  Tensor hidden;
  Tensor cell;
};

/// The hidden states of one layer. The gates that read only the input are computed for all characters at once.
Tensor run_layer(const Tensor& layer, const State& first, const Tensor& inputs) {
  const Tensors weights = pb::unbind(layer[0]);
  const Tensors biases = pb::unbind(layer[1]);
  const auto gate = [&](int which, const Tensor& x) { return x * weights[which] + biases[which]; };
  const auto step = [&](const State& state, const std::pair<Tensor, Tensor>& gates) {
    const auto& [forget, output] = gates;
    const Tensor added = pb::sigmoid(gate(input_gate, state.hidden)) * pb::tanh(gate(change_gate, state.hidden));
    const Tensor cell = state.cell * forget + added;
    const Tensor hidden = output * pb::tanh(cell);
    return std::pair{State{hidden, cell}, hidden};
  };
  const std::pair gates{pb::sigmoid(gate(forget_gate, inputs)), pb::sigmoid(gate(output_gate, inputs))};
  return pb::scan(step, first, gates).second;
}

Tensor loss(const Tensors& parameters, const Tensor& states, const Tensor& text) {
  const Tensor& layers = parameters[0];
  const Tensor& ends = parameters[1];
  const std::int64_t steps = text.shape()[0] - 1;
  Tensor signal = pb::narrow(text, 0, 0, steps) * ends[0];
  for (std::int64_t i = 0; i < layers.shape()[0]; ++i)
    signal = run_layer(layers[i], {states[i][0], states[i][1]}, signal);
  const Tensor scores = signal * ends[1] + ends[2];
  const Tensor log_total = pb::log(2 + pb::sum(pb::exp(scores), 1, true));
  return -pb::mean(pb::narrow(text, 0, 1, steps) * (scores - log_total));
}

Call with_loop(const Inputs& inputs) {
  const auto gradient = [](const Tensors& parameters, const Tensor& states, const Tensor& text) {
    return pb::grad(loss)(parameters, states, text);
  };
  return under_jit(gradient, Tensors{inputs.at("layers"), inputs.at("ends")}, inputs.at("state"), inputs.at("text"));
}

/// Advances one bit of one layer. The weights and biases of that bit lie `bits` apart.
template <class T>
void advance(const T* layer, std::size_t bits, const T& input, T& hidden, T& cell) {
  const T* const biases = layer + gate_count * bits;
  const T forget = sigmoid(input * layer[forget_gate * bits] + biases[forget_gate * bits]);
  const T admit = sigmoid(hidden * layer[input_gate * bits] + biases[input_gate * bits]);
  const T output = sigmoid(input * layer[output_gate * bits] + biases[output_gate * bits]);
  const T change = tanh(hidden * layer[change_gate * bits] + biases[change_gate * bits]);
  cell = cell * forget + admit * change;
  hidden = output * tanh(cell);
}

const auto scalar_loss = []<class T>(std::span<const T> parameters, const Numbers& first_states, const Numbers& text,
                                     std::size_t bits) {
  const std::size_t layers = first_states.size() / (2 * bits);
  const auto ends = parameters.last(3 * bits);
  std::vector<T> states(first_states.begin(), first_states.end());
  std::vector<T> signal(bits);
  T total = 0;
  for (std::size_t start = 0; start + bits < text.size(); start += bits) {
    for (std::size_t bit = 0; bit < bits; ++bit) signal[bit] = text[start + bit] * ends[bit];
    for (std::size_t layer = 0; layer < layers; ++layer) {
      for (std::size_t bit = 0; bit < bits; ++bit) {
        T& hidden = states[2 * layer * bits + bit];
        T& cell = states[(2 * layer + 1) * bits + bit];
        advance(&parameters[2 * layer * gate_count * bits + bit], bits, signal[bit], hidden, cell);
        signal[bit] = hidden;
      }
    }
    T exponentials = 2;
    for (std::size_t bit = 0; bit < bits; ++bit) {
      signal[bit] = signal[bit] * ends[bits + bit] + ends[2 * bits + bit];
      exponentials += exp(signal[bit]);
    }
    const T log_total = log(exponentials);
    for (std::size_t bit = 0; bit < bits; ++bit) total += text[start + bits + bit] * (signal[bit] - log_total);
  }
  return T(-total / static_cast<double>(text.size() - bits));
};

Call on_tape(const Inputs& inputs) {
  const Tensor& text = inputs.at("text");
  return gradient_on_tape(scalar_loss, numbers_of({inputs.at("layers"), inputs.at("ends")}),
                          numbers_of({inputs.at("state")}), numbers_of({text}), text.shape()[1]);
}

}  // namespace
}  // namespace lstm

Task lstm_task() {
  return {
      "lstm", {{2, 1024, 14}, {4, 4096, 14}}, lstm::make_inputs, {{"loop", lstm::with_loop}, {"tape", lstm::on_tape}}};
}

}  // namespace bench
