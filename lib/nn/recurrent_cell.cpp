// Elman (1990), Hochreiter and Schmidhuber (1997), and Cho and others (2014).
#include "nn/recurrent_cell.hpp"

#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {
namespace {

nn::CellState next_of_lstm(const RecurrentCell& lstm, const Tensor& incoming, const nn::CellState& state) {
  const auto [input, forget, candidate, output] = lstm.places;
  const std::vector<Tensor> parts = split(incoming + matmul(state.hidden, lstm.weight), 4, 1);
  const auto gate = [&](std::size_t place, const Tensor& seen) {
    return lstm.of_gates(lstm.peepholes.defined() ? parts[place] + lstm.peepholes[place] * seen : parts[place]);
  };
  const Tensor kept = gate(forget, state.cell) * state.cell;
  const Tensor added = gate(input, state.cell);
  const Tensor cell = kept + added * lstm.of_candidate(parts[candidate]);
  const Tensor shown = gate(output, cell);
  return {shown * lstm.of_cell(cell), cell};
}

Tensor next_of_gru(const RecurrentCell& gru, const Tensor& incoming, const Tensor& hidden) {
  const std::int64_t width = hidden.shape()[1];
  const auto carried = [&](const Tensor& h, std::int64_t first_gate, std::int64_t gates) {
    const auto part = [&](const Tensor& x) {
      return gates == 3 ? x : narrow(x, -1, first_gate * width, gates * width);
    };
    const Tensor product = matmul(h, part(gru.weight));
    return split(gru.hidden_bias.defined() ? product + part(gru.hidden_bias) : product, gates, 1);
  };
  const std::vector<Tensor> x = split(incoming, 3, 1);
  const std::vector<Tensor> h = carried(hidden, 0, gru.resets_after_product ? 3 : 2);
  const Tensor reset = gru.of_gates(x[gru.places[0]] + h[gru.places[0]]);
  const Tensor update = gru.of_gates(x[gru.places[1]] + h[gru.places[1]]);
  const Tensor recalled = gru.resets_after_product ? reset * h[2] : carried(reset * hidden, 2, 1)[0];
  const Tensor candidate = gru.of_candidate(x[2] + recalled);
  return candidate + update * (hidden - candidate);
}

/// The input's part of the gates, and whether each sequence is still going.
using Rows = std::pair<Tensor, Tensor>;

/// Tracing a loop takes longer than so few steps, as in decoding one token at a time.
constexpr std::int64_t most_unrolled_steps = 4;

/// From here on, a step of one sequence is bound by reading the weights. It gains more from a batch than from a loop.
constexpr std::int64_t least_weights_to_batch = 1 << 15;

template <class Step>
std::pair<nn::CellState, Tensor> unrolled(const Step& step, nn::CellState state, const Rows& rows, bool reverse) {
  std::vector<Tensor> outputs = unbind(rows.first);
  for (std::size_t turn = 0; turn < outputs.size(); ++turn) {
    const std::size_t t = reverse ? outputs.size() - 1 - turn : turn;
    std::tie(state, outputs[t]) = step(state, Rows(outputs[t], rows.second.defined() ? rows.second[t] : Tensor()));
  }
  return {state, stack(outputs)};
}

}  // namespace

nn::CellState RecurrentCell::next(const Tensor& incoming, const nn::CellState& state) const {
  if (kind == Type::lstm) return next_of_lstm(*this, incoming, state);
  if (kind == Type::gru) return {next_of_gru(*this, incoming, state.hidden), state.cell};
  return {of_candidate(incoming + matmul(state.hidden, weight)), state.cell};
}

Tensor RecurrentCell::scanned(const Tensor& incoming, const Tensor& is_within, bool reverse,
                              nn::CellState& state) const {
  const bool has_cell = kind == Type::lstm;
  const std::array given{incoming, state.hidden, has_cell ? state.cell : state.hidden};
  const Promotion dtype = common_dtype(given, Domain::floats, "recurrent");
  const nn::CellState first{convert(state.hidden, dtype), has_cell ? convert(state.cell, dtype) : Tensor()};
  const auto step = [&](const nn::CellState& now, const Rows& row) {
    const auto& [x, counts] = row;
    nn::CellState then = next(x, now);
    if (counts.defined()) then.hidden = where(counts, then.hidden, now.hidden);
    if (counts.defined() && has_cell) then.cell = where(counts, then.cell, now.cell);
    return std::pair(then, then.hidden);
  };
  const Rows rows(incoming, is_within);
  const bool joins_other_samples = modes.recorder != nullptr && modes.recorder->batches() && incoming.shape()[1] == 1 &&
                                   weight.size() >= least_weights_to_batch;
  const bool unrolls = (incoming.shape()[0] <= most_unrolled_steps && !is_for_export()) || joins_other_samples;
  const auto [last, hiddens] =
      unrolls ? unrolled(step, first, rows, reverse) : scan(step, first, rows, {.reverse = reverse});
  state.hidden = last.hidden;
  if (has_cell) state.cell = last.cell;
  return is_within.defined() ? where(is_within, hiddens, 0) : hiddens;
}

}  // namespace pullback::detail
