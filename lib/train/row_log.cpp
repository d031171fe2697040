#include "train/row_log.hpp"

#include <cmath>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/random.hpp>

#include "ops/reductions/reductions.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {
namespace {

/// How far a row's result may move with the size of its batch, which can choose another kernel.
double rounding_allowance(DType dtype) {
  if (is_half(dtype)) return 0.05;
  return dtype == f32 ? 1e-3 : 1e-8;
}

/// Small numbers in place of a parameter or scalar that is all 0, behind which every row would look alike.
Tensor stand_in_for_zeros(Node& input) {
  const bool is_setting = input.op == nullptr && input.rank() == 0 && !input.literal;
  if (!is_float(input.dtype) || input.size == 0 || !(is_setting || is_parameter(input.identity()))) return {};
  const ModeScope plain({.tracking = false});
  const Tensor value = (*Borrowed(&input)).detach();
  if (max(value).item() != 0 || min(value).item() != 0) return {};
  Rng fixed{0};
  return (0.1 * rand(input.shape, fixed)).to(input.dtype);
}

void add_moments(RowLog::Entry& entry, Node& node) {
  for (const double element : (*Borrowed(&node)).to_vector<double>()) {
    if (!std::isfinite(element)) {
      ++entry.not_finite;
      continue;
    }
    const double squared = element * element;
    entry.sum += element;
    entry.squares += squared;
    entry.fourth_powers += squared * squared;
  }
}

void add_entry(RowLog::Entry& total, const RowLog::Entry& entry) {
  total.count += entry.count;
  total.not_finite += entry.not_finite;
  total.sum += entry.sum;
  total.squares += entry.squares;
  total.fourth_powers += entry.fourth_powers;
  total.tolerance = entry.tolerance;
}

// Rounding errors add up as the root of a sum of squares, and so do the changes that mixing makes.
bool have_same_moments(const RowLog::Entry& a, const RowLog::Entry& b) {
  const bool sums_differ = std::abs(a.sum - b.sum) > a.tolerance * std::sqrt(a.squares);
  const bool squares_differ = std::abs(a.squares - b.squares) > a.tolerance * std::sqrt(a.fourth_powers);
  return a.count == b.count && a.not_finite == b.not_finite && !sums_differ && !squares_differ;
}

/// The power of the rows that gives both sizes exactly, or else 1.
std::size_t power_of_rows(std::int64_t bytes, std::int64_t rows, std::int64_t fewer_bytes, std::int64_t fewer_rows) {
  for (std::size_t power = 0; power < MemoryUse::powers; ++power) {
    if (bytes == fewer_bytes) return power;
    bytes *= fewer_rows;
    fewer_bytes *= rows;
  }
  return 1;
}

}  // namespace

double MemoryUse::bytes(std::int64_t rows, bool builds_graph) const {
  constexpr double most_alive = 4;  // Without a graph, each result is soon freed.
  double needed = 0;
  for (std::size_t power = 0; power < powers; ++power) {
    const double each = builds_graph ? total[power] : std::min(total[power], most_alive * largest[power]);
    needed += each * std::pow(static_cast<double>(rows), static_cast<double>(power));
  }
  return needed;
}

RowLog::RowLog(std::span<const Tensor> batch) : rows_(batch[0].shape()[0]) {
  for (const Tensor& tensor : batch) batch_bytes_ += tensor.size() * width_of(tensor.dtype());
}

void RowLog::record(Node& result, Inputs inputs) {
  const ModeGuard unwatched(modes.recorder, nullptr);
  PoolVector<Tensor> stand_ins;
  PoolVector<Node*> operands;
  for (Node* input : inputs) {
    const Tensor& stand_in = stand_ins.emplace_back(stand_in_for_zeros(*input));
    operands.push_back(stand_in.defined() ? &node_of(stand_in) : input);
  }
  evaluate(result, operands);
  if (result.op->view == nullptr) result_bytes_.push_back(result.size * width_of(result.dtype));
  if (is_float(result.dtype)) tolerance_ = std::max(tolerance_, rounding_allowance(result.dtype));
}

