// Each batch of the schedule becomes one tensor, with a row for each of its ops. To apply a batch, each input's rows
// are gathered from the batches that made them, and the op's own batching rule is called on those. An input that is the
// same for every member is passed once, and if all are, the op runs once for all. A batch's tensor is dropped after its
// last reader.
#include "batching/batched_run.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

#include "batching/op_classes.hpp"
#include "core/node_map.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "program/interpret.hpp"

namespace pullback::detail {
namespace {

using RowNumbers = PoolVector<std::int64_t>;

Tensor rows_of(const Tensor& batch, const RowNumbers& rows) {
  const bool is_run =
      std::ranges::adjacent_find(rows, [](auto row, auto next) { return next != row + 1; }) == rows.end();
  if (!is_run) return take_unchecked(batch, tensor(std::span(rows)), 0);
  return std::ssize(rows) == batch.shape()[0] ? batch : narrow(batch, 0, rows[0], rows.size());
}

}  // namespace

BatchedRun::BatchedRun(const Schedule& schedule) : schedule_(schedule), values_(schedule.batch_count()) {
  const auto for_each_source = [&](Id batch, const auto& visit) {
    for (const Id member : schedule.members_of(batch)) {
      const Schedule::Item& item = schedule.item(member);
      for (std::size_t i = 0; i < item.inputs.size(); ++i) {
        if (const Id producer = item.producer_of(i); producer != Schedule::none)
          visit(values_[schedule.item(producer).batch]);
      }
    }
  };
  for (Id batch = 0; batch < values_.size(); ++batch)
    for_each_source(batch, [&](BatchResult& source) { source.last_reader = batch; });
  for (const Id result : schedule.results()) values_[schedule.item(result).batch].last_reader = Schedule::none;

  for (Id batch = 0; batch < values_.size(); ++batch) {
    const std::span members = schedule.members_of(batch);
    values_[batch].tensor = applied(members);
    values_[batch].is_batched = node_of(values_[batch].tensor).rank() > schedule.item(members[0]).node->rank();
    for_each_source(batch, [&](BatchResult& source) {
      if (source.last_reader == batch) source.tensor = {};
    });
  }
}

BatchedRun::BatchRow BatchedRun::source_of(Id item) const {
  const BatchResult& value = values_[schedule_.item(item).batch];
  return {&node_of(value.tensor), value.is_batched ? schedule_.item(item).row : BatchRow::whole};
}

Tensor BatchedRun::applied(std::span<const Id> members) {
  const Schedule::Item& first = schedule_.item(members[0]);
  Node& op = *first.node;
  const ModeGuard tracking(modes.tracking, schedule_.is_differentiated(first));
  PoolVector<Tensor> operands;
  PoolVector<BatchRow> sources(members.size());
  bool is_batched = false;
  for (std::size_t i = 0; i < first.inputs.size(); ++i) {
    if (must_be_shared(op, i, *first.inputs[i])) {
      operands.push_back(*Borrowed(first.inputs[i]));
      continue;
    }
    for (std::size_t k = 0; k < members.size(); ++k) {
      const Schedule::Item& member = schedule_.item(members[k]);
      const Id producer = member.producer_of(i);
      sources[k] = producer == Schedule::none ? BatchRow{member.inputs[i], BatchRow::whole} : source_of(producer);
    }
    const bool is_shared =
        sources[0].row == BatchRow::whole && std::ranges::count(sources, sources[0]) == std::ssize(sources);
    operands.push_back(is_shared ? *Borrowed(sources[0].tensor) : gathered(sources));
    is_batched = is_batched || !is_shared;
  }
  if (!is_batched) return run_again(op, nodes_of(operands));
  // A batching rule reads the shapes of one sample from the node's inputs, which an untracked one has forgotten.
  if (op.input_count == 0) link(op, first.inputs, 0);
  Tensor result = with_traits_of(op, apply_batched({op, operands, std::ssize(members)}));
  return modes.tracking ? result : result.detach();
}

// The rows of each batch are taken together, and the whole tensors are stacked. One more op then puts them in order.
Tensor BatchedRun::gathered(std::span<const BatchRow> sources) {
  struct Portion {
    Node* batch;  // Null for the whole tensors.
    RowNumbers rows{};
    std::int64_t start = 0;
  };
  PoolVector<Portion> parts;
  NodeMap part_of;
  Tensors wholes;
  PoolVector<Id> part_numbers(sources.size());
  RowNumbers order(sources.size());
  Id current = 0;
  for (std::size_t k = 0; k < sources.size(); ++k) {
    Node* const batch = sources[k].row == BatchRow::whole ? nullptr : sources[k].tensor;
    if (batch == nullptr) wholes.push_back(*Borrowed(sources[k].tensor));
    if (parts.empty() || parts[current].batch != batch) {
      const Node* const key = batch != nullptr ? batch : &node_of(wholes[0]);
      current = part_of.find(key);
      if (current == NodeMap::absent) {
        current = static_cast<Id>(parts.size());
        part_of.insert(key, current);
        parts.push_back({batch});
      }
    }
    part_numbers[k] = current;
    order[k] = std::ssize(parts[current].rows);
    parts[current].rows.push_back(sources[k].row);
  }

  Tensors pieces;
  std::int64_t start = 0;
  for (Portion& part : parts) {
    pieces.push_back(part.batch == nullptr ? stack(wholes) : rows_of(*Borrowed(part.batch), part.rows));
    part.start = std::exchange(start, start + std::ssize(part.rows));
  }
  if (pieces.size() == 1) return pieces[0];
  for (std::size_t k = 0; k < order.size(); ++k) order[k] += parts[part_numbers[k]].start;
  return rows_of(concat(pieces, 0), order);
}

Tensor BatchedRun::result(std::size_t graph) const {
  const BatchRow source = source_of(schedule_.results()[graph]);
  const Tensor tensor = *Borrowed(source.tensor);
  return source.row == BatchRow::whole ? tensor : select(tensor, 0, source.row);
}

Tensor BatchedRun::sum_of_results() const {
  Tensor total;
  for (std::size_t graph = 0; graph < schedule_.results().size(); ++graph) {
    const Tensor loss = reshape(result(graph), {});
    total = total.defined() ? total + loss : loss;
  }
  return total;
}

}  // namespace pullback::detail
