#include "train/loss_growth.hpp"

#include <cmath>

namespace pullback::detail {
namespace {

Growth growth_of_value(double once, double twice) {
  const auto is_near = [&](double factor) { return std::abs(twice / once - factor) < 1e-3; };
  if (is_near(1)) return Growth::same;
  if (is_near(2)) return Growth::doubles;
  return is_near(0.5) ? Growth::halves : Growth::unknown;
}

bool may_follow_the_rows(const RowScaling& once, const RowScaling& twice) {
  if (once.has_statistic || once.numbers.size() != twice.numbers.size()) return true;
  for (std::size_t i = 0; i < once.numbers.size(); ++i) {
    const Growth growth = growth_of_value(once.numbers[i], twice.numbers[i]);
    if (growth == Growth::doubles || growth == Growth::halves) return true;
  }
  return false;
}

}  // namespace

PoolVector<Growth> growth_between(const Sighting& once, const Sighting& twice) {
  const bool may_be_divided = may_follow_the_rows(once.scaling, twice.scaling);
  PoolVector<Growth> growth(once.tail.size());
  for (std::size_t i = 0; i < growth.size(); ++i) {
    const TailValue& first = once.tail[i];
    const TailValue& second = twice.tail[i];
    const bool is_sum = first.source == TailValue::Source::sum;
    if (!is_sum && first.source != TailValue::Source::constant) continue;
    if (first.value.size() != 1 || second.value.size() != 1) continue;
    growth[i] = growth_of_value(first.value.item(), second.value.item());
    // Noise or a 0 hides the ratio, but a sum grows unless something has divided it.
    if (is_sum && growth[i] == Growth::unknown && !may_be_divided) growth[i] = Growth::doubles;
  }
  return growth;
}

bool multiplies_by_count(const Tail& tail, std::int64_t rows) {
  const auto may_count = [&](std::uint32_t input) {
    const Node& number = node_of(tail[input].value);
    if (!number.literal || literal_value(number) == 0) return false;
    return std::fmod(literal_value(number), static_cast<double>(rows)) == 0;
  };
  return std::ranges::any_of(tail, [&](const TailValue& each) {
    return each.source == TailValue::Source::op && node_of(each.value).op->name == "multiply" &&
           std::ranges::any_of(each.inputs, may_count);
  });
}

bool has_empty_sum(const Tail& tail) {
  return std::ranges::any_of(tail, [](const TailValue& each) {
    const bool is_sum = each.source == TailValue::Source::sum || each.source == TailValue::Source::loss_total;
    return is_sum && each.value.size() == 1 && each.value.item() == 0;
  });
}

TailForm form_of(const Tail& tail) {
  TailForm form;
  for (const TailValue& value : tail) {
    const Node& node = node_of(value.value);
    mix_into(form.ops, static_cast<std::uint64_t>(value.source));
    if (value.source == TailValue::Source::op) mix_into(form.ops, *node.op);
    for (const std::uint32_t input : value.inputs) mix_into(form.ops, input);
    mix_into(form.zeros, node.literal && literal_value(node) == 0 ? 1 : 0);
  }
  return form;
}

void mix_into(std::uint64_t& digest, std::uint64_t word) { digest = (digest ^ word) * 0x9E3779B97F4A7C15U + 1; }

void mix_into(std::uint64_t& digest, const Op& op) {
  for (const char letter : op.name) mix_into(digest, static_cast<std::uint64_t>(letter));
}

}  // namespace pullback::detail
