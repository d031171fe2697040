#include "core/leaf.hpp"

#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor tracked_leaf(const Tensor& value, std::string_view name, std::string_view caller) {
  const Node& node = value_of(value, caller);
  if (!is_float(node.dtype))
    fail(caller, "only floats have gradients, but ", node, " is ", node.dtype, ". Use .to(f32)");
  return leaf(value, new_label(name.empty() && node.label != nullptr ? node.label->name : name, true), true);
}

}  // namespace

Tensor detail::literal(const Number& number, DType dtype) {
  Tensor result = new_node(nullptr, {}, dtype);
  Node& node = node_of(result);
  node.size = 1;
  node.literal = true;
  node.data = node.small_value.data();
  with_type(dtype, [&]<class T>(T) {
    *node.elements<T>() =
        dtype == i64 && number.dtype != f64 ? static_cast<T>(number.whole) : static_cast<T>(number.real);
  });
  return result;
}

Tensor detail::leaf(const Tensor& value, Label* label, bool tracked) {
  const Node& source = value_of(value, "parameter");
  Tensor result = new_node(nullptr, source.shape, source.dtype);
  Node& node = node_of(result);
  node.label = label;
  node.size = source.size;
  node.tracked = tracked;
  if (source.layout == Layout::contiguous) {
    share_value(node, source, 0);
  } else {
    allocate_value(node);
    kernels::gather_all(source_of(source, source.shape), node.data);
  }
  return result;
}

void detail::replace_value(const Parameter& parameter, const Tensor& value) {
  Tensor& current = Access::value(parameter);
  current = leaf(value, retain(node_of(current).label), current.tracked());
}

void detail::rename(const Parameter& parameter, std::string_view name) {
  Tensor& current = Access::value(parameter);
  current = leaf(current, new Label{1, node_of(current).identity(), std::string(name)}, current.tracked());
}

Parameter parameter(const Tensor& value, std::string_view name) {
  Parameter result;
  result.value_ = std::make_shared<Tensor>(tracked_leaf(value, name, "parameter"));
  return result;
}

Tensor variable(const Tensor& value, std::string_view name) { return tracked_leaf(value, name, "variable"); }

void Parameter::assign(const Tensor& value) const {
  const Node& old = node_of(current());
  const Node& fresh = node_of(value, "assign");
  if (fresh.shape != old.shape || fresh.dtype != old.dtype) {
    fail("assign", "the shape and dtype must stay the same: ", old.dtype, " ", old, " was given ", fresh.dtype, " ",
         fresh);
  }
  replace_value(*this, value);
}

Parameter Parameter::clone() const {
  Parameter copy = parameter(current());
  if (frozen()) copy.freeze();
  return copy;
}

void Parameter::set_tracked(bool tracked) const {
  current() = leaf(current(), retain(node_of(current()).label), tracked);
}

void Parameter::refuse_placeholder() {
  fail("parameter", "the parameter holds nothing: it was default-constructed or moved from");
}

}  // namespace pullback
