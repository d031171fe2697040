// Tests that a function does the same work at every batch size that it is traced at.
#pragma once

#include <algorithm>
#include <cmath>
#include <pullback/onnx.hpp>

#include "core/op.hpp"
#include "io/file.hpp"
#include "ops/support/results.hpp"
#include "program/program.hpp"

namespace pullback::detail {

// Primes that a model's own sizes are unlikely to equal.
inline constexpr std::array<std::int64_t, 3> trial_batches{101, 103, 109};

// Small, round and large sizes, at which a function that rounds, pads or caps its batch does something else.
inline constexpr std::array<std::int64_t, 8> checked_batches{1, 2, 3, 16, 50, 128, 1000, 4099};

template <class... Parts>
[[noreturn]] void refuse_batch(const FileContext& file, const Parts&... parts) {
  file.refuse(parts..., ", so the batch size cannot vary. Pass {.fixed_batch = true}");
}

using AxisOfEachInput = std::vector<std::optional<std::int64_t>>;

/// One for each example.
inline AxisOfEachInput batch_axes_of(const FileContext& file, const std::vector<Tensor>& examples,
                                     const onnx::Options& options) {
  AxisOfEachInput axes = options.batch_axes;
  if (!axes.empty() && (options.fixed_batch || options.batch_axis != 0))
    file.refuse("batch_axes takes the place of batch_axis and fixed_batch, so give only one of them");
  if (!axes.empty() && axes.size() != examples.size())
    file.refuse(axes.size(), " batch axes were given for ", examples.size(), " inputs");
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::int64_t rank = examples[i].rank();
    if (i == axes.size())
      axes.push_back(options.fixed_batch || rank == 0 ? std::nullopt : std::optional(options.batch_axis));
    if (axes[i] && (*axes[i] < 0 || *axes[i] >= rank))
      file.refuse("there is no batch axis ", *axes[i], " in ", node_of(examples[i]));
  }
  return axes;
}

inline void check_same_ops(const FileContext& file, const Program& a, const Program& b) {
  bool are_same = a.outputs == b.outputs && a.size() == b.size();
  for (Program::Id id = 0; are_same && id < a.size(); ++id) {
    are_same = std::ranges::equal(a.inputs(id), b.inputs(id)) && a.node(id).rank() == b.node(id).rank() &&
               (a.is_leaf(id) || a.node(id).op == b.node(id).op);
  }
  if (!are_same) refuse_batch(file, "the function applies other ops at other batch sizes");
}

/// A looser test, since a view that changes nothing at a small size is not applied at all.
inline void check_same_work(const FileContext& file, const std::array<const Program*, 2>& trials, const Program& trace,
                            std::int64_t batch) {
  const auto work_in = [](const Program& each) {
    std::vector<const Node*> nodes;
    for (Program::Id id = 0; id < each.size(); ++id) {
      const Node& node = each.node(id);
      const bool is_op = !each.is_leaf(id);
      const bool may_be_skipped =
          is_op && (node.op->notation.form == Form::identity || node.op->notation.form == Form::broadcast ||
                    (node.op->view != nullptr && node.op->notation.form == Form::linear));
      if (node.literal || (is_op && !may_be_skipped)) nodes.push_back(&node);
    }
    return nodes;
  };
  const std::vector<const Node*> found = work_in(trace), first = work_in(*trials[0]), second = work_in(*trials[1]);
  if (!std::ranges::equal(found, first, {}, &Node::op, &Node::op) || trace.outputs.size() != trials[0]->outputs.size())
    refuse_batch(file, "the function applies other ops at a batch size of ", batch);
  const auto in_line = [&](double a, double b) {
    return a == b ? a
                  : a + (b - a) * static_cast<double>(batch - trial_batches[0]) /
                            static_cast<double>(trial_batches[1] - trial_batches[0]);
  };
  const auto check_shape = [&](const Node& node, const Node& a, const Node& b) {
    for (std::size_t axis = 0; axis < std::max(node.rank(), a.rank()); ++axis) {
      if (node.rank() != a.rank() ||
          static_cast<double>(node.extent(axis)) !=
              in_line(static_cast<double>(a.extent(axis)), static_cast<double>(b.extent(axis))))
        refuse_batch(file, "the shape ", node.shape, " at a batch size of ", batch,
                     " is not in line with those at others");
    }
  };
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!is_tuple(*found[i])) check_shape(*found[i], *first[i], *second[i]);
    if (!found[i]->literal) continue;
    const double a = literal_value(*first[i]), number = literal_value(*found[i]);
    if (number != in_line(a, literal_value(*second[i])) && !std::isnan(a))
      refuse_batch(file, "the number ", number, " follows the batch");
  }
  for (std::size_t i = 0; i < trace.outputs.size(); ++i) {
    const auto output = [&](const Program& each) -> const Node& { return each.node(each.outputs[i]); };
    check_shape(output(trace), output(*trials[0]), output(*trials[1]));
  }
}

}  // namespace pullback::detail