std::uint32_t RowLog::add(Node& result, Inputs inputs, Role role, Freedom freedom, PoolVector<std::uint32_t> sources) {
  const ModeGuard unwatched(modes.recorder, nullptr);
  Entry entry{.op = std::string(result.op->name),
              .role = role,
              .is_view = result.op->view != nullptr,
              .is_selection = freedom.is_selection,
              .inputs = std::move(sources),
              .tolerance = tolerance_};
  // A tuple is judged by its results.
  if (role == Role::rows && !is_tuple(result)) {
    entry.count = result.size;
    if (!freedom.has_positions) add_moments(entry, result);
  } else if (role == Role::reduction) {
    entry.count = entry.op == "mean" ? result.attributes.as<Reduction>().divisor : inputs[0]->size;
    add_moments(entry, *inputs[0]);
  }
  entries_.push_back(std::move(entry));
  return static_cast<std::uint32_t>(entries_.size() - 1);
}

bool RowLog::has_blank_sum() const {
  const auto is_blank = [](const Entry& entry) { return entry.role == Role::reduction && entry.squares == 0; };
  return std::ranges::any_of(entries_, is_blank);
}

bool RowLog::has_same_ops(const RowLog& other) const {
  const auto are_alike = [](const Entry& a, const Entry& b) {
    return a.op == b.op && a.role == b.role && a.inputs == b.inputs;
  };
  return std::ranges::equal(entries_, other.entries_, are_alike);
}

MemoryUse RowLog::memory_use(std::int64_t rows, const RowLog& smaller, std::int64_t fewer_rows) const {
  MemoryUse use;
  const auto count_in = [&](std::int64_t bytes, std::size_t power) {
    const double each = static_cast<double>(bytes) / std::pow(static_cast<double>(rows), static_cast<double>(power));
    use.total[power] += each;
    use.largest[power] = std::max(use.largest[power], each);
  };
  count_in(batch_bytes_, 1);
  const bool is_comparable = fewer_rows < rows && smaller.result_bytes_.size() == result_bytes_.size();
  for (std::size_t i = 0; i < result_bytes_.size(); ++i) {
    const std::int64_t bytes = result_bytes_[i];
    count_in(bytes, is_comparable ? power_of_rows(bytes, rows, smaller.result_bytes_[i], fewer_rows) : 1);
  }
  return use;
}

const RowLog::Entry* RowLog::mixing_op(std::span<const RowLog* const> left, std::span<const RowLog* const> right,
                                       std::uint32_t last) {
  if (last == no_entry) return nullptr;
  const auto total_of = [](std::span<const RowLog* const> logs, std::size_t i) {
    Entry total;
    for (const RowLog* log : logs) add_entry(total, log->entries_[i]);
    return total;
  };
  const auto follows_rows = [&](std::size_t i) {
    const RowLog& first = *left[0];
    const auto is_in_proportion = [&](const RowLog* log) {
      return log->entries_[i].count * first.rows_ == first.entries_[i].count * log->rows_;
    };
    return first.entries_[i].is_selection || std::ranges::all_of(right, is_in_proportion);
  };
  PoolVector<const Entry*> causes(last + 1);
  for (std::size_t i = 0; i <= last; ++i) {
    const Entry& entry = left[0]->entries_[i];
    for (const std::uint32_t input : entry.inputs) {
      if (causes[i] == nullptr) causes[i] = causes[input];
    }
    if (causes[i] != nullptr) continue;
    const bool keeps_rows_apart = follows_rows(i) && have_same_moments(total_of(left, i), total_of(right, i));
    if (entry.role == Role::feedback || !keeps_rows_apart) causes[i] = &entry;
  }
  return causes[last];
}

}  // namespace pullback::detail
