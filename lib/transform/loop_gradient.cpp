// The gradient of a loop is a loop that takes the turns in the other order.
//
// Its states are the gradients of the first loop's states, and running sums for the inputs that every turn reads. It
// reads the saved stacks as sequences. Two kinds of gradient are not summed turn by turn: a weight's, whose factors are
// stacked and give one deep product at the end, and a table's, whose rows are put into place at once.
#include "autodiff/cotangent.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "ops/support/selected_zeros.hpp"
#include "program/interpret.hpp"
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

/// Where the parts of one input's gradient are, among some list of values.
struct GradientParts {
  struct PiecePlaces {
    PieceKind kind;
    Selection selection;
    std::size_t values, place;
  };

  std::optional<std::size_t> dense;
  std::vector<PiecePlaces> pieces;
};

/// One turn and its backward pass. Its arguments are the body's and then the seeds. Its outputs are the body's and then
/// the parts of the gradients.
struct TurnGradient {
  TurnGradient(const Loop& loop, const Flags& is_tracked, const Flags& wanted, const Flags& has_seed) {
    const Subprogram& body = *loop.body;
    const Tensors arguments = stand_ins_for(body, is_tracked);
    const Tensors seeds = seed_stand_ins(body, has_seed);
    parts.resize(arguments.size());
    program = trace_subprogram(all_defined({arguments, seeds}), [&] {
      Pullback pullback(body, arguments, seeds, wanted);
      Tensors outputs = pullback.outputs;
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        Cotangent& gradient = pullback.gradients[i];
        if (i >= loop.first_fixed()) take_pieces(gradient, parts[i], outputs);
        const bool is_passed_on = i < loop.states && wanted[i];
        if (gradient.empty() && !is_passed_on) continue;
        parts[i].dense = outputs.size();
        outputs.push_back(filled_derivative(body.argument(i), gradient.whole()));
      }
      return outputs;
    });
  }

  static void take_pieces(Cotangent& gradient, GradientParts& found, Tensors& outputs) {
    const auto can_be_stacked = [](const Piece& piece) {
      const bool is_of_rows = piece.kind == PieceKind::indices && piece.axis == 0;
      return (piece.kind == PieceKind::product || is_of_rows) && node_of(piece.values).rank() < max_rank;
    };
    for (const Piece& piece : gradient.take_if(can_be_stacked)) {
      found.pieces.push_back({piece.kind, piece.selection, outputs.size(), outputs.size() + 1});
      outputs.push_back(piece.values);
      outputs.push_back(piece.place);
    }
  }

  SubprogramPtr program;
  std::vector<GradientParts> parts;  ///< For each argument of the body.
};

/// The loop that goes backward, for any number of turns.
class BackwardLoop {
 public:
  BackwardLoop(const Loop& loop, const Flags& is_tracked, const Flags& wanted, const Flags& has_seed,
               const Flags& has_result)
      : first_fixed_(loop.first_fixed()), input_count_(wanted.size()), parts_(input_count_) {
    const TurnGradient turn(loop, is_tracked, wanted, has_seed);
    const Program& program = turn.program->program();
    std::vector<Program::Id> gradients = part_of(program.outputs, has_seed.size(), program.outputs.size());
    Tensors known(program.size());

    Tensors states = state_stand_ins(loop, turn, has_seed, known);
    const Tensors rows = row_stand_ins(loop, turn, has_seed, has_result, gradients, known);
    Tensors fixed;
    for (std::size_t i = first_fixed_; i < input_count_; ++i) {
      known[i] = stand_in_like(program.node(i));
      fixed.push_back(known[i]);
    }

    body_ = trace_subprogram(all_defined({states, rows, fixed}), [&] {
      Tensors values(has_seed.size());
      for (Tensor& value : interpret(program, known, gradients)) values.push_back(std::move(value));
      return arranged(loop, turn, values, states, rows);
    });
  }

  std::size_t bytes() const { return sizeof(BackwardLoop) + input_count_ * sizeof(GradientParts); }

  Tensors run(const Loop& forward, const Tensors& inputs, const Tensors& results, const Tensors& seeds) const {
    Tensors operands;
    for (const std::size_t input : states_) {
      const Tensor seed = input < forward.states ? seeds[input] : Tensor();
      operands.push_back(filled_derivative(forward.body->argument(input), seed));
    }
    for (const Sequence& sequence : sequences_) {
      const std::array<const Tensors*, 3> lists{&inputs, &results, &seeds};
      operands.push_back((*lists[static_cast<std::size_t>(sequence.source)])[sequence.number]);
      if (sequence.source == SequenceSource::seed)
        operands.back() = as_gradient_of(forward.body->output(sequence.number), operands.back());
    }
    operands.insert(operands.end(), inputs.begin() + static_cast<std::ptrdiff_t>(first_fixed_), inputs.end());
    Tensors gradients(input_count_);
    if (body_->output_count() == 0) return gradients;

    Loop backward = forward.with_body(*body_, states_.size(), sequences_.size());
    backward.is_reversed = !forward.is_reversed;
    Tensors values = part_of(operands, states_.size(), states_.size() + sequences_.size());
    for (Tensor& result : apply_loop(backward, operands)) values.push_back(std::move(result));
    for (std::size_t i = 0; i < input_count_; ++i) gradients[i] = assembled(parts_[i], values, node_of(inputs[i]));
    return gradients;
  }

