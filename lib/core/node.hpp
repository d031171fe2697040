// A node of the eager graph: one op's result, and the links to its inputs.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <pullback/parameter.hpp>
#include <pullback/tensor.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/memory_pool.hpp"
#include "core/counts.hpp"
#include "kernels/simd/halves.hpp"

namespace pullback::detail {

struct Cell;
struct Op;

/// The head of a block of elements, which a tensor shares with its views.
struct alignas(kernels::block_alignment) Buffer {
  std::atomic<std::uint64_t> holders;
  std::size_t size_class;
};

/// A name and, for a parameter or variable, the identity that its gradients are filed under.
struct Label {
  std::atomic<std::uint64_t> holders;
  std::uint64_t identity;  ///< 0 for a plain name. It rises in the order of creation, and is odd for a parameter.
  std::string name;
  std::shared_ptr<const void> owner{};  ///< Keeps alive an op that was defined at run time.
  std::weak_ptr<Cell> cell{};           ///< A parameter's.
  std::uint64_t version = 1;            ///< Counts a parameter's values.
};

constexpr bool is_parameter(std::uint64_t identity) { return identity % 2 == 1; }

/// Rare facts about a node, as bits. An op's result takes over the first four from its inputs.
using Traits = std::uint8_t;
namespace trait {
/// An f64 that was made from no float tensor. It takes the dtype of any that it meets.
inline constexpr Traits weak = 1;
/// A gradient on its way that may hold selected zeros. See ops/support/selected_zeros.hpp.
inline constexpr Traits selective = 2;
/// It was made from a node that had one of the next two traits by then. See autodiff/outdated.hpp.
inline constexpr Traits made_from_differentiated = 4, made_from_spent = 8;
/// An op that `grad` has passed through.
inline constexpr Traits differentiated = 16;
/// An op that `backward` has passed through and kept, or a value that its parameter has no longer.
inline constexpr Traits spent = 32;
/// A parameter's value under a graph that was kept.
inline constexpr Traits under_kept_graph = 64;
/// Those that the caller of an op may set, besides those that its result takes from its inputs.
inline constexpr Traits chosen = weak | selective;
}  // namespace trait

/// An op's fixed settings, such as its axes: any small struct without padding.
class Attributes {
 public:
  Attributes() = default;
  template <class T>
  requires std::has_unique_object_representations_v<T>
  static Attributes of(const T& settings) {
    static_assert(sizeof(T) <= sizeof(words_));
    Attributes attributes{};
    std::memcpy(attributes.words_.data(), &settings, sizeof(T));
    return attributes;
  }
  template <class T>
  T as() const {
    T settings;
    std::memcpy(static_cast<void*>(&settings), words_.data(), sizeof(T));
    return settings;
  }
  const std::array<std::uint64_t, 3>& words() const { return words_; }
  bool operator==(const Attributes&) const = default;

 private:
  std::array<std::uint64_t, 3> words_;
};

enum class Layout : std::uint8_t {
  contiguous,  ///< Row-major with no gaps. `Node::strides` is not filled in.
  uniform,     ///< Every stride is 0, so one element stands for all.
  strided,
};

/// Whether a node has its elements. Any value that is not named here is the number of the recorder that deferred its
/// op.
enum class ValueState : std::uint8_t {
  ready = 0,
  remote = 0xFD,    ///< They are on a device. See core/remote.hpp.
  evicted = 0xFE,   ///< They were freed, and can be made again from its inputs.
  symbolic = 0xFF,  ///< It will never have any.
};
constexpr bool is_deferred(ValueState state) { return state != ValueState::ready && state < ValueState::remote; }

using Strides = std::array<std::int64_t, max_rank>;
using Inputs = std::span<Node* const>;
using Tensors = std::vector<Tensor>;
using Flags = std::vector<bool>;

/// A node has two lives. Its *value* lasts while a tensor holds it or a derivative rule will read it. Its *structure*
/// (op, shape, name, inputs) lasts while it has a value or a consumer. Both counts share one atomic word.
struct Node {
  static constexpr std::uint64_t one_holder = 1;
  static constexpr std::uint64_t keeps_own_value = std::uint64_t{1} << 31;  ///< For its own derivative rule.
  static constexpr std::uint64_t one_consumer = std::uint64_t{1} << 32;
  static constexpr std::uint64_t value_bits = one_consumer - 1;
  static constexpr std::size_t inline_inputs = 3;

  // Only what every node needs is initialised. Nodes are made at the rate of tens of millions a second.
  Node(const Op* made_by, const Shape& extents, DType type) : op(made_by), dtype(type), shape(extents) {}

