// Each rule of a branch is a branch on the same flag, between transforms of its two subprograms. A derivative runs the
// chosen one again, so nothing is kept for it but the inputs.
#include "transform/branch.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "backend/cpu/runner.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "program/interpret.hpp"
#include "transform/batched_function.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

template <class T>
std::vector<T> after_flag(const std::vector<T>& of_inputs) {
  return part_of(of_inputs, 1, of_inputs.size());
}

Flags either_of(Flags first, const Flags& second) {
  for (std::size_t i = 0; i < first.size(); ++i) first[i] = first[i] || second[i];
  return first;
}

Flags outputs_reached_in_either(const Branch& branch, const Flags& arguments, Dependence dependence) {
  return either_of(outputs_reached(*branch.if_true, arguments, dependence),
                   outputs_reached(*branch.if_false, arguments, dependence));
}

/// The branch between what `transform` makes of each subprogram.
template <class Transform>
Tensors apply_transformed(const Node& node, const Tensor& flag, const Tensors& arguments, const Transform& transform) {
  const auto branch = node.attributes.as<Branch>();
  return apply_branch(flag, *transform(*branch.if_true), *transform(*branch.if_false), arguments);
}

/// Puts `some` at the places that are marked.
Tensors spread_out(const Tensors& some, const Flags& is_marked) {
  Tensors all(is_marked.size());
  auto next = some.begin();
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (is_marked[i]) all[i] = *next++;
  }
  return all;
}

Tensors branch_gradients(const RuleInputs& rule) {
  const Flags is_tracked = after_flag(tracked_among(rule.node.inputs()));
  const Flags wanted = after_flag(wanted_inputs(rule));
  const Flags has_seed = defined_among(rule.of_results);
  const auto backward = [&](const Subprogram& side) {
    return derived_from(side, CacheKey("backward branch", is_tracked, wanted, has_seed), [&] {
      const Tensors arguments = stand_ins_for(side, is_tracked);
      const Tensors seeds = seed_stand_ins(side, has_seed);
      return trace_subprogram(all_defined({arguments, seeds}), [&] {
        Pullback pullback(side, arguments, seeds, wanted);
        Tensors gradients;
        for (std::size_t i = 0; i < wanted.size(); ++i) {
          if (wanted[i]) gradients.push_back(filled_derivative(side.argument(i), pullback.gradients[i].whole()));
        }
        return gradients;
      });
    });
  };
  const Tensors inputs = inputs_of(rule.node);
  Tensors arguments = after_flag(inputs);
  for (std::size_t i = 0; i < has_seed.size(); ++i) {
    if (has_seed[i])
      arguments.push_back(filled_derivative(rule.node.attributes.as<Branch>().if_true->output(i), rule.of_results[i]));
  }
  return spread_out(apply_transformed(rule.node, inputs[0], arguments, backward), wanted);
}

Tensor branch_rule(const RuleInputs& rule) {
  return rule.all_at_once([&] { return branch_gradients(rule); })[rule.wanted - 1];
}

Tensors branch_tangents(const Node& node, std::span<const Tensor> given, const Flags& wanted) {
  const Flags is_tracked = after_flag(tracked_among(node.inputs()));
  const Flags moves = after_flag(defined_among(given));
  Flags is_given = outputs_reached_in_either(node.attributes.as<Branch>(), moves, Dependence::differentiable);
  for (std::size_t i = 0; i < wanted.size(); ++i) is_given[i] = is_given[i] && wanted[i];
  if (std::ranges::count(is_given, true) == 0) return Tensors(wanted.size());

  const auto forward = [&](const Subprogram& side) {
    return derived_from(side, CacheKey("tangent branch", is_tracked, moves, is_given), [&] {
      const Tensors arguments = stand_ins_for(side, is_tracked);
      const Tensors tangents = tangent_stand_ins(side, moves);
      return trace_subprogram(all_defined({arguments, tangents}), [&] {
        const Pushforward pushed(side, arguments, tangents);
        Tensors outputs;
        pushed.append_tangents(side, is_given, outputs);
        return outputs;
      });
    });
  };
  const Tensors inputs = inputs_of(node);
  Tensors arguments = after_flag(inputs);
  for (std::size_t i = 1; i < given.size(); ++i) {
    if (given[i].defined()) arguments.push_back(filled_derivative(*node.inputs()[i], given[i]));
  }
  return spread_out(apply_transformed(node, inputs[0], arguments, forward), is_given);
}

SubprogramPtr zeros_in_place_of(const Subprogram& side) {
  return cached(CacheKey("no branch", side.serial), [&] {
    return trace_subprogram(stand_ins_for(side), [&] {
      Tensors outputs;
      for (std::size_t i = 0; i < side.output_count(); ++i) {
        const Node& output = side.output(i);
        outputs.push_back(with_traits_of(output, broadcast_to(zeros({}, output.dtype), output.shape)));
      }
      return outputs;
    });
  });
}

