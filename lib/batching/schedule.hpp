// An order for the ops of several samples, in which like ops run together.
#pragma once

#include "batching/deferred_graph.hpp"

namespace pullback::detail {

class Schedule {
 public:
  using Id = DeferredGraph::Id;
  static constexpr Id none = DeferredGraph::none;

  /// One op of one sample.
  struct Item {
    /// The item that makes an input, or `none` if that comes from outside.
    Id producer_of(std::size_t input) const {
      return producers[input] == none ? none : first_of_sample + producers[input];
    }

    Node* node;
    Inputs inputs;
    const Id* producers;
    Id first_of_sample;
    Id op_class;  ///< `none` if its sample's result does not need it.
    Id batch = none;
    Id row = 0;
  };

  /// The graphs must outlive it.
  explicit Schedule(std::span<DeferredGraph* const> graphs);

  std::size_t batch_count() const { return starts_.size() - 1; }
  std::size_t op_count() const { return members_.size(); }
  std::span<const Id> members_of(std::size_t batch) const {
    return std::span(members_).subspan(starts_[batch], starts_[batch + 1] - starts_[batch]);
  }

  const Item& item(Id id) const { return items_[id]; }
  bool is_differentiated(const Item& own) const { return classes_[own.op_class].is_differentiated; }
  /// The item of each graph's result.
  std::span<const Id> results() const { return results_; }

 private:
  class Agenda;

  /// The last batch that an item reads, and its row there.
  std::pair<Id, Id> latest_source_of(Id id) const;
  void add_batches(PoolVector<Id>& ready);

  OpClasses classes_;
  PoolVector<Item> items_;
  PoolVector<Id> results_;
  PoolVector<Id> members_;
  PoolVector<std::size_t> starts_{0};
};

}  // namespace pullback::detail
