#include "core/leaf.hpp"

#include "core/cell.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor tracked_leaf(const Tensor& value, std::string_view name, Labelled kind) {
  const char* caller = kind == Labelled::parameter ? "parameter" : "variable";
  const Node& node = node_of(value, caller);
  if (!is_float(node.dtype))
    fail(caller, "only floats have gradients, but ", node, " is ", node.dtype, ". Use .to(f32)");
  const NoGrad no_grad;
  // Under vmap it has no elements to share, so an op must show the program where they come from.
  const bool needs_op = kind == Labelled::variable && is_symbolic(node) && !is_for_replay();
  Tensor result = needs_op ? value.named("") : leaf(value, nullptr, false);
  Node& own = node_of(result);
  if (name.empty() && node.label != nullptr) name = node.label->name;
  delete std::exchange(own.label, new_label(name, kind));
  own.tracked = true;
  own.remove(trait::weak | trait::selective);
  return result;
}

std::shared_ptr<Cell> parameter_cell(const Tensor& value, std::string_view name) {
  auto cell = std::make_shared<Cell>();
  cell->value = tracked_leaf(value, name, Labelled::parameter);
  node_of(cell->value).label->cell = cell;
  return cell;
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
  if (is_for_replay() && is_unknown(node_of(value, "parameter"))) {
    Tensor copy = modes.state->copy_of(value);
    node_of(copy).label = label;
    node_of(copy).tracked = tracked;
    return copy;
  }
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

void detail::give_value(const std::shared_ptr<Part>& cell, const Tensor& value) {
  const Node& old = node_of(value_in(cell));
  if (is_parameter(old.identity())) {
    if (!is_for_replay()) ensure_value(node_of(value));  // First, since it may throw.
    return write(cell, leaf(value, retain(old.label), old.tracked));
  }
  // A table of positions, say, stays as adaptable as it was made.
  const bool stays_weak = old.has(trait::weak) && value.dtype() == f64;
  Tensor kept = stays_weak ? leaf(value, nullptr, false) : value.detach();
  if (stays_weak) node_of(kept).add(trait::weak);
  write(cell, std::move(kept));
}

Tensor detail::assignable(const Node& old, const Tensor& value) {
  const Node& fresh = node_of(value, "assign");
  const bool adapts = fresh.has(trait::weak) && is_float(old.dtype);
  if (fresh.shape != old.shape || (fresh.dtype != old.dtype && !adapts)) {
    fail("assign", "the shape and dtype must stay the same: ", old.dtype, " ", old, " was given ", fresh.dtype, " ",
         fresh);
  }
  return adapts ? value.to(old.dtype) : value;
}

std::shared_ptr<Part> Cell::duplicate() const {
  note_side_effect("clones a module");
  std::shared_ptr<Cell> copy;
  if (is_parameter(node_of(value).identity())) {
    copy = parameter_cell(substitute_or_value(), value.name());
    node_of(copy->value).tracked = value.tracked();
  } else {
    copy = std::make_shared<Cell>(*this);
    copy->value = substitute_or_value().detach();
  }
  copy->is_in_module = is_in_module;
  return copy;
}

Parameter parameter(const Tensor& value, std::string_view name) {
  return Access::handle<Parameter>(parameter_cell(value, name));
}

Tensor variable(const Tensor& value, std::string_view name) { return tracked_leaf(value, name, Labelled::variable); }

void Parameter::assign(const Tensor& value) const { give_value(member_.part(), assignable(node_of(current()), value)); }

Parameter Parameter::clone() const {
  Parameter copy = parameter(current());
  if (frozen()) copy.freeze();
  return copy;
}

void Parameter::set_tracked(bool tracked) const {
  if (tracked != current().tracked()) write(member_.part(), leaf(current(), retain(node_of(current()).label), tracked));
}

void Parameter::refuse_undefined() {
  fail("parameter", "the parameter holds nothing: it was default-constructed or moved from");
}

}  // namespace pullback
