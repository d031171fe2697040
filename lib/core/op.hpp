// What defines an op, and how one is applied.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/parallel.hpp"
#include "core/failure.hpp"
#include "core/lowered_op.hpp"
#include "core/modes.hpp"
#include "core/node.hpp"
#include "core/notation.hpp"
#include "core/onnx_writer.hpp"
#include "core/piece.hpp"
#include "core/recorder.hpp"
#include "kernels/array/pointwise.hpp"
#include "kernels/codegen/symbolic_vector.hpp"
#include "kernels/simd/simd_target.hpp"
#include "pullback/detail/pool_allocator.hpp"

namespace pullback::detail {

/// Which values a derivative rule reads. Only those outlive the tensors that held them.
using Reads = std::uint8_t;
inline constexpr Reads reads_first = 1, reads_second = 2, reads_third = 4;
inline constexpr Reads reads_later = 8;  ///< Every input past the third.
inline constexpr Reads reads_result = 16;
inline constexpr Reads reads_inputs = reads_first | reads_second | reads_third | reads_later;

constexpr bool saves_input(Reads saved, std::size_t input) { return (saved >> (input < 3 ? input : 3) & 1U) != 0; }

/// A consumer's share in the counts of its input: a link, and the value too if its rule reads it.
constexpr std::uint64_t share_in_input(Reads saved, std::size_t input) {
  return Node::one_consumer + (saves_input(saved, input) ? Node::one_holder : 0);
}

/// What a derivative rule is given. It returns the gradient for input number `wanted`.
class RuleInputs {
 public:
  RuleInputs(Node& result, const Tensor& gradient)
      : g(gradient),
        node(result),
        values_{Borrowed(input(0)), Borrowed(input(1)), Borrowed(input(2)), Borrowed(&result)} {}

  /// The value of one of the first three inputs, or of the result. The op's `reads` must name it.
  const Tensor& x(std::size_t i = 0) const { return value(i, saves_input(node.saved, i)); }
  const Tensor& y() const { return value(3, (node.saved & reads_result) != 0); }

  /// The value of any input.
  Tensor any_input(std::size_t i) const;

  const Shape& shape(std::size_t i) const { return node.inputs()[i]->shape; }
  const Shape& wanted_shape() const { return shape(wanted); }
  bool is_constant(std::size_t i) const { return !node.inputs()[i]->tracked; }

  /// For an op with several results: whether the rule will be asked for the gradient of input `i`.
  bool is_wanted(std::size_t i) const { return input_steps[i] != UINT32_MAX; }

  /// Whether the wanted gradient goes on to meet other slopes. One that ends in a leaf need not mark selected zeros.
  bool wants_selection() const;

  /// A rule returns this for a gradient of 0.
  static Tensor none() { return {}; }

  /// What `make` gives, which is called only for the first input that asks.
  template <class Make>
  const Tensor& once(Make make) const {
    if (!kept.defined()) kept = make();
    return kept;
  }

  /// `once` for a rule that makes several tensors at once, such as every gradient.
  template <class Make>
  const PoolVector<Tensor>& all_at_once(Make make) const {
    if (shared.empty()) {
      auto made = make();
      shared.assign(std::make_move_iterator(made.begin()), std::make_move_iterator(made.end()));
    }
    return shared;
  }

  /// A rule returns this if the gradient is one piece.
  Tensor only(Piece part) const {
    piece = std::move(part);
    return {};
  }

  const Tensor& g;  ///< The gradient of the result.
  const Node& node;
  std::span<const Tensor> of_results;  ///< In place of `g`, for an op with several. An undefined tensor stands for 0.
  std::span<const std::uint32_t> input_steps;      ///< For `is_wanted`.
  std::size_t wanted = 0;                          ///< Rises from call to call.
  mutable std::array<std::int64_t, 2> progress{};  ///< The rule's own, kept from one input's call to the next.
  mutable Tensor kept;                ///< Work that several inputs' gradients have in common, kept between their calls.
  mutable PoolVector<Tensor> shared;  ///< The gradients of a rule that makes them all at once, kept between calls.
  mutable std::optional<Piece> piece;

 private:
  Node* input(std::size_t i) const { return i < node.input_count ? node.inputs()[i] : nullptr; }
  const Tensor& value(std::size_t slot, bool declared) const;

