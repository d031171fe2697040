// The making and freeing of nodes and their elements.
//
// One atomic word counts a node's holders and its consumers, and each owner has a *share* of that word. Whoever gives
// up the last share in the value frees the elements. Whoever gives up the last of all destroys the node, and gives up
// its shares in its inputs in turn.
#include "core/node.hpp"

#include <algorithm>

#include "core/op.hpp"
#include "core/remote.hpp"

namespace pullback::detail {
namespace {

constexpr std::uint64_t value_bits = Node::value_bits;

/// Gives up `share` of a node's counts, and says whether that was the last of them.
[[gnu::always_inline]] inline bool give_up(Node& node, std::uint64_t share) {
  std::uint64_t counts = node.counts.load(std::memory_order_acquire);
  do {
    if ((counts & ~Node::keeps_own_value) == (share & ~Node::keeps_own_value)) return true;
    // A value that is not ready is left alone: another thread may be about to supply it.
    if ((share & value_bits) != 0 && (counts & value_bits) == (share & value_bits) && node.is(ValueState::ready)) {
      // The value goes first: once the count drops, another thread may destroy the node.
      free_value(node);
      return count_down(node.counts, share) == share;
    }
  } while (!replace_count(node.counts, counts, counts - share));
  return false;
}

[[gnu::always_inline]] inline void free_node(Node* node) {
  if (node->label != nullptr) release(node->label);
  kernels::free_block(node, kernels::size_class(sizeof(Node)));
}

/// Dead nodes wait in a list threaded through their `data`, so a graph of any depth needs no stack.
[[gnu::noinline]] void destroy_graph(Node* node) {
  node->data = nullptr;
  while (node != nullptr) {
    if (node->depth > 2048) prefetch_node(node, -24);
    auto* next = static_cast<Node*>(node->data);
    const std::uint8_t saved = node->readers.load(std::memory_order_relaxed) == Node::released ? 0 : node->saved;
    const Inputs inputs = node->inputs();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!give_up(*inputs[i], share_in_input(saved, i))) continue;
      free_value(*inputs[i]);
      inputs[i]->data = std::exchange(next, inputs[i]);
    }
    if (inputs.size() > Node::inline_inputs) pool_free(node->many_inputs, inputs.size_bytes());
    free_node(std::exchange(node, next));
  }
}

[[gnu::always_inline]] inline void release_share(Node* node, std::uint64_t share) {
  if (!give_up(*node, share)) return;
  free_value(*node);
  if (node->input_count == 0) return free_node(node);
  destroy_graph(node);
}

}  // namespace

void free_buffer(Node& node) {
  Buffer* buffer = std::exchange(node.buffer, nullptr);
  node.data = nullptr;
  if (buffer->holders.load(std::memory_order_acquire) == 1 || count_down(buffer->holders, 1) == 1) {
    if (buffer->size_class == remote_size_class) [[unlikely]]
      return free_remote(buffer);
    kernels::free_block(buffer, buffer->size_class);
  }
}

void retain(Node* node) noexcept { count_up(node->counts, Node::one_holder); }

void release(Node* node) noexcept { release_share(node, Node::one_holder); }

void release_structure(Node* node) noexcept { release_share(node, Node::one_consumer); }

bool retain_if_held(Node& node) {
  std::uint64_t counts = node.counts.load(std::memory_order_acquire);
  while ((counts & value_bits) != 0) {
    if (replace_count(node.counts, counts, counts + Node::one_holder)) return true;
  }
  return false;
}

void refuse_undefined(std::string_view caller) {
  fail(caller, "the tensor holds nothing: it was default-constructed or moved from");
}

void refuse_dtype(DType dtype) { fail("dtype", "this op has no kernel for ", dtype); }

std::int64_t checked_size_of_any(const Shape& shape, std::string_view caller) {
  // Zeros are left out of the check, so that the strides of an empty tensor cannot overflow either.
  constexpr std::int64_t most_elements = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(caller, "an extent is negative: ", shape);
    empty |= extent == 0;
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(extent, 1), &product) || product > most_elements) {
      fail(caller, "the number of elements overflows: ", shape);
    }
  }
  return empty ? 0 : product;
}

void copy_form(Node& node, const Node& like) {
  node.size = like.size;
  node.layout = like.layout;
  if (like.layout != Layout::contiguous) node.strides = like.strides;
  node.traits.store(like.traits.load(std::memory_order_relaxed) & trait::chosen, std::memory_order_relaxed);
}

Tensor node_like(const Node& like) {
  Tensor made = new_node(nullptr, like.shape, like.dtype);
  copy_form(node_of(made), like);
  return made;
}

Buffer* new_buffer(std::int64_t bytes) {
  const std::size_t size_class = kernels::size_class(sizeof(Buffer) + static_cast<std::size_t>(bytes));
  return new (kernels::allocate_block(size_class)) Buffer{1, size_class};
}

void share_value(Node& view, const Node& base, std::int64_t offset) {
  auto* start = base.elements<std::byte>();
  if (base.buffer == nullptr) {
    view.small_value = base.small_value;
    start = view.small_value.data() + (start - base.small_value.data());
  } else {
    count_up(base.buffer->holders, 1);
    view.buffer = base.buffer;
  }
  view.data = view.size == 0 ? start : start + offset * width_of(view.dtype);
}

Tensor sharing(const Node& node) {
  Tensor copy = node_like(node);
  share_value(node_of(copy), node, 0);
  return copy;
}

Tensor uninitialised(const Shape& shape, DType dtype, std::string_view caller) {
  Tensor result = new_node(nullptr, shape, dtype);
  Node& node = node_of(result);
  node.size = checked_size(shape, caller);
  allocate_value(node);
  return result;
}

void link(Node& node, Inputs inputs, std::uint8_t saved) {
  Node** slots = node.few_inputs.data();
  if (inputs.size() > Node::inline_inputs)
    slots = node.many_inputs = static_cast<Node**>(pool_allocate(inputs.size_bytes()));
  std::uint32_t depth = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    slots[i] = inputs[i];
    count_up(inputs[i]->counts, share_in_input(saved, i));
    depth = std::max(depth, inputs[i]->depth);
  }
  node.input_count = static_cast<std::uint32_t>(inputs.size());
  node.depth = depth + 1;
  node.saved = saved;
  if ((saved & reads_result) != 0)
    node.counts.store(Node::one_holder + Node::keeps_own_value, std::memory_order_relaxed);
}

void release_saved(Node& node) {
  if (node.saved == 0) return;
  const Inputs inputs = node.inputs();
  // Neither can be the last share: the node still links to each input, and the caller reaches the node.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (saves_input(node.saved, i)) give_up(*inputs[i], Node::one_holder);
  }
  if ((node.saved & reads_result) != 0) give_up(node, Node::keeps_own_value);
}

namespace {
constinit std::atomic<std::uint64_t> identities{2};
}  // namespace

std::uint64_t next_identity() { return identities.load(std::memory_order_relaxed); }

Label* new_label(std::string_view name, Labelled kind) {
  const std::uint64_t even = kind == Labelled::name ? 0 : identities.fetch_add(2, std::memory_order_relaxed);
  return new Label{1, even + (kind == Labelled::parameter ? 1 : 0), std::string(name)};
}

void release(Label* label) noexcept {
  if (count_down(label->holders, 1) == 1) delete label;
}

Label* retain(Label* label) {
  if (label != nullptr) count_up(label->holders, 1);
  return label;
}

}  // namespace pullback::detail
