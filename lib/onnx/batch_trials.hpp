// Tests that a function does the same work at every batch size that it is traced at.
#pragma once

#include <algorithm>
#include <cmath>

#include "io/file.hpp"
#include "onnx/trace.hpp"

namespace pullback::detail {

// Primes that a model's own sizes are unlikely to equal.
inline constexpr std::array<std::int64_t, 3> trial_batches{101, 103, 109};

template <class... Parts>
[[noreturn]] void refuse_batch(const FileContext& file, const Parts&... parts) {
  file.refuse(parts..., ", so the batch size cannot vary. Pass {.fixed_batch = true}");
}

inline void check_same_ops(const FileContext& file, const Trace& a, const Trace& b) {
  const auto same = [](const Trace::Value& x, const Trace::Value& y) {
    return x.inputs == y.inputs && x.node().rank() == y.node().rank() &&
           (x.inputs.empty() || x.node().op == y.node().op);
  };
  if (a.outputs != b.outputs || !std::ranges::equal(a.values, b.values, same))
    refuse_batch(file, "the function applies other ops at other batch sizes");
}

/// A looser test, since a view that changes nothing at a small size is not applied at all.
inline void check_same_work(const FileContext& file, const std::array<const Trace*, 2>& trials, const Trace& trace,
                            std::int64_t batch) {
  const auto work_in = [](const Trace& each) {
    std::vector<const Node*> nodes;
    for (const Trace::Value& value : each.values) {
      const Node& node = value.node();
      if (node.literal ||
          (!value.inputs.empty() && node.op->view == nullptr && node.op->notation.form != Form::identity))
        nodes.push_back(&node);
    }
    return nodes;
  };
  const std::vector<const Node*> found = work_in(trace), first = work_in(*trials[0]), second = work_in(*trials[1]);
  if (!std::ranges::equal(found, first, {}, &Node::op, &Node::op))
    refuse_batch(file, "the function applies other ops at a batch size of ", batch);
  const double along =
      static_cast<double>(batch - trial_batches[0]) / static_cast<double>(trial_batches[1] - trial_batches[0]);
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!found[i]->literal) continue;
    const double a = literal_value(*first[i]), b = literal_value(*second[i]), number = literal_value(*found[i]);
    if (number != (a == b ? a : a + (b - a) * along) && !std::isnan(a))
      refuse_batch(file, "the number ", number, " follows the batch");
  }
}

}  // namespace pullback::detail