  std::array<Borrowed, 4> values_;
};

/// A rule for a fused op: the derivative of its `expansion`. It reads every input.
Tensor through_expansion(const RuleInputs& rule);

/// A rule that differentiates any function which gives the op's results from its inputs.
Tensor through(const RuleInputs& rule, const std::function<Tensors(const Tensors&)>& function);

/// The kernel of an op that makes its result patch by patch, so that more work can follow while a patch is in cache.
struct PatchKernel {
  bool (*applies)(const Node& result, Inputs inputs);
  /// False if a patch may still change after it was made. Then `run` serves only for its packed input.
  bool (*takes_epilogue)(const Node& result) = nullptr;
  /// Gives the same bits as the op's own kernel. `packed` and `epilogue` may be null.
  void (*run)(const Node& result, Inputs inputs, const void* packed, const kernels::Epilogue* epilogue);
  /// Rearranges the second input for `run`, or with a null `packed` only counts the bytes. 0 if there is no need.
  std::int64_t (*pack)(const Node& result, Inputs inputs, void* packed) = nullptr;
};

/// What an op is as a function. Forward mode follows from this, with no rule of its own.
enum class OpKind : std::uint8_t {
  other,
  pointwise,
  linear,    ///< In its first input. Any others are settings.
  joining,   ///< Linear in all its float inputs together.
  bilinear,  ///< In each of its first two inputs. Its attributes end in a `Selection`.
};

struct BatchedOp;
class CodeWriter;
class Subprogram;

/// What is known of a tensor before it has elements.
struct TensorType {
  Shape shape;
  DType dtype;
};

inline constexpr std::size_t most_next_values = 4;

/// An *update* is an op whose results are the next values of its last inputs, as an optimizer's step is. It is as pure
/// as any other, but a plan gives each result an array of its own, which may be that of the value before.
struct Update {
  std::size_t first_replaced;  ///< The input that the first result follows.
  /// In place of `Op::kernel`. It reads each element of those inputs before it writes that of any result.
  void (*kernel)(const Node& tuple, Inputs inputs, std::span<void* const> results);
};

/// What an op with several results adds to its definition. Its node is a *tuple*: a block of memory that only `result`
/// ops read, each of which is a view of one result in its own dtype. See ops/support/results.hpp.
struct SeveralResults {
  PoolVector<TensorType> (*types)(const Attributes& attributes, Inputs inputs);
  /// As `Op::batch`. A result that is the same for all samples may come without the batch axis.
  Tensors (*batch)(const BatchedOp& b) = nullptr;
  /// As `Op::expansion`.
  Tensors (*expansion)(const Attributes& attributes, std::span<const Tensor> operands) = nullptr;
  /// For an op that holds a program, whose reverse rule would be a slow way to its tangents. It gives those of the
  /// results that are `wanted`, from those of the inputs. An undefined tensor stands for 0.
  Tensors (*tangents)(const Node& node, std::span<const Tensor> tangents, const Flags& wanted) = nullptr;
  /// As `Op::onnx`.
  std::vector<OnnxWriter::Name> (*onnx)(OnnxWriter& w) = nullptr;
  /// As `Op::stablehlo`.
  hlo::Values (*stablehlo)(const LoweredOp& op) = nullptr;
  const Update* update = nullptr;
};

/// The whole definition of an op. Backward, higher orders, equations and pictures need nothing else.
struct Op {
  std::string_view name;
  OpKind kind = OpKind::other;

  /// Applies it to a batch of samples. A pointwise op needs none, and any other is then applied to each in turn.
  Tensor (*batch)(const BatchedOp& b) = nullptr;

  Notation notation{};

  /// For a fused op: the same value from simpler ops. Equations show those, and the export and the rule may use them.
  Tensor (*expansion)(const Node& node, std::span<const Tensor> operands) = nullptr;

  const SeveralResults* several = nullptr;
  /// The programs that it holds, as a loop holds its body.
  PoolVector<const Subprogram*> (*programs)(const Attributes& attributes) = nullptr;

  /// Checks the inputs and sets the result's shape and dtype, which start as those of the first input.
  void (*shape)(Node& result, Inputs inputs) = nullptr;

  /// Fills the result, which is row-major unless the op is pointwise. Unless `immediate`, it must not throw: checks
  /// belong before the op is applied.
  void (*kernel)(const Node& result, Inputs inputs) = nullptr;

  /// In place of a kernel: sets the strides with which the result reads its first input, and returns the offset.
  std::int64_t (*view)(Node& result, const Node& input) = nullptr;

  /// Written in the library's own ops. A result that is larger than the input is summed down to it, and an undefined
  /// tensor stands for 0. Null for an op whose results are not floats.
  Tensor (*derivative)(const RuleInputs& rule) = nullptr;

  /// What `derivative` reads for each input. The last entry serves the rest too.
  std::array<Reads, 3> reads{};

  /// The loops of a pointwise op, and the rough nanoseconds that an element takes.
  kernels::PerTarget<const kernels::Loops> loops{};
  double element_cost = 0.15;
  /// That of a pointwise op's result, if it is not its last input's. Its `shape` is called only to broadcast.
  std::optional<DType> result_dtype{};

  /// How many floating-point operations the kernel does. The default is one for each element.
  double (*arithmetic)(const Node& result, Inputs inputs) = nullptr;

  const PatchKernel* by_patches = nullptr;

  /// For a sum: the same bits as `kernel` gives for a result of one element, from the sums of the input's blocks.
  void (*from_block_sums)(const Node& result, const void* sums, std::int64_t count) = nullptr;

