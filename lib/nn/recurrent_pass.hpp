// Lets an export see one direction of one recurrent layer as a whole, and not only its steps.
#pragma once

#include <pullback/nn/activation.hpp>

#include "core/recorder.hpp"

namespace pullback::detail {

struct RecurrentPass : Composite {
  static constexpr std::string_view own_name = "recurrent pass";

  std::int64_t gates;
  bool is_reversed;
  const nn::Activation& activation;  ///< Only with one gate.
  const Parameter &input_weight, &hidden_weight, &input_bias, &hidden_bias;
  const Tensor &sequence, &lengths;
  Tensor &hidden, &cell;  ///< The first states, which `apply_ops` replaces with the last.
};

}  // namespace pullback::detail
