// Tensors whose elements are on a device. The first read fetches them, and the tensor is then like any other.
#pragma once

#include "core/backend.hpp"

namespace pullback::detail {

/// The `size_class` of the buffer of such a tensor.
inline constexpr std::size_t remote_size_class = SIZE_MAX;

/// A tensor with the shape, dtype and chosen traits of `like`.
Tensor remote_tensor(const Node& like, std::shared_ptr<const DeviceArray> array);

/// Null unless the node's elements are on a device.
std::shared_ptr<const DeviceArray> remote_array_of(const Node& node);

void fetch_remote(const Node& node);
void free_remote(Buffer* buffer) noexcept;

}  // namespace pullback::detail