 private:
  enum class SequenceSource : std::uint8_t { input, result, seed };
  struct Sequence {
    SequenceSource source;
    std::size_t number;
  };

  /// The gradients of states are the first seeds of a turn.
  Tensors state_stand_ins(const Loop& loop, const TurnGradient& turn, const Flags& has_seed, Tensors& known) {
    Tensors states;
    for (std::size_t i = 0; i < input_count_; ++i) {
      const bool is_state = i < loop.states && has_seed[i];
      const bool is_summed = i >= first_fixed_ && turn.parts[i].dense;
      if (!is_state && !is_summed) continue;
      const Tensor stand_in = derivative_stand_in(loop.body->argument(i));
      if (is_state) known[input_count_ + states.size()] = stand_in;
      states.push_back(stand_in);
      states_.push_back(i);
    }
    return states;
  }

  /// Only for the rows that the gradients need.
  Tensors row_stand_ins(const Loop& loop, const TurnGradient& turn, const Flags& has_seed, const Flags& has_result,
                        std::span<const Program::Id> gradients, Tensors& known) {
    const Program& program = turn.program->program();
    std::vector<std::pair<Program::Id, Sequence>> offered;
    for (std::size_t i = loop.states; i < first_fixed_; ++i)
      offered.push_back({static_cast<Program::Id>(i), {SequenceSource::input, i}});
    auto next_seed = static_cast<Program::Id>(input_count_);
    for (std::size_t i = 0; i < has_seed.size(); ++i) {
      const Program::Id seed = has_seed[i] ? next_seed++ : Program::absent;
      if (i < loop.states) continue;
      const Program::Id value = program.outputs[i];
      if (has_seed[i]) offered.push_back({seed, {SequenceSource::seed, i}});
      if (has_result[i] && (value < loop.states || !program.is_leaf(value)))
        offered.push_back({value, {SequenceSource::result, i}});
    }

    Flags is_offered(program.size());
    for (const auto& [id, sequence] : offered) is_offered[id] = true;
    const Flags is_needed = needed_for(program, gradients, is_offered);
    for (Program::Id state = 0; state < loop.states; ++state) {
      if (is_needed[state] && !is_offered[state])
        fail("scan", "a derivative rule reads a value that its op does not declare");
    }
    Tensors rows;
    for (const auto& [id, sequence] : offered) {
      if (!is_needed[id] || known[id].defined()) continue;
      const Node& node = program.node(id);
      known[id] = stand_in_of(node.shape, node.dtype, node.traits);
      rows.push_back(known[id]);
      sequences_.push_back(sequence);
    }
    return rows;
  }

  /// The outputs of the body. `parts_` then counts through its sequences and then its results.
  Tensors arranged(const Loop& loop, const TurnGradient& turn, const Tensors& values, const Tensors& states,
                   const Tensors& rows) {
    Tensors all = rows;
    for (std::size_t place = 0; place < states_.size(); ++place) {
      const std::size_t input = states_[place];
      const Tensor& part = values[*turn.parts[input].dense];
      parts_[input].dense = all.size();
      all.push_back(input < loop.states ? part : states[place] + part);
    }
    // A value is stacked only once, and not at all if it is a row of a sequence.
    const auto stacked = [&](std::size_t number) {
      const std::size_t first_stack = rows.size() + states_.size();
      for (std::size_t i = 0; i < all.size(); ++i) {
        const bool is_stack = i < rows.size() || i >= first_stack;
        if (is_stack && Access::node(all[i]) == Access::node(values[number])) return i;
      }
      all.push_back(values[number]);
      return all.size() - 1;
    };
    for (std::size_t i = loop.states; i < input_count_; ++i) {
      const GradientParts& found = turn.parts[i];
      if (i < first_fixed_ && found.dense) parts_[i].dense = stacked(*found.dense);
      for (const GradientParts::PiecePlaces& piece : found.pieces)
        parts_[i].pieces.push_back({piece.kind, piece.selection, stacked(piece.values), stacked(piece.place)});
    }
    return part_of(all, rows.size(), all.size());
  }

