// A loop under `vmap` is a loop whose body is batched.
//
// If it ends by a flag that differs between samples, it goes on while any flag is set, and a sample that has finished
// keeps its states.
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "transform/batched_function.hpp"
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

/// A state that is batched must stay so.
Tensors batched_turn(const Loop& loop, const Tensors& arguments, const Flags& is_batched, std::int64_t size) {
  Tensors outputs = batched_outputs(*loop.body, arguments, size);
  for (std::size_t i = 0; i < loop.states; ++i) {
    if (is_batched[i]) outputs[i] = stretched(outputs[i], with_first_axis(size, loop.body->argument(i).shape, "vmap"));
  }
  return outputs;
}

Tensors batch_in_step(const Loop& loop, const BatchedOp& b, const Flags& is_batched) {
  const Subprogram& body = *loop.body;
  const SubprogramPtr batched = cached(CacheKey("batched loop", body.serial, loop.states, is_batched, b.size), [&] {
    const Tensors stand_ins = batched_stand_ins(body, is_batched, b.size);
    return trace_subprogram(stand_ins, [&] { return batched_turn(loop, stand_ins, is_batched, b.size); });
  });
  Tensors inputs(b.x.begin(), b.x.end());
  for (std::size_t i = 0; i < loop.first_fixed(); ++i) {
    if (is_batched[i]) inputs[i] = i < loop.states ? b.full(i) : moved_axis(b.x[i], 0, 1);
  }
  const Loop whole = loop.with_body(*batched, loop.states, loop.sequences);
  Tensors results = loop.segments > 0 ? run_loop(whole, inputs) : apply_loop(whole, inputs);
  for (std::size_t i = loop.states; i < results.size(); ++i) {
    const std::size_t output = i < body.output_count() ? i : i - body.output_count();
    if (batched->output(output).rank() > body.output(output).rank()) results[i] = moved_axis(results[i], 1, 0);
  }
  return results;
}

/// A counter and a flag for the whole batch come before the samples' own states.
Tensors batch_until_all_have_finished(const Loop& loop, const BatchedOp& b, Flags is_batched) {
  const Subprogram& body = *loop.body;
  std::fill_n(is_batched.begin(), loop.states, true);
  const SubprogramPtr masked = cached(CacheKey("masked loop", body.serial, is_batched, b.size), [&] {
    const Tensors shared{stand_in_of({}, i64), stand_in_of({}, boolean)};
    const Tensors own = batched_stand_ins(body, is_batched, b.size);
    return trace_subprogram(all_defined({shared, own}), [&] {
      const Tensor& is_active = own[Loop::flag_state];
      Tensors arguments = own;
      if (body.may_throw) copy_from_active_sample(is_active, is_batched, arguments);
      Tensors next = batched_turn(loop, arguments, is_batched, b.size);
      for (std::size_t i = 0; i < loop.states; ++i)
        next[i] = where(along_first_axis(is_active, own[i]), next[i], own[i]);
      return all_defined({{shared[Loop::counter_state] + 1, any(next[Loop::flag_state])}, next});
    });
  });
  Tensors inputs(b.x.begin(), b.x.end());
  for (std::size_t i = 0; i < loop.states; ++i) inputs[i] = b.full(i);
  const Tensors shared{zeros({}, i64), any(inputs[Loop::flag_state])};
  const Tensors results =
      apply_loop(loop.with_body(*masked, shared.size() + loop.states, 0), all_defined({shared, inputs}));
  return part_of(results, shared.size(), results.size());
}

}  // namespace

Tensors batch_loop(const BatchedOp& b) {
  const auto loop = b.node.attributes.as<Loop>();
  Flags given;
  for (std::size_t i = 0; i < b.x.size(); ++i) given.push_back(b.is_batched(i));
  const Flags is_batched = spread_over_turns(loop, given, Dependence::any);
  const bool ends_apart = loop.ending == Loop::Ending::by_flag && is_batched[Loop::flag_state];
  return ends_apart ? batch_until_all_have_finished(loop, b, is_batched) : batch_in_step(loop, b, is_batched);
}

}  // namespace pullback::detail
