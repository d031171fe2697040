#include <cmath>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"
#include "core/failure.hpp"

namespace pullback {

using namespace detail;

void GradientTable::sort_and_merge(Gradients& gradients) {
  auto& entries = gradients.entries_;
  // Sorting by position too makes the order total, without the buffer that a stable sort allocates.
  PoolVector<std::pair<std::uint64_t, std::size_t>> order;
  order.reserve(entries.size());
  for (const Entry& entry : entries) order.emplace_back(entry.identity, order.size());
  std::ranges::sort(order);
  PoolVector<Entry> merged;
  merged.reserve(entries.size());
  for (const auto& [identity, position] : order) {
    if (!merged.empty() && merged.back().identity == identity) {
      merged.back() = sum(merged.back(), entries[position]);
    } else {
      merged.push_back(std::move(entries[position]));
    }
  }
  entries = std::move(merged);
}

Tensor Gradients::operator[](const Tensor& parameter) const {
  const Node& node = node_of(parameter, "gradients");
  if (Tensor gradient = GradientTable::find(*this, node); gradient.defined()) return gradient;
  if (node.identity() == 0)
    fail("gradients", node, " is not a parameter or variable. For an inner tensor use grad(loss, x)");
  fail("gradients", "there is none for ", node,
       node.tracked ? ": the loss does not depend on it, or .wrt left it out" : ": it is frozen");
}

bool Gradients::contains(const Tensor& parameter) const {
  return GradientTable::find_entry(*this, node_of(parameter, "contains")) != nullptr;
}

void Gradients::set(const Tensor& parameter, const Tensor& gradient) {
  const Node& node = node_of(parameter, "set");
  if (node.identity() == 0) fail("set", node, " is not a parameter or variable");
  if (node_of(gradient, "set").shape != node.shape)
    fail("set", "shapes differ: gradient ", node_of(gradient), " for ", node);
  Tensor value = gradient.detach().to(widened(node.dtype));
  const auto place = std::ranges::lower_bound(entries_, node.identity(), {}, &Entry::identity);
  if (place != entries_.end() && place->identity == node.identity()) {
    *place = {node.identity(), std::move(value)};
  } else {
    entries_.insert(place, {node.identity(), std::move(value)});
  }
}

Gradients& Gradients::operator+=(const Gradients& other) {
  PoolVector<Entry> sums;
  sums.reserve(std::max(size(), other.size()));
  auto own = entries_.cbegin();
  for (const Entry& entry : other.entries_) {
    while (own != entries_.cend() && own->identity < entry.identity) sums.push_back(*own++);
    const bool both = own != entries_.cend() && own->identity == entry.identity;
    sums.push_back(both ? GradientTable::sum(*own, entry) : entry);
    if (both) ++own;
  }
  sums.insert(sums.end(), own, entries_.cend());
  entries_ = std::move(sums);
  return *this;
}

Gradients& Gradients::operator*=(double factor) {
  for (Entry& entry : entries_) {
    if (!std::isfinite(factor)) entry = {entry.identity, GradientTable::dense(entry), entry.is_outdated};
    entry.gradient *= factor;
  }
  return *this;
}

Gradients& Gradients::operator/=(double divisor) {
  for (Entry& entry : entries_) {
    if (!std::isfinite(1 / divisor)) entry = {entry.identity, GradientTable::dense(entry), entry.is_outdated};
    entry.gradient /= divisor;
  }
  return *this;
}

}  // namespace pullback
