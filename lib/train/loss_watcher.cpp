#include "train/loss_watcher.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "jit/call.hpp"
#include "ops/network/losses.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {
namespace {

/// Statistics may be stacked, but whatever is larger than this is not worth holding.
constexpr std::int64_t largest_statistic = 1024;

bool is_sum_or_mean(const Node& node) { return node.op->name == "sum" || node.op->name == "mean"; }

bool is_scalar_call(const Node& node) { return node.op != nullptr && node.op->is_call && node.size == 1; }

/// Whether it has the elements of its input. Such an op may be left out at one size and not at another.
bool only_rearranges(const Node& result, Inputs inputs) {
  if (is_tuple(*inputs[0])) return false;
  return (result.op->view != nullptr || result.op->name == "copy") && result.size == inputs[0]->size;
}

/// Of a large tensor, only the first.
void mix_elements_into(std::uint64_t& digest, const Node& node) {
  constexpr std::int64_t most_bytes = 4096;
  mix_into(digest, static_cast<std::uint64_t>(node.size));
  if (!node.is(ValueState::ready) || node.layout == Layout::strided || node.size == 0) return;
  const std::int64_t stored = node.layout == Layout::uniform ? 1 : node.size;
  const auto bytes = static_cast<std::size_t>(std::min(stored * width_of(node.dtype), most_bytes));
  mix_into(digest, std::hash<std::string_view>()({node.elements<char>(), bytes}));
}

}  // namespace

std::uint64_t digest_of(const Tail& tail) {
  std::uint64_t digest = 0;
  for (const TailValue& value : tail) {
    mix_into(digest, static_cast<std::uint64_t>(value.source));
    mix_into(digest, static_cast<std::uint64_t>(value.value.size()));
    if (value.source == TailValue::Source::op) mix_into(digest, *node_of(value.value).op);
    for (const std::uint32_t input : value.inputs) mix_into(digest, input);
  }
  return digest;
}

LossWatcher::LossWatcher(std::span<const Tensor> batch, RowLog* log) : batch_(batch), log_(log) {
  origins_.reserve(32);
}

std::uint64_t LossWatcher::form_of(const Tensor& loss) {
  const Origin origin = origin_of(node_of(loss));
  std::uint64_t ending = origin.statistic == no_statistic ? 0 : statistics_.size() - origin.statistic;
  form_.add_input(ending, node_of(loss), origin.op);
  mix_into(ending, modes.evaluating ? 1 : 0);
  mix_into(ending, form_.digest());
  return ending;
}

