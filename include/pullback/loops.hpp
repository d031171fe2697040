/// @file
/// @ingroup topic_loops
/// Loops and branches that are one op of the graph, whatever their length.
///
/// A state is a tensor, or a vector, map, pair, tuple or plain struct of tensors. A function that is given to `scan`,
/// `iterate`, `while_loop` or `cond` may capture anything. It is called once, on tensors that have no elements, so it
/// must not read those, keep them, or assign to a parameter or buffer. All four have reverse and forward derivatives of
/// any order, and work under `vmap`, `jit` and on a device.
#pragma once

#include <functional>
#include <optional>
#include <pullback/detail/structure.hpp>

namespace pullback {

/// Options of `scan`.
struct ScanOptions {
  bool reverse = false;  ///< It takes the rows last to first. Each output still has the row of its input.
};

/// Options of `while_loop`.
struct WhileOptions {
  std::int64_t most_turns = 1'000'000;  ///< If the condition still holds after so many turns, the loop throws.
};

namespace detail {

using ListFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// `body` takes the states and then the rows, and gives the next states and then the outputs. The result is likewise.
std::vector<Tensor> scan_list(const ListFunction& body, const std::vector<Tensor>& states,
                              const std::vector<Tensor>& sequences, const ScanOptions& options);
std::vector<Tensor> iterate_list(std::int64_t turns, const ListFunction& body, const std::vector<Tensor>& states);
std::vector<Tensor> while_list(const std::function<Tensor(const std::vector<Tensor>&)>& condition,
                               const ListFunction& body, const std::vector<Tensor>& states,
                               const WhileOptions& options);
std::vector<Tensor> cond_list(const Tensor& flag, const std::function<std::vector<Tensor>()>& if_true,
                              const std::function<std::vector<Tensor>()>& if_false);

/// The tensors of the state that a body returned.
template <class State>
std::vector<Tensor> next_state(const Flattened& first, const State& next, std::string_view caller) {
  Flattened flat(next);
  check_same_structure(first, flat, caller, "the state that the body returns and the one that it is given");
  return std::move(flat.tensors);
}

/// `body` as a function of the tensors of a state.
template <class Body, class State>
auto on_state(const Body& body, const State& like, const Flattened& first, std::string_view caller) {
  return [&, caller](const std::vector<Tensor>& given) {
    const State state = rebuilt(like, given);
    return next_state<State>(first, as_tensors(body(state)), caller);
  };
}

}  // namespace detail

/// Carries a state along the first axis of `xs`, which is a tensor or a structure of tensors with as many rows each.
///
/// `body(state, x)` returns a pair: the next state, with the same shapes and dtypes, and an output of any structure.
/// The result is a pair too: the last state, and the outputs stacked along a new first axis.
template <class Body, class First, class Sequences>
auto scan(const Body& body, const First& first_state, const Sequences& xs, const ScanOptions& options = {}) {
  using State = detail::WithTensors<First>;
  using Row = detail::WithTensors<Sequences>;
  using Returned = std::decay_t<std::invoke_result_t<const Body&, const State&, const Row&>>;
  static_assert(detail::TupleLike<Returned>, "the body of scan returns a std::pair of the next state and an output");
  using Output = detail::WithTensors<std::tuple_element_t<1, Returned>>;

  const State state = detail::as_tensors(first_state);
  const Row sequences = detail::as_tensors(xs);
  const detail::Flattened first(state);
  std::optional<Output> output;
  const auto on_lists = [&](const std::vector<Tensor>& given) {
    const Tensor* next = given.data();
    const State now = detail::rebuilt(state, next);
    const Row row = detail::rebuilt(sequences, next);
    const Returned returned = body(now, row);
    std::vector<Tensor> all = detail::next_state<State>(first, detail::as_tensors(std::get<0>(returned)), "scan");
    const detail::Flattened outputs(output.emplace(detail::as_tensors(std::get<1>(returned))));
    all.insert(all.end(), outputs.tensors.begin(), outputs.tensors.end());
    return all;
  };
  const std::vector<Tensor> results =
      detail::scan_list(on_lists, first.tensors, detail::Flattened(sequences).tensors, options);
  const Tensor* next = results.data();
  State last = detail::rebuilt(state, next);
  return std::pair<State, Output>(std::move(last), detail::rebuilt(std::move(*output), next));
}

/// The state after `turns` turns of `state = body(state)`. The body must keep the state's shapes and dtypes.
template <class Body, class First>
detail::WithTensors<First> iterate(Index turns, const Body& body, const First& first_state) {
  const auto state = detail::as_tensors(first_state);
  const detail::Flattened first(state);
  return detail::rebuilt(state,
                         detail::iterate_list(turns, detail::on_state(body, state, first, "iterate"), first.tensors));
}

/// The state after `while (condition(state)) state = body(state);`. The condition gives a boolean tensor with one
/// element, and the body must keep the state's shapes and dtypes. The derivative is that of the turns which were taken.
template <class Condition, class Body, class First>
detail::WithTensors<First> while_loop(const Condition& condition, const Body& body, const First& first_state,
                                      const WhileOptions& options = {}) {
  const auto state = detail::as_tensors(first_state);
  const detail::Flattened first(state);
  const auto holds = [&](const std::vector<Tensor>& given) -> Tensor {
    const auto now = detail::rebuilt(state, given);
    return condition(now);
  };
  return detail::rebuilt(
      state, detail::while_list(holds, detail::on_state(body, state, first, "while_loop"), first.tensors, options));
}

/// What `if_true()` gives if `flag`, a boolean tensor with one element, is set, and otherwise what `if_false()` gives.
/// They return a tensor or a structure of tensors, with the same shapes and dtypes. Both are traced, but only one's ops
/// run.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& flag, const IfTrue& if_true, const IfFalse& if_false) {
  using Result = detail::WithTensors<std::invoke_result_t<const IfTrue&>>;
  std::optional<Result> like;
  const auto first = [&] { return detail::Flattened(like.emplace(detail::as_tensors(if_true()))).tensors; };
  const auto second = [&] {
    const Result result = detail::as_tensors(if_false());
    detail::Flattened flat(result);
    detail::check_same_structure(detail::Flattened(*like), flat, "cond", "the results of the two branches");
    return std::move(flat.tensors);
  };
  const std::vector<Tensor> results = detail::cond_list(flag, first, second);
  return detail::rebuilt(std::move(*like), results);
}

}  // namespace pullback
