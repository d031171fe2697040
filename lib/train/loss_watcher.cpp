#include "train/loss_watcher.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "jit/call.hpp"
#include "ops/network/losses.hpp"
#include "ops/reductions/reductions.hpp"

namespace pullback::detail {
namespace {

/// Statistics may be stacked, but whatever is larger than this is not worth holding.
constexpr std::int64_t largest_statistic = 1024;

bool is_sum_or_mean(const Node& node) { return node.op->name == "sum" || node.op->name == "mean"; }

bool is_scalar_call(const Node& node) { return node.op != nullptr && node.op->is_call && node.size == 1; }

bool has_any_loss_total(const Call& call) {
  const Program& program = call.executable->program();
  const std::vector<bool> is_needed = program.reached_from(std::array{call.result});
  for (Program::Id id = 0; id <= call.result; ++id) {
    if (!is_needed[id] || program.is_leaf(id)) continue;
    if (program.node(id).op->name == "sum" && is_loss_total(program.node(id))) return true;
  }
  return false;
}

}  // namespace

void refuse_split(std::string_view because) {
  fail("fit", "the loss of a whole batch cannot be found from its parts, since ", because,
       ". Return a mean over the rows or a formula of sums and means, or do not split the batch by .accumulate, .team "
       "or a validation set that is larger than a batch");
}

LossWatcher::LossWatcher(std::span<const Tensor> batch, const KnownCalls& means)
    : batch_(batch),
      means_(means),
      has_only_sample_numbers_(batch.size() == 1 && batch[0].dtype() == i64 && batch[0].rank() == 1) {
  origins_.reserve(32);
}

void LossWatcher::differentiating(const Node* node, const Node* gradient) {
  if (inner_ != nullptr) inner_->differentiating(node, gradient);
}

void LossWatcher::assigning(const std::shared_ptr<Cell>& cell) {
  if (inner_ != nullptr) inner_->assigning(cell);
}

void LossWatcher::flush() {
  if (inner_ != nullptr) inner_->flush();
}

void LossWatcher::record(Node& result, Inputs inputs) {
  if (inner_ != nullptr) {
    const ModeGuard unwatched(modes.recorder, inner_);
    inner_->record(result, inputs);
  } else {
    evaluate(result, inputs);
  }
  set_origin(result, origin_of_result(result, inputs));
}

LossWatcher::Origin LossWatcher::origin_of(const Node& node) const {
  for (const Tensor& tensor : batch_) {
    if (Access::node(tensor) == &node) return {.is_from_batch = true};
  }
  if (node.op == nullptr) return origin_of_leaf(node);
  if (node.op->is_call) return {.is_from_batch = true};
  const std::uint32_t place = places_.find(&node);
  return place == NodeMap::absent ? Origin() : origins_[place];
}

LossWatcher::Origin LossWatcher::origin_of_leaf(const Node& node) const {
  if (node.literal || is_parameter(node.identity())) return {};
  // A transform gives its function a node of its own for the same elements.
  const auto shares_elements = [&](const Tensor& tensor) { return node_of(tensor).data == node.data; };
  if (node.data != nullptr && std::ranges::any_of(batch_, shares_elements)) return {.is_from_batch = true};
  // The function has read the samples' numbers, and makes tensors of its own from the samples.
  const bool is_made_from_samples = has_only_sample_numbers_ && node.rank() > 0;
  return {.is_from_batch = is_made_from_samples, .is_selection = is_made_from_samples};
}

void LossWatcher::set_origin(const Node& node, Origin origin) {
  if (const std::uint32_t place = places_.find(&node); place != NodeMap::absent) {
    origins_[place] = origin;
  } else if (origin.is_from_batch) {
    places_.insert(&node, static_cast<std::uint32_t>(origins_.size()));
    origins_.push_back(origin);
  }
}

std::uint32_t LossWatcher::add_statistic(TailValue::Source source, Node& result, Inputs operands) {
  Statistic& statistic = statistics_.emplace_back(Statistic{source, *Borrowed(&result)});
  for (Node* operand : operands) statistic.operands.push_back(*Borrowed(operand));
  return static_cast<std::uint32_t>(statistics_.size() - 1);
}

LossWatcher::Origin LossWatcher::origin_of_result(Node& result, Inputs inputs) {
  using Source = TailValue::Source;
  if (has_only_sample_numbers_ && std::ranges::count(inputs, Access::node(batch_[0])) > 0)
    has_only_sample_numbers_ = false;
  Origin origin;
  bool reads_statistic = false;
  bool reads_rows = false;
  for (const Node* input : inputs) {
    const Origin own = origin_of(*input);
    const bool is_statistic = own.statistic != no_statistic || is_scalar_call(*input);
    origin.is_from_batch |= own.is_from_batch;
    origin.is_selection |= own.is_selection;
    origin.has_loss_total |= own.has_loss_total;
    reads_statistic |= is_statistic;
    reads_rows |= own.is_from_batch && !is_statistic && input->rank() > 0;
  }
  if (!origin.is_from_batch) return origin;

  if (reads_statistic && !reads_rows && result.size <= largest_statistic && !is_custom(result)) {
    origin.statistic = add_statistic(Source::op, result, inputs);
  } else if (result.op->name == "take") {
    const bool takes_rows = result.attributes.as<std::size_t>() == 0 && inputs[1]->rank() > 0;
    origin.is_selection |= takes_rows && !origin_of(*inputs[1]).is_from_batch;
  } else if (is_sum_or_mean(result)) {
    const AxisSet axes = result.attributes.as<Reduction>().axes;
    if (axes != all_axes(inputs[0]->rank()) || origin.has_loss_total) {
      origin.is_selection &= !has_axis(axes, 0);
    } else if (result.op->name == "mean") {
      origin.statistic = add_statistic(Source::mean, result, origin.is_selection ? inputs : Inputs());
    } else {
      origin.has_loss_total = is_loss_total(result);
      origin.statistic = add_statistic(origin.has_loss_total ? Source::loss_total : Source::sum, result, {});
    }
  }
  if (origin.statistic != no_statistic) origin.is_selection = false;
  if (origin.statistic == no_statistic && scaling_ != nullptr) note_scaling(result, inputs);
  return origin;
}

void LossWatcher::note_scaling(const Node& result, Inputs inputs) {
  if (result.op->name == "mean")
    scaling_->numbers.push_back(static_cast<double>(result.attributes.as<Reduction>().divisor));
  for (const Node* input : inputs) {
    const Origin origin = origin_of(*input);
    scaling_->has_statistic |= origin.statistic != no_statistic || is_scalar_call(*input);
    if (input->literal) scaling_->numbers.push_back(literal_value(*input));
  }
}

Tensor LossWatcher::expanded(const Tensor& value) {
  const Node& node = node_of(value);
  const auto known = means_.find(node.op);
  if (is_scalar_call(node) && (known == means_.end() || known->second.expired())) {
    // Its ops would run on the CPU.
    if (node.is(ValueState::remote)) {
      if (has_any_loss_total(*static_cast<const Call*>(node.op)))
        fail("fit", "the loss of a split batch is jitted for a device. Give fit the option .device instead");
      return value;
    }
    PoolVector<Tensor> operands;
    for (Node* input : node.inputs()) operands.push_back(*Borrowed(input));
    expanded_calls_[node.op] = node.label->owner;
    return expanded(node.op->expansion(node, operands));
  }
  const std::uint32_t place = origin_of(node).statistic;
  if (place == no_statistic || statistics_[place].source != TailValue::Source::mean) return value;
  if (statistics_[place].operands.empty()) return value;

  // A mean over a selection: its divisor is a total like any other.
  const Tensor terms = statistics_[place].operands[0];
  const Tensor divisor = loss_total(full({1}, node.attributes.as<Reduction>().divisor, node.dtype));
  const std::uint32_t counted = add_statistic(TailValue::Source::loss_total, node_of(divisor), {});
  set_origin(node_of(divisor), {.is_from_batch = true, .has_loss_total = true, .statistic = counted});
  return loss_total(terms) / divisor;
}

TailValue::Source LossWatcher::source_of_leaf(const Node& node) const {
  const Origin origin = origin_of(node);
  if (origin.statistic != no_statistic) return statistics_[origin.statistic].source;
  if (origin.has_loss_total)
    refuse_split("a loss that sums or counts over the batch goes into a custom op, or is combined with the rows again");
  return origin.is_from_batch ? TailValue::Source::unknown : TailValue::Source::constant;
}

Tail LossWatcher::tail_of(const Tensor& loss) {
  struct Visit {
    const Node* node;
    TailValue value;
    PoolVector<Tensor> operands{};
  };
  Tail tail;
  NodeMap places;
  PoolVector<Visit> path;
  const auto enter = [&](const Tensor& given) {
    const Tensor value = expanded(given);
    Visit visit{&node_of(given), {source_of_leaf(node_of(value)), value}};
    if (visit.value.source == TailValue::Source::op)
      visit.operands = statistics_[origin_of(node_of(value)).statistic].operands;
    path.push_back(std::move(visit));
  };
  enter(loss);
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.value.inputs.size() == visit.operands.size()) {
      const auto place = static_cast<std::uint32_t>(tail.size());
      // A trace joins equal numbers into one node, which must not change the tail's form.
      if (!visit.node->literal) places.insert(visit.node, place);
      tail.push_back(std::move(visit.value));
      path.pop_back();
      if (!path.empty()) path.back().value.inputs.push_back(place);
      continue;
    }
    const Tensor operand = visit.operands[visit.value.inputs.size()];
    if (const std::uint32_t place = places.find(&node_of(operand)); place != NodeMap::absent) {
      visit.value.inputs.push_back(place);
    } else {
      enter(operand);
    }
  }
  return tail;
}

}  // namespace pullback::detail