  Inputs inputs() const { return {input_count <= inline_inputs ? few_inputs.data() : many_inputs, input_count}; }
  /// Not counting the recorder that holds a deferred node. It may count one too many.
  std::uint64_t consumers() const {
    const std::uint64_t all = counts.load(std::memory_order_acquire) >> 32;
    return is_deferred(state.load(std::memory_order_relaxed)) ? all - 1 : all;
  }
  bool is(ValueState wanted) const { return state.load(std::memory_order_acquire) == wanted; }
  void become(ValueState next) { state.store(next, std::memory_order_release); }
  bool has(Traits any) const { return (traits.load(std::memory_order_relaxed) & any) != 0; }
  void add(Traits added) {
    if (!has(added)) traits.fetch_or(added, std::memory_order_relaxed);
  }
  void remove(Traits removed) {
    if (has(removed)) traits.fetch_and(static_cast<Traits>(~removed), std::memory_order_relaxed);
  }
  std::uint64_t identity() const { return label == nullptr ? 0 : label->identity; }
  std::size_t rank() const { return shape.size(); }
  std::int64_t extent(std::size_t axis) const { return shape.begin()[axis]; }
  template <class T>
  T* elements() const {
    return static_cast<T*>(data);
  }

  std::atomic<std::uint64_t> counts{one_holder};
  const Op* op;  ///< Null for a tensor that was made from values.
  void* data = nullptr;
  Buffer* buffer = nullptr;  ///< Null when the value fits in `small_value`.
  union {
    std::array<Node*, inline_inputs> few_inputs;
    Node** many_inputs;
  };
  std::uint32_t input_count = 0;  ///< 0 for an untracked result, which forgets its inputs.
  DType dtype;
  Layout layout = Layout::contiguous;
  std::uint8_t saved : 7 = 0;  ///< The values that the rule will read, as `Reads` bits. Stale once `released`.
  bool literal : 1 = false;    ///< Stands for a C++ number.
  bool tracked = false;

  Label* label = nullptr;
  std::int64_t size = 0;
  std::uint32_t depth = 0;                ///< The longest path down to a leaf, or 1 if it stands in for an op.
  std::atomic<std::uint16_t> readers{0};  ///< Backward passes that are running the rule, or `released`.
  std::atomic<Traits> traits{0};
  std::atomic<ValueState> state{ValueState::ready};
  alignas(8) std::array<std::byte, 8> small_value;
  Shape shape;
  union {
    Attributes attributes;
    /// For a spent value of a parameter: the version in which it last gave a gradient, or 0.
    std::uint64_t misused_in;
  };
  Strides strides;

  static constexpr std::uint16_t released = 0xFFFF;
};
static_assert(sizeof(Node) == 256);

/// All that says what kind of tensor a node is, but for its extents and strides.
inline std::uint64_t kind_word(const Node& node) {
  return node.rank() << 32 | (node.traits.load(std::memory_order_relaxed) & trait::chosen) << 24U |
         (node.tracked ? 1U : 0U) << 16 | static_cast<unsigned>(node.layout) << 8 | static_cast<unsigned>(node.dtype);
}

/// For a node that nothing else has seen yet.
inline void set_chosen_traits(Node& node, Traits traits) {
  const Traits others = node.traits.load(std::memory_order_relaxed) & ~trait::chosen;
  node.traits.store(others | (traits & trait::chosen), std::memory_order_relaxed);
}

/// Asks for the fields that a walk reads. Nodes lie in the order of their making, so `ahead` may count from any of
/// them.
inline void prefetch_node(const Node* node, std::ptrdiff_t ahead = 0) {
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(node) + static_cast<std::uintptr_t>(ahead) * sizeof(Node);
  kernels::prefetch(std::bit_cast<const void*>(address));
  kernels::prefetch(std::bit_cast<const void*>(address + kernels::block_alignment));
}

/// The library's way into the private parts of the public handles.
struct Access {
  static Tensor adopt(Node* node) { return Tensor(node); }
  static Node* node(const Tensor& tensor) { return tensor.node_; }
  static const Tensor& value(const Parameter& parameter) { return parameter.current(); }
  template <class Handle>
  static auto& member(Handle& handle) {
    return handle.member_;
  }
  /// A parameter, buffer or generator from what it is a handle to.
  template <class Handle>
  static Handle handle(std::shared_ptr<Part> part) {
    Handle made;
    made.member_ = Member(std::move(part));
    return made;
  }
};

[[noreturn]] void refuse_undefined(std::string_view caller);

/// The node of a tensor that a user passed to `caller`.
inline Node& node_of(const Tensor& tensor, std::string_view caller = "tensor") {
  if (!tensor.defined()) refuse_undefined(caller);
  return *Access::node(tensor);
}

/// A `Tensor` for a node that something else keeps alive. It costs no counting.
class Borrowed {
 public:
  explicit Borrowed(Node* node) : tensor_(Access::adopt(node)) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {}  // NOLINT(modernize-use-equals-default): the union member must not be destroyed.

  const Tensor& operator*() const { return tensor_; }

