// `scan`, `iterate`, `while_loop` and `cond`, from a user's functions to the ops that hold them.
#include <pullback/creation.hpp>
#include <pullback/loops.hpp>
#include <pullback/ops/pointwise.hpp>

#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "program/interpret.hpp"
#include "transform/branch.hpp"
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"
#include "transform/traced_function.hpp"

namespace pullback::detail {
namespace {

/// An f64 that was made from no float tensor takes the dtype of any that it meets, as it would in a plain loop.
/// So does any float that meets the f64 parameters of a gradient check.
bool adapts_to(const Node& value, const Node& other) {
  const bool is_wider = other.dtype == f64 && !other.has(trait::weak) && is_float(value.dtype) && value.dtype != f64;
  if (modes.checking && is_wider) return true;
  return value.has(trait::weak) && is_float(other.dtype) && !other.has(trait::weak);
}

Tensor in_dtype_of(const Node& other, const Tensor& value) {
  const Tensor converted = value.dtype() == other.dtype ? value : value.to(other.dtype);
  return with_traits_of(other, converted);
}

bool have_same_type(const Node& a, const Node& b) { return a.shape == b.shape && a.dtype == b.dtype; }

Tensor checked_flag(const Tensor& flag, std::string_view caller, std::string_view role) {
  const Node& node = node_of(flag, caller);
  if (node.dtype != boolean || node.size != 1)
    fail(caller, "the ", role, " must be a boolean with one element, but is ", node.dtype, " ", node,
         ". Compare it, and use any or all");
  return reshaped(flag, {});
}

/// Traces the body of a loop, and applies the op. The first state is a counter, if anything reads that.
class LoopBuilder {
 public:
  /// `hidden_states` come before the user's.
  LoopBuilder(std::string_view caller, const Loop& loop, Tensors states, std::size_t hidden_states = 0)
      : caller_(caller), loop_(loop), states_(std::move(states)), hidden_states_(hidden_states) {}

  Tensors run(const ListFunction& body, const Tensors& sequences) {
    std::optional<Program> traced = trace(body, sequences);
    while (!traced) traced = trace(body, sequences);
    Tensors captured;
    gather_captured(*traced, captured);
    const SubprogramPtr program = Subprogram::of(*traced, captured, has_counter_ ? 0 : 1);
    const Tensors counter = has_counter_ ? Tensors{zeros({}, i64)} : Tensors{};
    const Loop loop = loop_.with_body(*program, counter.size() + states_.size(), sequences.size());
    const Tensors inputs = all_defined({counter, states_, sequences, captured});
    if (inputs.empty()) fail(caller_, "the state holds no tensor");
    const Tensors results = apply_loop(loop, inputs);
    return part_of(results, counter.size() + hidden_states_, results.size());
  }

 private:
  /// Nothing, if a first state had to be converted. The body must then be traced again.
  std::optional<Program> trace(const ListFunction& body, const Tensors& sequences) {
    Tensors stand_ins{stand_in_of({}, i64)};
    for (const Tensor& state : states_)
      stand_ins.push_back(stand_in_of(state.shape(), state.dtype(), node_of(state).traits));
    for (const Tensor& sequence : sequences)
      stand_ins.push_back(
          stand_in_of(without_first_axis(sequence.shape()), sequence.dtype(), node_of(sequence).traits));

    FunctionTrace trace(caller_, stand_ins, FunctionTrace::Runs::many_times);
    Tensors outputs = body(part_of(stand_ins, 1, stand_ins.size()));
    bool was_converted = false;
    for (std::size_t i = 0; i < states_.size(); ++i) was_converted = adapt(i, outputs[i]) || was_converted;
    has_counter_ = loop_.ending == Loop::Ending::by_flag || trace.has_drawn();
    if (has_counter_) outputs.insert(outputs.begin(), stand_ins[0] + 1);
    Program program = trace.finish(outputs, was_converted ? 0 : loop_.turns);
    return was_converted ? std::nullopt : std::optional(std::move(program));
  }

  /// Whether it converted the first state, and not the next.
  bool adapt(std::size_t i, Tensor& next) {
    const Node& first = node_of(states_[i]);
    if (first.shape == next.shape() && adapts_to(first, node_of(next))) {
      states_[i] = in_dtype_of(node_of(next), states_[i]);
      return true;
    }
    if (adapts_to(node_of(next), first)) next = in_dtype_of(first, next);
    if (have_same_type(first, node_of(next))) return false;
    const std::string which =
        states_.size() - hidden_states_ == 1 ? "the state" : sentence("tensor ", i - hidden_states_, " of the state");
    fail(caller_, "the body must keep the shape and dtype of its state, but it turns ", which, " from ", first.dtype,
         " ", first.shape, " into ", next.dtype(), " ", next.shape(),
         first.shape == next.shape() ? ". Convert one of them with to()" : "");
  }

