#include "core/recorder.hpp"

#include "core/failure.hpp"
#include "core/op.hpp"

namespace pullback::detail {
namespace {
constinit std::array<std::atomic<Recorder*>, Node::symbolic> recorders{};
}  // namespace

void register_recorder(std::uint8_t number, Recorder& recorder) {
  recorders[number].store(&recorder, std::memory_order_release);
}

void compute_pending(const Node& node) {
  const std::uint8_t number = node.pending.load(std::memory_order_acquire);
  if (number == Node::evicted) return restore(node);
  if (number != Node::ready && number != Node::symbolic) recorders[number].load(std::memory_order_acquire)->flush();
  if (is_symbolic(node)) {
    fail("read", node,
         " has no elements. It stands for any value, in a function that is given to vmap or exported, which must not "
         "read or keep it. Or memory ran out in compile()");
  }
}

}  // namespace pullback::detail
