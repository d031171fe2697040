// Reading a tensor.
#include <pullback/tensor.hpp>

#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback {

using namespace detail;

namespace {

double element_at(const Node& node, std::int64_t offset) {
  return with_stored_type(node.dtype, [&]<class T>(T) { return static_cast<double>(node.elements<T>()[offset]); });
}

}  // namespace

Shape Tensor::shape() const { return node_of(*this, "shape").shape; }
DType Tensor::dtype() const { return node_of(*this, "dtype").dtype; }
std::int64_t Tensor::rank() const { return static_cast<std::int64_t>(node_of(*this, "rank").rank()); }
std::int64_t Tensor::size() const { return node_of(*this, "size").size; }
bool Tensor::tracked() const { return node_of(*this, "tracked").tracked; }

std::string Tensor::name() const {
  const Label* label = node_of(*this, "name").label;
  return label == nullptr ? "" : label->name;
}

double Tensor::item() const {
  const Node& node = value_of(*this, "item");
  if (modes.recorder != nullptr) modes.recorder->reading(node);
  if (node.size != 1) fail("item", "needs exactly one element, but the tensor is ", node);
  return element_at(node, 0);
}

double Tensor::at(const Shape& index) const {
  const Node& node = value_of(*this, "at");
  if (modes.recorder != nullptr) modes.recorder->reading(node);
  if (index.size() != node.rank()) fail("at", "needs one index for each axis: ", index, " in ", node);
  const Strides strides = strides_of(node);
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < node.rank(); ++axis) {
    const std::int64_t extent = node.extent(axis);
    if (index[axis] < -extent || index[axis] >= extent) fail("at", "index ", index, " is outside ", node);
    offset += (index[axis] < 0 ? index[axis] + extent : index[axis]) * strides[axis];
  }
  return element_at(node, offset);
}

void detail::refuse_narrowing(std::int64_t value) {
  fail("copy_to", value, " does not fit the integer type asked for");
}

}  // namespace pullback
