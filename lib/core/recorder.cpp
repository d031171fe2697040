#include "core/recorder.hpp"

#include "core/failure.hpp"
#include "core/op.hpp"
#include "core/recorder_pool.hpp"
#include "core/remote.hpp"

namespace pullback::detail {
namespace {
constinit std::array<std::atomic<Recorder*>, 256> recorders{};

}  // namespace

ValueState new_recorder_number() {
  static constinit std::atomic<std::uint64_t> made{0};
  const std::uint64_t number = ++made;
  return number < static_cast<std::uint64_t>(ValueState::remote) ? static_cast<ValueState>(number) : ValueState::ready;
}

void register_recorder(ValueState number, Recorder& recorder) {
  recorders[static_cast<std::size_t>(number)].store(&recorder, std::memory_order_release);
}

void supply_value(const Node& node) {
  const ValueState state = node.state.load(std::memory_order_acquire);
  if (state == ValueState::evicted) return restore(node);
  if (state == ValueState::remote) return fetch_remote(node);
  if (is_deferred(state)) recorders[static_cast<std::size_t>(state)].load(std::memory_order_acquire)->flush();
  if (is_symbolic(node)) refuse_reading(node);
}

void refuse_reading(const Node& node) {
  if (is_for_replay())
    fail("jit", "the function reads the elements of ", node,
         ", which a replay could not do. Return the tensor and read it outside, choose with where(), or use compile");
  fail("read", node,
       " has no elements. It stands for any value, in a function that is given to vmap, jit, a loop or cond, or is ",
       "exported, which must not read or keep it. Or memory ran out in compile()");
}

}  // namespace pullback::detail