/// If the flag differs between samples, a side runs for the whole batch if any sample takes it.
Tensors batch_branch(const BatchedOp& b) {
  const auto branch = b.node.attributes.as<Branch>();
  Flags is_batched;
  for (std::size_t i = 1; i < b.x.size(); ++i) is_batched.push_back(b.is_batched(i));
  const Tensors arguments(b.x.begin() + 1, b.x.end());
  const auto batched = [&](const Subprogram& side) { return batched_subprogram(side, is_batched, b.size); };
  if (!b.is_batched(0)) return apply_transformed(b.node, b.x[0], arguments, batched);

  const auto for_samples = [&](const Tensor& is_taken, const Subprogram& side) {
    Tensors safe = arguments;
    if (side.may_throw) copy_from_active_sample(is_taken, is_batched, safe);
    const SubprogramPtr whole = batched(side);
    return apply_branch(any(is_taken), *whole, *zeros_in_place_of(*whole), safe);
  };
  Tensors results = for_samples(b.x[0], *branch.if_true);
  const Tensors others = for_samples(!b.x[0], *branch.if_false);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = where(along_first_axis(b.x[0], results[i]), results[i], others[i]);
  return results;
}

hlo::Values lower_branch(const LoweredOp& op) {
  const auto branch = op.node.attributes.as<Branch>();
  const auto region_of = [&](const Subprogram* side) {
    return [&op, side] {
      hlo::Values status = op.context.clean_status();
      hlo::Values results = op.context.write_inner(side->program(), after_flag(op.x), status);
      results.insert(results.end(), status.begin(), status.end());
      return results;
    };
  };
  const hlo::Values all = hlo::branch(op.x[0], region_of(branch.if_true), region_of(branch.if_false));
  op.context.report(part_of(all, branch.if_true->output_count(), all.size()));
  return part_of(all, 0, branch.if_true->output_count());
}

OnnxWriter::Names export_branch(OnnxWriter& w) {
  const OnnxWriter::Names inputs = w.inputs();
  const Subprogram& first = *w.node().attributes.as<Branch>().if_true;
  std::vector<OnnxWriter::Subgraph> graphs{{"then_branch"}, {"else_branch"}};
  for (std::size_t side = 0; side < graphs.size(); ++side) {
    for (std::size_t i = 0; i < first.output_count(); ++i)
      graphs[side].outputs.emplace_back(first.output(i).dtype, first.output(i).rank());
    graphs[side].write = [&, side](const OnnxWriter::Names& /*none*/) {
      return w.write_program(side, after_flag(inputs));
    };
  }
  return w.add_with_graphs("If", {inputs[0]}, first.output_count(), graphs);
}

PoolVector<TensorType> branch_types(const Attributes& attributes, Inputs /*inputs*/) {
  const Subprogram& side = *attributes.as<Branch>().if_true;
  PoolVector<TensorType> types;
  for (std::size_t i = 0; i < side.output_count(); ++i) types.push_back({side.output(i).shape, side.output(i).dtype});
  return types;
}

constexpr SeveralResults results_of_branch{.types = branch_types,
                                           .batch = batch_branch,
                                           .tangents = branch_tangents,
                                           .onnx = export_branch,
                                           .stablehlo = lower_branch};

constexpr Op branch_op{
    .name = "cond",
    .several = &results_of_branch,
    .programs =
        [](const Attributes& attributes) {
          return PoolVector<const Subprogram*>{attributes.as<Branch>().if_true, attributes.as<Branch>().if_false};
        },
    .shape = tuple_shape,
    .kernel =
        [](const Node& tuple, Inputs inputs) {
          const auto branch = tuple.attributes.as<Branch>();
          const Subprogram& chosen = *inputs[0]->elements<bool>() ? *branch.if_true : *branch.if_false;
          Runner(chosen, inputs.subspan(1), 1).run(result_arrays(tuple, inputs));
        },
    .derivative = branch_rule,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .arithmetic =
        [](const Node& tuple, Inputs) {
          const auto branch = tuple.attributes.as<Branch>();
          return std::max(branch.if_true->arithmetic, branch.if_false->arithmetic);
        },
    .immediate = true,
};

}  // namespace

bool is_branch(const Node& node) { return node.op == &branch_op; }

Tensors apply_branch(const Tensor& flag, const Subprogram& if_true, const Subprogram& if_false,
                     const Tensors& arguments) {
  const Branch branch{&if_true, &if_false};
  const Tensors inputs = all_defined({{flag}, arguments});
  const PoolVector<Node*> nodes = nodes_of(inputs);
  const Tensor tuple = run(use<branch_op>(), nodes, Attributes::of(branch));
  hold_definition(node_of(tuple), std::make_shared<std::array<SubprogramPtr, 2>>(
                                      std::array{if_true.shared_from_this(), if_false.shared_from_this()}));

  const Flags is_differentiable =
      outputs_reached_in_either(branch, after_flag(tracked_among(nodes)), Dependence::differentiable);
  Tensors results;
  for (const Tensor& result : results_of(tuple, nodes)) {
    const std::size_t i = results.size();
    const Traits first = if_true.output(i).traits;
    const Traits second = if_false.output(i).traits;
    set_chosen_traits(node_of(result), (first & second & trait::weak) | ((first | second) & trait::selective));
    results.push_back(is_differentiable[i] ? result : result.detach());
  }
  return results;
}

}  // namespace pullback::detail
