#include "jit/device_copy.hpp"

#include <mutex>
#include <unordered_map>

#include "core/layout.hpp"
#include "core/recorder.hpp"
#include "core/remote.hpp"

namespace pullback::detail {

struct DeviceInput::Copy {
  /// It shares the elements, and nothing overwrites elements that are shared. So the copy cannot go stale.
  Tensor original;
  std::shared_ptr<const DeviceArray> array;
};

namespace {

bool is_same_view(const Node& a, const Node& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.shape != b.shape) return false;
  const Strides of_a = strides_of(a);
  return std::equal(of_a.begin(), of_a.begin() + a.rank(), strides_of(b).begin());
}

/// The copies that some program still holds, by the address of their elements.
class SharedCopies {
 public:
  std::shared_ptr<const DeviceInput::Copy> copy_of(const Backend& backend, const Node& node) {
    const std::lock_guard lock(mutex_);
    if (const auto known = copies_.find(node.data); known != copies_.end()) {
      auto copy = known->second.lock();
      if (copy != nullptr && is_same_view(node_of(copy->original), node) && backend.holds(*copy->array)) return copy;
    }
    if (copies_.size() >= next_sweep_) {
      std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * copies_.size() + 64;
    }
    auto copy = std::make_shared<const DeviceInput::Copy>(DeviceInput::Copy{sharing(node), array_on(backend, node)});
    copies_[node.data] = copy;
    return copy;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const void*, std::weak_ptr<const DeviceInput::Copy>> copies_;
  std::size_t next_sweep_ = 0;
};

std::shared_ptr<const DeviceArray> own_array_on(const Backend& backend, const Node& node) {
  std::shared_ptr<const DeviceArray> array = remote_array_of(node);
  return array != nullptr && backend.holds(*array) ? array : nullptr;
}

}  // namespace

std::shared_ptr<const DeviceArray> array_on(const Backend& backend, const Node& node) {
  if (auto own = own_array_on(backend, node)) return own;
  ensure_value(node);
  return backend.send(RowMajor(node).elements<void>(), node.dtype, node.shape);
}

std::shared_ptr<const DeviceArray> DeviceInput::array_for(const Backend& backend, const Node& node) {
  if (auto own = own_array_on(backend, node)) {
    last_ = nullptr;
    return own;
  }
  ensure_value(node);
  static SharedCopies& shared = *new SharedCopies;
  if (last_ == nullptr || !have_same_elements(node_of(last_->original), node)) {
    last_ = shared.copy_of(backend, node);
  } else if (node.buffer != nullptr && node.data != node_of(last_->original).data) {
    last_ = std::make_shared<const Copy>(Copy{sharing(node), last_->array});  // So that they are compared only once.
  }
  return last_->array;
}

}  // namespace pullback::detail