  /// Its result may hold selected zeros though its inputs do not.
  bool selects = false;

  /// The kernel only adds and multiplies, so zeros in its spare lanes raise no floating-point exception.
  bool needs_no_trap_guard = false;

  /// The kernel runs a user's code or may throw, so it is never put off.
  bool immediate = false;

  /// It does nothing but throw at bad elements, so a program runs it though nothing reads its result.
  bool is_check = false;

  /// Its rule is a user's C++ code, which may do something else on each call.
  bool has_users_rule = false;

  /// It stands for many ops, and has no kernel. Its `expansion` applies them.
  bool is_call = false;

  OnnxExport onnx{};

  /// Writes machine code with the kernel's bits, for a small result. False if it has none for these inputs.
  bool (*code)(CodeWriter& w, const Node& result, Inputs inputs) = nullptr;
  /// For a pointwise op: its formula, which `code` applies to each group of vectors.
  kernels::Bundle (*formula)(std::span<const kernels::Bundle> operands, bool is_double) = nullptr;

  /// How a device computes it. That of a check gives flags, which must all hold.
  StablehloForm stablehlo{};
};

inline bool is_pointwise(const Op& op) { return op.kind == OpKind::pointwise; }

/// Null unless the node is the tuple of an update.
inline const Update* update_of(const Node& node) {
  return node.op != nullptr && node.op->several != nullptr ? node.op->several->update : nullptr;
}

/// Whether a part of its definition was made at run time: a user's op or rule, or a program that it holds. The node's
/// label keeps that alive.
inline bool is_custom(const Node& node) {
  return node.op != nullptr && (node.op->programs != nullptr || node.op->has_users_rule || node.op->is_call);
}

/// For elements that are not known yet. `check` is given them whenever the program that is being traced runs.
/// On a device, `holds` gives flags which are all set only if `check` would not throw.
template <void (*check)(const Node& x, const Attributes& attributes), auto holds = nullptr, auto code = nullptr>
inline constexpr Op check_op{.name = "check",
                             .kernel = [](const Node& result, Inputs inputs) { check(*inputs[0], result.attributes); },
                             .immediate = true,
                             .is_check = true,
                             .code = code,
                             .stablehlo = {.write = holds}};

/// What one application of an op costs.
struct Cost {
  double arithmetic = 0;
  double bytes = 0;  ///< Read and written.
};
Cost cost_of(const Node& result, Inputs inputs);

/// Every op that the library can apply.
std::vector<const Op*>& all_ops();

/// Runs or records an op, and links the result into the graph if an input is tracked.
/// The result's shape starts as `shape`, if one is given.
Tensor run(const Op& op, Inputs inputs, const Attributes& attributes, const Shape* shape = nullptr);

/// Gives a tracked result that `run` did not make the traits that say how old its inputs were.
void pass_ages_on(Node& result, Inputs inputs);

/// The op of `node` on other inputs. The result has its name and its chosen traits.
Tensor run_again(const Node& node, Inputs inputs);

/// Makes a new result of an op keep `definition` alive, to which its attributes point.
void hold_definition(Node& result, std::shared_ptr<const void> definition);

/// Adds an op to `all_ops`. It returns true, so that it can initialise a variable before `main`.
bool add_to_all_ops(const Op& op);

/// An op enters `all_ops` by being applied anywhere in the source, so none can be left out.
template <const Op& op>
inline const bool listed = add_to_all_ops(op);

template <const Op& op>
const Op& use() {
  static_cast<void>(listed<op>);
  return op;
}

template <const Op& op, std::same_as<Tensor>... Tensors>
Tensor apply(const Attributes& attributes, const Tensors&... inputs) {
  const std::array<Node*, sizeof...(Tensors)> nodes{&node_of(inputs, op.name)...};
  return run(use<op>(), nodes, attributes);
}

template <const Op& op, std::same_as<Tensor>... Tensors>
Tensor apply(const Tensor& first, const Tensors&... rest) {
  return apply<op>(Attributes{}, first, rest...);
}

/// Calls `check` on the elements of `x`: now or, if it has none, when it gets them.
template <void (*check)(const Node& x, const Attributes& attributes), auto holds = nullptr, auto code = nullptr>
void check_elements(Node& x, const Attributes& attributes) {
  if (!is_unknown(x) && (modes.recorder == nullptr || !modes.recorder->defers_checks())) {
    ensure_value(x);
    check(x, attributes);
    return;
  }
  const Shape scalar;
  run(use<check_op<check, holds, code>>(), std::array{&x}, attributes, &scalar);
}

/// For an op whose result's shape is the caller's choice.
template <const Op& op, std::same_as<Tensor>... Tensors>
Tensor apply_as(const Shape& shape, const Attributes& attributes, const Tensors&... inputs) {
  const std::array<Node*, sizeof...(Tensors)> nodes{&node_of(inputs, op.name)...};
  return run(use<op>(), nodes, attributes, &shape);
}

}  // namespace pullback::detail
