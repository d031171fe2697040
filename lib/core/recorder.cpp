#include "core/recorder.hpp"

#include "core/failure.hpp"
#include "core/op.hpp"

namespace pullback::detail {
namespace {
constinit std::array<std::atomic<Recorder*>, Node::symbolic> recorders{};
}  // namespace

void leave_symbolic(Node& result, Inputs inputs) {
  result.pending = Node::symbolic;
  if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
  if (result.input_count == 0) link(result, inputs, 0);
}

Tensor expanded(const Node& result, Inputs inputs) {
  const NoGrad no_grad;
  std::vector<Tensor> operands;
  for (Node* input : inputs) operands.push_back(*Borrowed(input));
  return result.op->notation.expansion(result, operands);
}

void register_recorder(std::uint8_t number, Recorder& recorder) {
  recorders[number].store(&recorder, std::memory_order_release);
}

void settle_pending(const Node& node) {
  const std::uint8_t number = node.pending.load(std::memory_order_acquire);
  if (number == Node::evicted) return restore(node);
  if (number != Node::ready && number != Node::symbolic) recorders[number].load(std::memory_order_acquire)->flush();
  if (is_symbolic(node)) {
    fail("read", node,
         " has no elements. Either it stands for any value, while equations are written or a function is exported, or "
         "memory ran out in compile()");
  }
}

}  // namespace pullback::detail