void LossWatcher::selecting(const Tensor& positions, const Node& mask) {
  const Origin origin = origin_of(mask);
  if (!origin.is_from_batch) return;
  selections_.emplace_back(
      positions,
      Origin{.is_from_batch = true, .freedom = {.is_selection = true, .has_positions = true}, .entry = origin.entry});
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

Tensor LossWatcher::call_for_recomputing(const std::function<Tensor()>& function) {
  if (inner_ == nullptr) return function();
  const ModeGuard outside(modes.recorder, inner_);
  return inner_->call_for_recomputing([&] {
    const ModeGuard chosen(inner_, modes.recorder);
    const ModeGuard<Recorder*> watching(modes.recorder, this);
    return function();
  });
}

void LossWatcher::record(Node& result, Inputs inputs) {
  const ModeGuard unwatched(modes.recorder, inner_);
  if (inner_ != nullptr) {
    inner_->record(result, inputs);
  } else {
    evaluate(result, inputs);
  }
  if (has_read_) note_after_reading(result, inputs);
  const Origin origin = origin_of_result(result, inputs);
  if (log_ != nullptr && origin.statistic == no_statistic) note_early_numbers(inputs);
  set_origin(result, origin);
}

LossWatcher::Origin LossWatcher::origin_of(const Node& node) const {
  for (const Tensor& tensor : batch_) {
    if (Access::node(tensor) == &node) return {.is_from_batch = true};
  }
  if (node.op == nullptr) return origin_of_leaf(node);
  if (node.op->is_call) return {.is_from_batch = true};
  const std::uint32_t place = places_.find(&node);
  const bool is_known = place != NodeMap::absent && origins_[place].op == node.op;
  return is_known ? origins_[place] : Origin();
}

LossWatcher::Origin LossWatcher::origin_of_leaf(const Node& node) const {
  if (node.literal || is_parameter(node.identity())) return {};
  for (const auto& [positions, origin] : selections_) {
    if (Access::node(positions) == &node) return origin;
  }
  // A transform gives its function a node of its own for the same elements.
  const auto shares_elements = [&](const Tensor& tensor) { return node_of(tensor).data == node.data; };
  return {.is_from_batch = node.data != nullptr && std::ranges::any_of(batch_, shares_elements)};
}

void LossWatcher::set_origin(const Node& node, Origin origin) {
  origin.op = origin.is_from_batch ? node.op : nullptr;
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
  Origin origin;
  bool reads_statistic = false;
  bool reads_rows = false;
  std::uint64_t pattern = LossForm::pattern_of(result);
  for (const Node* input : inputs) {
    const Origin own = origin_of(*input);
    const bool is_statistic = own.statistic != no_statistic || is_scalar_call(*input);
    origin.is_from_batch |= own.is_from_batch;
    origin.freedom.is_selection |= own.freedom.is_selection;
    const bool may_number_rows = input->dtype == i64 && !own.is_from_batch && !input->literal;
    origin.freedom.has_positions |= !is_float(result.dtype) && (own.freedom.has_positions || may_number_rows);
    reads_statistic |= is_statistic;
    reads_rows |= own.is_from_batch && !is_statistic;
    form_.add_input(pattern, *input, own.op);
  }
  form_.add_pattern(pattern);
  if (!origin.is_from_batch) return origin;

  RowLog::Role role = reads_statistic ? RowLog::Role::feedback : RowLog::Role::rows;
  if (reads_statistic && !reads_rows && result.size <= largest_statistic && !is_custom(result)) {
    role = RowLog::Role::formula;
    origin.statistic = add_statistic(Source::op, result, inputs);
  } else if (is_sum_or_mean(result) && result.attributes.as<Reduction>().axes == all_axes(inputs[0]->rank())) {
    role = RowLog::Role::reduction;
    if (result.op->name == "mean") {
      origin.statistic = add_statistic(Source::mean, result, origin.freedom.is_selection ? inputs : Inputs());
    } else {
      origin.statistic = add_statistic(is_loss_total(result) ? Source::loss_total : Source::sum, result, {});
    }
  }
  if (log_ != nullptr) origin.entry = logged(result, inputs, role, origin.freedom);
  if (origin.statistic != no_statistic) {
    origin.freedom = {};
    form_.add_in_order(pattern);
  }
  return origin;
}

std::uint32_t LossWatcher::logged(Node& result, Inputs inputs, RowLog::Role role, RowLog::Freedom freedom) {
  if (role == RowLog::Role::rows && only_rearranges(result, inputs)) return origin_of(*inputs[0]).entry;
  PoolVector<std::uint32_t> sources;
  for (const Node* input : inputs) {
    if (const std::uint32_t entry = origin_of(*input).entry; entry != RowLog::no_entry) sources.push_back(entry);
  }
  return log_->add(result, inputs, role, freedom, std::move(sources));
}

void LossWatcher::note_early_numbers(Inputs inputs) {
  for (const Node* input : inputs) {
    const bool is_number = input->op == nullptr && input->rank() == 0 && !is_parameter(input->identity());
    if (is_number) mix_elements_into(early_numbers_, *input);
  }
}

void LossWatcher::note_after_reading(const Node& result, Inputs inputs) {
  if (only_rearranges(result, inputs)) return;
  mix_into(after_reading_, LossForm::pattern_of(result));
  if (result.op->name != "mean" && !is_custom(result)) {  // A mean's settings have its divisor.
    for (const std::uint64_t word : result.attributes.words()) mix_into(after_reading_, word);
  }
  const std::int64_t rows = batch_[0].shape()[0];
  for (const Node* input : inputs) {
    const Origin origin = origin_of(*input);
    if (origin.is_from_batch) {
      const bool has_rows = origin.statistic == no_statistic && !is_tuple(*input);
      if (has_rows) mix_into(after_reading_, static_cast<std::uint64_t>(input->size / rows));
    } else if (input->op == nullptr && !is_parameter(input->identity())) {
      mix_elements_into(after_reading_, *input);
    }
  }
}

Tensor LossWatcher::expanded(const Tensor& value) {
  const Node& node = node_of(value);
  if (is_scalar_call(node)) {
    has_met_jitted_call_ = true;
    if (node.is(ValueState::remote)) return value;  // Its ops would run on the CPU.
    PoolVector<Tensor> operands;
    for (Node* input : node.inputs()) operands.push_back(*Borrowed(input));
    return expanded(node.op->expansion(node, operands));
  }
  const std::uint32_t place = origin_of(node).statistic;
  if (place == no_statistic || statistics_[place].source != TailValue::Source::mean) return value;
  if (statistics_[place].operands.empty()) return value;

  // A mean over a selection: its divisor is a total like any other.
  const Tensor terms = statistics_[place].operands[0];
  const Tensor divisor = loss_total(full({1}, node.attributes.as<Reduction>().divisor, node.dtype));
  const std::uint32_t counted = add_statistic(TailValue::Source::loss_total, node_of(divisor), {});
  set_origin(node_of(divisor), {.is_from_batch = true, .statistic = counted});
  return loss_total(terms) / divisor;
}

TailValue::Source LossWatcher::source_of_leaf(const Node& node) const {
  const Origin origin = origin_of(node);
  if (origin.statistic != no_statistic) return statistics_[origin.statistic].source;
  return origin.is_from_batch ? TailValue::Source::unknown : TailValue::Source::constant;
}

Tail LossWatcher::tail_of(const Tensor& loss) {
  struct TailVisit {
    const Node* node;
    TailValue value;
    PoolVector<Tensor> operands{};
  };
  Tail tail;
  NodeMap places;
  PoolVector<TailVisit> path;
  const auto enter = [&](const Tensor& given) {
    const Tensor value = expanded(given);
    TailVisit visit{&node_of(given), {source_of_leaf(node_of(value)), value}};
    if (visit.value.source == TailValue::Source::op)
      visit.operands = statistics_[origin_of(node_of(value)).statistic].operands;
    path.push_back(std::move(visit));
  };
  enter(loss);
  while (!path.empty()) {
    TailVisit& visit = path.back();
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
