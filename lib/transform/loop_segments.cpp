// The gradient of a loop that kept only checkpoints.
//
// Such a loop is a loop over whole segments, whose body is the loop over one segment and stacks the states that it
// starts with, followed by the turns that are left over. The checkpoints are that stack, so the outer loop has saved
// all that its gradient needs. The inner one has saved nothing, and its rule runs it again.
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/selected_zeros.hpp"
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"
#include "transform/tangents.hpp"

namespace pullback::detail {
namespace {

class Segments {
 public:
  explicit Segments(const Loop& loop)
      : loop_(loop),
        length_(loop.turns_per_segment()),
        whole_(loop.turns / length_),
        left_over_(loop.turns % length_) {}

  bool has_left_over() const { return left_over_ > 0; }

  Loop left_over_loop() const { return plain_loop(left_over_); }

  SubprogramPtr body_of_outer_loop() const {
    const Subprogram& body = *loop_.body;
    return cached(CacheKey("segment", body.serial, loop_.states, loop_.sequences, length_, loop_.is_reversed), [&] {
      Tensors stand_ins = stand_ins_for(body);
      for (std::size_t i = loop_.states; i < loop_.first_fixed(); ++i) {
        const Node& row = body.argument(i);
        stand_ins[i] = stand_in_of(with_first_axis(length_, row.shape, "scan"), row.dtype, row.traits);
      }
      return trace_subprogram(stand_ins, [&] {
        return all_defined({run_loop(plain_loop(length_), stand_ins), part_of(stand_ins, 0, loop_.states)});
      });
    });
  }

  Loop outer_loop(const Subprogram& body) const {
    return plain_loop(whole_).with_body(body, loop_.states, loop_.sequences);
  }

  // Each of these takes a tensor with a row for each turn, or with one for each checkpoint, or an undefined one.

  Tensor left_over_rows(const Tensor& x) const { return rows(x, whole_ * length_, left_over_); }

  Tensor rows_by_segment(const Tensor& x) const {
    if (!x.defined()) return x;
    const Shape segment = with_first_axis(length_, without_first_axis(x.shape()), "scan");
    return reshape(rows(x, 0, whole_ * length_), with_first_axis(whole_, segment, "scan"));
  }

  Tensor checkpoints_of_whole(const Tensor& x) const { return rows(x, 0, whole_); }

  Tensor checkpoint_of_left_over(const Tensor& x) const {
    return x.defined() ? reshape(rows(x, whole_, 1), without_first_axis(x.shape())) : x;
  }

  /// The opposite of the first two.
  Tensor joined(const Tensor& by_segment, const Tensor& left_over) const {
    if (!by_segment.defined()) return by_segment;
    Shape shape = without_first_axis(by_segment.shape());
    shape.set(0, whole_ * length_);
    Tensor first = reshape(by_segment, shape);
    if (!has_left_over()) return first;
    shape.set(0, left_over_);
    const Tensor last = left_over.defined() ? left_over : stretched(selected_zero(first.dtype()), shape);
    return loop_.is_reversed ? concat({last, first}, 0) : concat({first, last}, 0);
  }

 private:
  Loop plain_loop(std::int64_t turns) const {
    Loop plain = loop_;
    plain.turns = turns;
    plain.segments = 0;
    return plain;
  }

  /// Counted in the order in which the loop takes them.
  Tensor rows(const Tensor& x, std::int64_t first, std::int64_t count) const {
    if (!x.defined()) return x;
    return narrow(x, 0, loop_.is_reversed ? x.shape()[0] - first - count : first, count);
  }

  Loop loop_;
  std::int64_t length_, whole_, left_over_;
};

}  // namespace

Tensors gradients_by_segments(const Loop& loop, const Tensors& inputs, const Tensors& results, const Tensors& seeds,
                              const Flags& is_tracked, const Flags& given_wanted) {
  const Segments segments(loop);
  const std::size_t outputs = loop.body->output_count();
  const Flags wanted = spread_over_turns(loop, given_wanted, Dependence::differentiable);

  Tensors outer_seeds = seeds;
  Tensors of_left_over(inputs.size());
  if (segments.has_left_over()) {
    Tensors own_inputs = inputs;
    Tensors own_seeds = part_of(seeds, 0, outputs);
    for (std::size_t i = 0; i < loop.states; ++i)
      own_inputs[i] = segments.checkpoint_of_left_over(results[outputs + i]);
    for (std::size_t i = loop.states; i < loop.first_fixed(); ++i) own_inputs[i] = segments.left_over_rows(inputs[i]);
    for (std::size_t i = loop.states; i < outputs; ++i) own_seeds[i] = segments.left_over_rows(seeds[i]);
    of_left_over = loop_gradients(segments.left_over_loop(), own_inputs, {}, own_seeds, is_tracked, wanted);
    for (std::size_t i = 0; i < loop.states; ++i)
      outer_seeds[i] = sum_of_defined(of_left_over[i], segments.checkpoint_of_left_over(seeds[outputs + i]));
  }

  Tensors outer_inputs = inputs;
  Tensors outer_results(results.size());
  for (std::size_t i = loop.states; i < loop.first_fixed(); ++i) outer_inputs[i] = segments.rows_by_segment(inputs[i]);
  for (std::size_t i = loop.states; i < outputs; ++i) outer_seeds[i] = segments.rows_by_segment(seeds[i]);
  for (std::size_t i = outputs; i < results.size(); ++i) {
    outer_results[i] = segments.checkpoints_of_whole(results[i]);
    outer_seeds[i] = segments.checkpoints_of_whole(seeds[i]);
  }
  const SubprogramPtr body = segments.body_of_outer_loop();
  Tensors gradients =
      loop_gradients(segments.outer_loop(*body), outer_inputs, outer_results, outer_seeds, is_tracked, wanted);
  for (std::size_t i = loop.states; i < inputs.size(); ++i) {
    const bool is_sequence = i < loop.first_fixed();
    gradients[i] =
        is_sequence ? segments.joined(gradients[i], of_left_over[i]) : sum_of_defined(gradients[i], of_left_over[i]);
  }
  return gradients;
}

}  // namespace pullback::detail
