// There are two ways to replay. A jitted loss is traced together with the rest of the step, as one program. Any other
// loss runs as usual, and its graph is then written as a signature, with the values that it saved as arguments. A later
// graph with that signature replays the backward pass and the update. Each way has a credit that falls when it fails,
// so a loss that does not suit it soon stops paying for the attempt.
#include "train/replayed_steps.hpp"

#include <cmath>

#include "core/code_writer.hpp"
#include "core/finite.hpp"
#include "jit/arguments.hpp"
#include "optim/access.hpp"

namespace pullback::detail {
namespace {

void check_finite(const Node& x, const Attributes& /*none*/) {
  if (!all_finite(x)) fail("fit", x, " is not finite");
}

bool check_finite_code(CodeWriter& w, const Node& /*result*/, Inputs inputs) {
  if (!is_coded(inputs[0]->dtype)) return false;
  const auto guard = [](std::span<kernels::Bundle> x) { x[0].group->guard_finite(x[0]); };
  kernels::for_each_group(w.code, inputs[0]->dtype == f64, std::array{w.read(0, inputs[0]->shape)},
                          kernels::Body<std::span<kernels::Bundle>>(guard));
  return true;
}

hlo::Value are_finite(const LoweredOp& op) { return hlo::is_finite(op.x[0]); }

void require_finite(const Tensor& x) { check_elements<check_finite, are_finite, check_finite_code>(node_of(x), {}); }

/// Of a node in a graph that is no parameter.
void describe_value(Node& node, JitArguments& arguments) {
  const bool has_value = (node.counts.load(std::memory_order_relaxed) & Node::value_bits) != 0;
  // A rule may look at a number, unless it is a random key or an index.
  const bool is_number = node.literal && !(has_value && node.dtype == i64);
  arguments(std::uint64_t{node.input_count} << 16 | std::uint64_t{node.saved} << 8 | (node.identity() != 0 ? 16U : 0U) |
            (is_number ? 8U : 0U) | (has_value ? 4U : 0U));
  describe_form(arguments, node);
  if (is_number) {
    arguments(width_of(node.dtype) == 8 ? *node.elements<std::uint64_t>()
                                        : std::bit_cast<std::uint64_t>((*Borrowed(&node)).item()));
  } else if (has_value) {
    arguments.tensors.push_back(&node);
  }
}

/// A shorter run would not pay for its trace.
constexpr std::int64_t least_steps = 256;

}  // namespace

void clip_for(const optim::Optimizer& optimizer, const FitOptions& options, Gradients& gradients) {
  if (!options.clip_norm) return;
  std::erase_if(GradientTable::entries(gradients),
                [&](const auto& entry) { return !OptimizerAccess::state(optimizer).has(entry.identity); });
  optim::clip_grad_norm(gradients, *options.clip_norm);
}

ReplayedSteps::ReplayedSteps(Loss& loss, optim::Optimizer& optimizer, const FitOptions& options, std::int64_t steps)
    : loss_(loss),
      optimizer_(optimizer),
      options_(options),
      is_possible_(is_fused(optimizer) && loss.team() == nullptr && options.accumulate == 1 && !options.device),
      credit_for_graphs_(options.compile && steps >= least_steps ? 128 : 0),
      rest_([this](const Tensor& value) {
        require_finite(checked_loss(value));
        finish_step(value, false);
        return value.detach();
      }),
      graphs_({}, {.audits = false, .stands_in = false, .free_nanoseconds = -1}) {}

void ReplayedSteps::describe_step(JitArguments& arguments) const {
  arguments(optimizer_);
  arguments(std::bit_cast<std::uint64_t>(options_.clip_norm.value_or(-1)));
}

void ReplayedSteps::finish_step(const Tensor& loss, bool keep_graph) const {
  Gradients gradients = loss.backward({.keep_graph = keep_graph});
  const SlotUpdates updates = slot_updates(OptimizerAccess::state(optimizer_), gradients);
  for (const auto& [slot, entry] : updates) require_finite(entry.gradient);
  clip_for(optimizer_, options_, gradients);
  optimizer_.step(gradients);
  for (const auto& [slot, entry] : updates) require_finite(slot->parameter);
}

std::optional<double> ReplayedSteps::take_whole(const Batch& batch) {
  if (!loss_.is_jitted() || credit_for_whole_ == 0) return {};
  JitArguments arguments;
  describe_step(arguments);
  try {
    if (const Tensor value = loss_.replay_with(arguments, rest_, batch); value.defined()) return value.item();
  } catch (const StaleTrace&) {
    throw;
  } catch (const Error&) {
    --credit_for_whole_;
  }
  return {};
}

// The signature has all that a derivative rule can see but the values that were saved, which are the arguments.
bool ReplayedSteps::describe_graph(Node& root, JitArguments& arguments) {
  constexpr std::size_t most_nodes = 1 << 16;
  if (root.has(trait::made_from_spent)) return false;
  nodes_.assign({&root});
  NodeMap shared;
  for (std::size_t next = 0; next < nodes_.size(); ++next) {
    Node& node = *nodes_[next];
    if (!node.is(ValueState::ready) || node.has(trait::spent) || node.readers.load(std::memory_order_relaxed) != 0 ||
        next == most_nodes)
      return false;
    if (is_parameter(node.identity())) {
      arguments(node.identity() << 2 | 3);  // The trace itself checks its form.
      arguments(kind_word(node));
      continue;
    }
    describe_value(node, arguments);
    if (node.input_count == 0) continue;
    if (is_custom(node)) return false;
    arguments(reinterpret_cast<std::uintptr_t>(node.op));
    for (const std::uint64_t word : node.attributes.words()) arguments(word);
    for (Node* input : node.inputs()) {
      const bool is_shared = input->consumers() > 1;
      std::uint32_t place = is_shared ? shared.find(input) : NodeMap::absent;
      if (place == NodeMap::absent) {
        place = static_cast<std::uint32_t>(nodes_.size());
        nodes_.push_back(input);
        if (is_shared) shared.insert(input, place);
      }
      arguments(place);
    }
  }
  return true;
}

bool ReplayedSteps::take_from(const Tensor& loss) {
  if (credit_for_graphs_ == 0) return false;
  --credit_for_graphs_;
  JitArguments arguments;
  describe_step(arguments);
  if (!loss.tracked() || !describe_graph(node_of(loss), arguments) || !std::isfinite(loss.item()) || !can_replay())
    return false;
  const auto trace = [&](const Tensor* /*stand_ins*/, JitResults& /*none*/) { finish_step(loss, true); };
  JitResults none;
  try {
    if (!graphs_.replay(arguments, std::cref(trace), none)) return false;
  } catch (const Error&) {
    return false;
  }
  credit_for_graphs_ += 2;
  for (Node* node : nodes_) {
    if (node->input_count == 0) continue;
    node->readers.store(Node::released, std::memory_order_relaxed);
    release_saved(*node);
  }
  return true;
}

}  // namespace pullback::detail