  std::string_view caller_;
  Loop loop_;
  Tensors states_;
  std::size_t hidden_states_;
  bool has_counter_ = false;
};

Program traced_branch(const std::function<Tensors()>& function) {
  FunctionTrace trace("cond", {}, FunctionTrace::Runs::perhaps);
  return trace.finish(function(), 1);
}

/// `side` with each output that adapts to the other side's in that dtype.
SubprogramPtr adapted(const SubprogramPtr& side, const Subprogram& other) {
  Flags adapts;
  for (std::size_t i = 0; i < side->output_count(); ++i) adapts.push_back(adapts_to(side->output(i), other.output(i)));
  if (std::ranges::none_of(adapts, std::identity())) return side;
  const Tensors stand_ins = stand_ins_for(*side);
  return trace_subprogram(stand_ins, [&] {
    Tensors outputs = interpret_with_checks(side->program(), stand_ins);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (adapts[i]) outputs[i] = in_dtype_of(other.output(i), outputs[i]);
    }
    return outputs;
  });
}

}  // namespace

void check_same_structure(const Flattened& a, const Flattened& b, std::string_view caller, std::string_view what) {
  if (a.form == b.form) return;
  if (a.tensors.size() != b.tensors.size())
    fail(caller, what, " must have the same structure, but hold ", b.tensors.size(), " and ", a.tensors.size(),
         " tensors that are defined");
  fail(caller, what,
       " must differ only in their tensors, but differ in a size, a key or a C++ number. Make a number that changes a "
       "tensor");
}

Tensors scan_list(const ListFunction& body, const Tensors& states, const Tensors& sequences,
                  const ScanOptions& options) {
  if (sequences.empty()) fail("scan", "there is no tensor to go along. Use iterate");
  for (const Tensor& sequence : sequences) {
    if (sequence.rank() == 0) fail("scan", node_of(sequence), " has no axis to go along");
    if (sequence.shape()[0] != sequences[0].shape()[0])
      fail("scan", "the numbers of rows differ: ", node_of(sequences[0]), " and ", node_of(sequence));
  }
  const Loop loop{.body = nullptr, .turns = sequences[0].shape()[0], .states = 0, .is_reversed = options.reverse};
  return LoopBuilder("scan", loop, states).run(body, sequences);
}

Tensors iterate_list(std::int64_t turns, const ListFunction& body, const Tensors& states) {
  if (turns < 0) fail("iterate", "the number of turns must not be negative, but is ", turns);
  return LoopBuilder("iterate", {.body = nullptr, .turns = turns, .states = 0}, states).run(body, {});
}

// The flag is a state, so each turn ends with the condition for the next.
Tensors while_list(const std::function<Tensor(const Tensors&)>& condition, const ListFunction& body,
                   const Tensors& states, const WhileOptions& options) {
  if (options.most_turns < 0) fail("while_loop", "most_turns must not be negative, but is ", options.most_turns);
  const auto flag_for = [&](const Tensors& now) { return checked_flag(condition(now), "while_loop", "condition"); };
  const auto turn = [&](const Tensors& given) {
    const Tensors next = body(part_of(given, 1, given.size()));
    // A body that has changed a shape gets the error for that, and not one from the condition.
    const bool is_alike = std::ranges::equal(next, states, {}, &Tensor::shape, &Tensor::shape);
    return all_defined({{is_alike ? flag_for(next) : given[0]}, next});
  };
  const Loop loop{.body = nullptr, .turns = options.most_turns, .states = 0, .ending = Loop::Ending::by_flag};
  return LoopBuilder("while_loop", loop, all_defined({{flag_for(states)}, states}), 1).run(turn, {});
}

Tensors cond_list(const Tensor& flag, const std::function<Tensors()>& if_true,
                  const std::function<Tensors()>& if_false) {
  const Tensor checked = checked_flag(flag, "cond", "flag");
  const Program first = traced_branch(if_true);
  const Program second = traced_branch(if_false);
  Tensors captured;
  gather_captured(first, captured);
  gather_captured(second, captured);
  const std::array given{Subprogram::of(first, captured), Subprogram::of(second, captured)};
  const std::array sides{adapted(given[0], *given[1]), adapted(given[1], *given[0])};
  for (std::size_t i = 0; i < sides[0]->output_count(); ++i) {
    const Node& one = sides[0]->output(i);
    const Node& other = sides[1]->output(i);
    if (have_same_type(one, other)) continue;
    fail("cond", "the branches must give the same shapes and dtypes, but give ", one.dtype, " ", one.shape, " and ",
         other.dtype, " ", other.shape);
  }
  return apply_branch(checked, *sides[0], *sides[1], captured);
}

}  // namespace pullback::detail
