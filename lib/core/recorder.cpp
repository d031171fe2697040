#include "core/recorder.hpp"

#include "core/failure.hpp"

namespace pullback::detail {
namespace {
constinit std::array<std::atomic<Recorder*>, Node::symbolic> recorders{};
}  // namespace

void register_recorder(std::uint8_t number, Recorder& recorder) {
  recorders[number].store(&recorder, std::memory_order_release);
}

void settle_pending(const Node& node) {
  const std::uint8_t number = node.pending.load(std::memory_order_acquire);
  if (number == Node::symbolic) {
    fail("equations", "a derivative rule reads the elements of ", node, ", so it cannot be written as a formula");
  }
  if (number != Node::ready) recorders[number].load(std::memory_order_acquire)->flush();
}

}  // namespace pullback::detail