 private:
  union {
    Tensor tensor_;
  };
};

[[noreturn]] void refuse_dtype(DType dtype);

// These list every dtype, so that the compiler asks about a new one.

/// Calls `body` with a zero of the C++ type that holds `dtype`.
template <class Body>
decltype(auto) with_float_type(DType dtype, Body&& body) {
  switch (dtype) {
    case f32:
      return body(float{});
    case f64:
      return body(double{});
    case i64:
    case boolean:
    case bf16:
    case f16:
      break;
  }
  refuse_dtype(dtype);
}

template <class Body>
decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case f32:
      return body(float{});
    case f64:
      return body(double{});
    case i64:
      return body(std::int64_t{});
    case boolean:
      return body(bool{});
    case bf16:
    case f16:
      break;
  }
  refuse_dtype(dtype);
}

/// Also for the types that are only stored.
template <class Body>
decltype(auto) with_stored_type(DType dtype, Body&& body) {
  if (dtype == bf16) return body(kernels::BrainFloat{});
  if (dtype == f16) return body(kernels::Half{});
  return with_type(dtype, body);
}

/// The dtype of arithmetic on `dtype`, and of its gradients.
constexpr DType widened(DType dtype) { return is_half(dtype) ? f32 : dtype; }

constexpr std::int64_t width_of(DType dtype) {
  switch (dtype) {
    case f32:
      return 4;
    case f64:
    case i64:
      return 8;
    case boolean:
      return 1;
    case bf16:
    case f16:
      return 2;
  }
  __builtin_unreachable();
}

/// The product of the extents. Throws if one is negative or the bytes would overflow.
std::int64_t checked_size_of_any(const Shape& shape, std::string_view caller);

[[gnu::always_inline]] inline std::int64_t checked_size(const Shape& shape, std::string_view caller) {
  if (shape.size() > 2) return checked_size_of_any(shape, caller);
  const std::int64_t rows = shape.empty() ? 1 : shape.begin()[0], columns = shape.size() > 1 ? shape.begin()[1] : 1;
  return (rows | columns) >> 28 == 0 ? rows * columns : checked_size_of_any(shape, caller);
}

/// A contiguous node that has no size and no value yet.
inline Tensor new_node(const Op* op, const Shape& shape, DType dtype) {
  return Access::adopt(new (kernels::allocate_block(kernels::size_class(sizeof(Node)))) Node(op, shape, dtype));
}

/// Gives a new node, whose shape and dtype are those of `like`, its size, layout and chosen traits too.
void copy_form(Node& node, const Node& like);

/// A node with that form, and with no op and no value yet.
Tensor node_like(const Node& like);

Buffer* new_buffer(std::int64_t bytes);

/// Gives a node with no gaps room for its elements.
inline void allocate_value(Node& node) {
  const std::int64_t bytes = node.size * width_of(node.dtype);
  if (bytes <= static_cast<std::int64_t>(sizeof(node.small_value))) {
    node.data = node.small_value.data();
  } else {
    node.buffer = new_buffer(bytes);
    node.data = node.buffer + 1;
  }
}

void free_buffer(Node& node);

inline void free_value(Node& node) {
  if (node.buffer != nullptr) free_buffer(node);
}

/// Points `view` at the elements of `base`, from `offset` of its own elements in.
void share_value(Node& view, const Node& base, std::int64_t offset);

/// A node of its own for the same elements.
Tensor sharing(const Node& node);

/// An untracked tensor whose elements the caller must fill in before anything reads them.
Tensor uninitialised(const Shape& shape, DType dtype, std::string_view caller);

/// Whether nothing but the one tensor that the caller holds can see these elements.
inline bool is_sole_holder(const Node& node) {
  return (node.counts.load(std::memory_order_acquire) & Node::value_bits) == Node::one_holder &&
         (node.buffer == nullptr || node.buffer->holders.load(std::memory_order_acquire) == 1);
}

/// What may be built on a node whose elements are overwritten.
enum class Consumers : bool {
  none,
  used_up,  ///< For a parameter: any graph but one that was kept, which must be able to tell that it is outdated.
};

/// The one test of whether the holder of a tensor may write a row-major array over its elements.
inline bool is_overwritable(const Node& node, Consumers allowed = Consumers::none) {
  if (!is_sole_holder(node) || node.literal || node.layout != Layout::contiguous || !node.is(ValueState::ready))
    return false;
  return (allowed == Consumers::used_up && !node.has(trait::under_kept_graph)) || node.consumers() == 0;
}

/// Keeps a node's structure alive, but not its value, until `release_structure`.
inline void retain_structure(Node& node) { count_up(node.counts, Node::one_consumer); }
void release_structure(Node* node) noexcept;

/// Adds a holder, unless nothing wants the value any more.
bool retain_if_held(Node& node);

/// Makes `inputs` the node's inputs, and keeps the values that `saved` names.
void link(Node& node, Inputs inputs, std::uint8_t saved);

/// Lets go of the values that `link` kept. The caller must have set `readers` to `released`.
void release_saved(Node& node);

enum class Labelled { name, variable, parameter };
Label* new_label(std::string_view name, Labelled kind = Labelled::name);
/// No parameter or variable that exists has this identity or a higher one.
std::uint64_t next_identity();
Label* retain(Label* label);
void release(Label* label) noexcept;

}  // namespace pullback::detail