  static Tensor assembled(const GradientParts& parts, const Tensors& values, const Node& input) {
    Tensor total = parts.dense ? values[*parts.dense] : Tensor();
    for (const GradientParts::PiecePlaces& places : parts.pieces) {
      Piece piece{.kind = places.kind,
                  .values = values[places.values],
                  .place = values[places.place],
                  .selection = places.selection};
      if (piece.kind == PieceKind::indices) {
        total = placed(std::array{piece}, input.shape, true, total);
      } else {
        const Tensor product = product_of_stacks(std::move(piece), input);
        total = total.defined() ? total + product : product;
      }
    }
    return total;
  }

  /// That of a transposed weight is made transposed too, so that the weight's own is contiguous.
  static Tensor product_of_stacks(Piece piece, const Node& weight) {
    for (Tensor* factor : {&piece.values, &piece.place}) {
      const Shape shape = factor->shape();
      *factor = reshape(*factor, {shape[0] * shape[1], shape[2]});
    }
    const bool is_transposed = weight.layout == Layout::strided && weight.strides[0] == 1;
    if (!is_transposed) return sum_of_products(std::array{piece});
    return transpose(sum_of_products(std::array{transposed_product(std::move(piece))}));
  }

  std::size_t first_fixed_, input_count_;
  SubprogramPtr body_;
  std::vector<std::size_t> states_;  // The input whose gradient each is.
  std::vector<Sequence> sequences_;
  std::vector<GradientParts> parts_;
};

/// For a loop that has saved what this needs.
Tensors gradients_by_turns(const Loop& loop, const Tensors& inputs, const Tensors& results, const Tensors& seeds,
                           const Flags& is_tracked, const Flags& given_wanted) {
  const Flags wanted = spread_over_turns(loop, given_wanted, Dependence::differentiable);
  Flags has_seed = defined_among(seeds);
  std::copy_n(wanted.begin(), loop.states, has_seed.begin());
  const Flags has_result = defined_among(results);
  const CacheKey key("backward loop", loop.states, loop.sequences, is_tracked, wanted, has_seed, has_result);
  const auto backward = derived_from(*loop.body, key, [&] {
    return std::make_shared<const BackwardLoop>(loop, is_tracked, wanted, has_seed, has_result);
  });
  // A saved value that has no derivative, such as a matrix's factors, must not get one.
  const Flags is_differentiable = outputs_reached(*loop.body, is_tracked, Dependence::differentiable);
  Tensors saved = results;
  for (std::size_t i = loop.states; i < saved.size(); ++i) {
    if (saved[i].defined() && !is_differentiable[i]) saved[i] = saved[i].detach();
  }
  return backward->run(loop, inputs, saved, seeds);
}

}  // namespace

Tensors loop_gradients(const Loop& loop, const Tensors& inputs, const Tensors& results, Tensors seeds,
                       const Flags& is_tracked, const Flags& wanted) {
  if (loop.segments > 0) {
    const std::size_t outputs = loop.body->output_count();
    const bool checkpoints_matter = std::ranges::any_of(std::span(seeds).subspan(outputs), &Tensor::defined);
    if (checkpoints_matter || !is_for_equations())
      return gradients_by_segments(loop, inputs, results, seeds, is_tracked, wanted);
    Loop plain = loop;  // Equations show the maths, and not how memory is saved.
    plain.segments = 0;
    return loop_gradients(plain, inputs, {}, part_of(seeds, 0, outputs), is_tracked, wanted);
  }
  const SavingLoop saving(loop, is_tracked);
  const bool has_all = saving.body.get() == loop.body;
  if (has_all && (!results.empty() || loop.stacks() == 0))
    return gradients_by_turns(loop, inputs, results.empty() ? Tensors(loop.states) : results, seeds, is_tracked,
                              wanted);

  const Tensors again = run_loop(saving.loop, inputs);
  seeds.resize(again.size());
  if (saving.loop.segments > 0) return gradients_by_segments(saving.loop, inputs, again, seeds, is_tracked, wanted);
  return gradients_by_turns(saving.loop, inputs, again, seeds, is_tracked, wanted);
}

Tensor loop_rule(const RuleInputs& rule) {
  const auto gradients = [&] {
    const auto loop = rule.node.attributes.as<Loop>();
    const PoolVector<Tensor> results = results_of(rule.y(), rule.node.inputs());
    const Flags is_tracked = spread_over_turns(loop, tracked_among(rule.node.inputs()), Dependence::differentiable);
    return loop_gradients(loop, inputs_of(rule.node), {results.begin(), results.end()},
                          {rule.of_results.begin(), rule.of_results.end()}, is_tracked, wanted_inputs(rule));
  };
  return rule.all_at_once(gradients)[rule.wanted];
}

}  // namespace pullback::detail
