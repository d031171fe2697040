// Lets an export see one direction of one recurrent layer as a whole, and not only its steps.
#pragma once

#include <functional>
#include <pullback/nn/activation.hpp>

namespace pullback::detail {

struct RecurrentPass {
  std::int64_t gates;
  bool is_reversed;
  const nn::Activation& activation;  ///< Only with one gate.
  const Parameter &input_weight, &hidden_weight, &input_bias, &hidden_bias;
  const Tensor &sequence, &lengths;
  Tensor &hidden, &cell;  ///< The first states, which `unroll` replaces with the last.
  std::function<Tensor()> unroll;
};

/// Calls `unroll`, and returns the outputs.
using PassWatcher = std::function<Tensor(const RecurrentPass&)>;

/// Set only while an export traces, which keeps all work on its own thread.
inline constinit thread_local const PassWatcher* pass_watcher = nullptr;

}  // namespace pullback::detail
