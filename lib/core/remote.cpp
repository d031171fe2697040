#include "core/remote.hpp"

#include <mutex>

#include "base/static_mutex.hpp"
#include "core/failure.hpp"

namespace pullback {
namespace detail {
namespace {

/// No view shares it, since an op fetches its inputs first.
struct RemoteBuffer : Buffer {
  std::shared_ptr<const DeviceArray> array;
};

constinit os::StaticMutex remote_mutex;

}  // namespace

Tensor remote_tensor(const Node& like, std::shared_ptr<const DeviceArray> array) {
  Tensor tensor = node_like(like);
  Node& node = node_of(tensor);
  node.layout = Layout::contiguous;
  node.buffer = new RemoteBuffer{{1, remote_size_class}, std::move(array)};
  node.become(ValueState::remote);
  return tensor;
}

std::shared_ptr<const DeviceArray> remote_array_of(const Node& node) {
  if (!node.is(ValueState::remote)) return nullptr;
  const std::lock_guard lock(remote_mutex);
  return node.is(ValueState::remote) ? static_cast<const RemoteBuffer*>(node.buffer)->array : nullptr;
}

// The lock is not held while the device is waited for. Two threads may then both fetch, and the first to finish counts.
void fetch_remote(const Node& node) {
  const std::shared_ptr<const DeviceArray> array = remote_array_of(node);
  if (array == nullptr) return;
  const Tensor fetched = uninitialised(node.shape, node.dtype, "read");
  array->fetch({node_of(fetched).elements<std::byte>(), static_cast<std::size_t>(node.size * width_of(node.dtype))});

  const std::lock_guard lock(remote_mutex);
  if (!node.is(ValueState::remote)) return;
  // A node's value is not part of what it is, so it may be filled in through any reference.
  Node& own = const_cast<Node&>(node);
  free_buffer(own);
  share_value(own, node_of(fetched), 0);
  own.become(ValueState::ready);
}

void free_remote(Buffer* buffer) noexcept { delete static_cast<RemoteBuffer*>(buffer); }

}  // namespace detail

Device Device::with(const DeviceOptions& options) const {
  if (backend_ == nullptr) detail::fail("Device::with", "there is no device to give options to. Use Device::find");
  return Device(backend_->with(options));
}

std::string Device::name() const { return backend_ != nullptr ? backend_->name() : "no device"; }

}  // namespace pullback
