// Recorders that put ops off. Each has a number, which is the state of the nodes that it owes.
#pragma once

#include <cstring>
#include <mutex>

#include "core/recorder.hpp"

namespace pullback::detail {

/// Gives `ValueState::ready` if no number is left.
ValueState new_recorder_number();

/// Any thread may then flush it.
void register_recorder(ValueState number, Recorder& recorder);

/// They are never destroyed, so a thread that has seen a node deferred by one can always flush it.
template <class Deferring>
class RecorderPool {
 public:
  /// Null if all are in use.
  static Deferring* take() {
    RecorderPool& pool = instance();
    const std::lock_guard lock(pool.mutex_);
    if (pool.idle_.empty()) {
      pool.idle_.reserve(UINT8_MAX);
      const ValueState number = new_recorder_number();
      if (number == ValueState::ready) return nullptr;
      register_recorder(number, *pool.idle_.emplace_back(new Deferring(number)));
    }
    Deferring* const recorder = pool.idle_.back();
    pool.idle_.pop_back();
    return recorder;
  }

  static void give_back(Deferring* recorder) {
    const std::lock_guard lock(instance().mutex_);
    instance().idle_.push_back(recorder);
  }

 private:
  static RecorderPool& instance() {
    static RecorderPool& pool = *new RecorderPool;
    return pool;
  }

  std::mutex mutex_;
  std::vector<Deferring*> idle_;
};

/// A deferred node has no elements, so it keeps its place in the recording where they would go.
inline std::uint32_t place_in_recording(const Node& node) {
  std::uint32_t place = 0;
  std::memcpy(&place, node.small_value.data(), sizeof(place));
  return place;
}

/// The recorder must release the node's structure once it has another state.
inline void defer(Node& node, std::uint32_t place, ValueState number) {
  std::memcpy(node.small_value.data(), &place, sizeof(place));
  retain_structure(node);
  node.become(number);
}

}  // namespace pullback::detail
