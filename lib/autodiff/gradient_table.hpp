// The library's way into `Gradients`.
#pragma once

#include <algorithm>
#include <pullback/gradients.hpp>

#include "core/node.hpp"

namespace pullback {

struct GradientTable {
  using Entry = Gradients::Entry;

  static auto& entries(auto& gradients) { return gradients.entries_; }

  /// Null if there is none. Entry `guess` is tried first: parameters are mostly listed in the order of their making.
  static const Entry* find_entry(const Gradients& gradients, const detail::Node& parameter, std::size_t guess = 0) {
    if (guess < gradients.entries_.size() && gradients.entries_[guess].identity == parameter.identity())
      return &gradients.entries_[guess];
    const auto place = std::ranges::lower_bound(gradients.entries_, parameter.identity(), {}, &Entry::identity);
    return place != gradients.entries_.end() && place->identity == parameter.identity() ? &*place : nullptr;
  }

  /// The whole array, or undefined if there is none.
  static Tensor find(const Gradients& gradients, const detail::Node& parameter) {
    const Entry* entry = find_entry(gradients, parameter);
    return entry != nullptr ? dense(*entry) : Tensor();
  }

  static Tensor dense(const Entry& entry);
  static Entry sum(const Entry& a, const Entry& b);
  /// If it is held as rows, then each of them once, and none counted from the end.
  static Entry with_distinct_rows(const Entry& entry);

  /// Its gradient, with each row that is listed twice added up where it first stands, and 0 in the other places.
  static Tensor with_repeats_merged(const Entry& entry);

  /// Puts the entries in order, and adds up those of one parameter in the order that they came.
  static void sort_and_merge(Gradients& gradients);
};

}  // namespace pullback
