// Agenda-based batching (Neubig, Goldberg and Dyer, 2017).
//
// An op is ready once its inputs have been scheduled. Of the classes that have ready ops, the one that lies shallowest
// on average goes first. So a loss at each node of a tree waits until the recursion is done, and then runs only once.
//
// A batch costs nothing to gather if it reads the rows of one earlier batch in order. So its members are sorted by
// where their inputs lie. For a pointwise op or a view, a copy would cost more than it saves, so ready ops that read
// different batches stay apart, as the gates of an LSTM do.
#include "batching/schedule.hpp"

#include <numeric>
#include <queue>

#include "core/recorder_pool.hpp"

namespace pullback::detail {

class Schedule::Agenda {
 public:
  explicit Agenda(const Schedule& schedule)
      : states_(schedule.items_.size()), starts_(schedule.items_.size() + 2), classes_(schedule.classes_.size()) {
    for_each_needed(schedule, [&](Id id, const Item& item) {
      State& state = states_[id];
      state.number = item.op_class;
      for_each_producer(item, [&](Id producer) {
        state.depth = std::max(state.depth, states_[producer].depth + 1);
        ++state.waits_for;
        ++starts_[producer + 2];
      });
      classes_[state.number].total_depth += state.depth;
      ++classes_[state.number].count;
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    consumers_.resize(starts_.back());
    for_each_needed(schedule, [&](Id id, const Item& item) {
      for_each_producer(item, [&](Id producer) { consumers_[starts_[producer + 1]++] = id; });
      if (states_[id].waits_for == 0) add_ready(id);
    });
  }

  /// Exchanges `ready` for the ready ops of the next class. False if none is left.
  bool take_next(PoolVector<Id>& ready) {
    if (waiting_.empty()) return false;
    ready.clear();
    std::swap(ready, classes_[waiting_.top().second].ready);
    waiting_.pop();
    return true;
  }

  void mark_done(Id id) {
    for (Id k = starts_[id]; k < starts_[id + 1]; ++k) {
      if (--states_[consumers_[k]].waits_for == 0) add_ready(consumers_[k]);
    }
  }

 private:
  struct State {
    Id number = 0;  // Of its class.
    Id depth = 0;
    Id waits_for = 0;
  };

  struct Class {
    double total_depth = 0;
    double count = 0;
    PoolVector<Id> ready;
  };

  static void for_each_needed(const Schedule& schedule, const auto& visit) {
    for (Id id = 0; id < schedule.items_.size(); ++id) {
      if (schedule.items_[id].op_class != none) visit(id, schedule.items_[id]);
    }
  }

  static void for_each_producer(const Item& item, const auto& visit) {
    for (std::size_t i = 0; i < item.inputs.size(); ++i) {
      if (const Id producer = item.producer_of(i); producer != none) visit(producer);
    }
  }

  void add_ready(Id id) {
    Class& own = classes_[states_[id].number];
    if (own.ready.empty()) waiting_.emplace(own.total_depth / own.count, states_[id].number);
    own.ready.push_back(id);
  }

  using Rank = std::pair<double, Id>;

  PoolVector<State> states_;
  PoolVector<Id> starts_;  // Of each item's consumers.
  PoolVector<Id> consumers_;
  PoolVector<Class> classes_;
  std::priority_queue<Rank, PoolVector<Rank>, std::greater<>> waiting_;
};

Schedule::Schedule(std::span<DeferredGraph* const> graphs) {
  std::size_t count = 0;
  for (const DeferredGraph* graph : graphs) count += graph->ops.size();
  items_.reserve(count);
  members_.reserve(count);
  for (const DeferredGraph* graph : graphs) {
    const auto first = static_cast<Id>(items_.size());
    const PoolVector<Id> numbers = classes_.numbers_of(graph->classes);
    for (std::size_t i = 0; i < graph->ops.size(); ++i) {
      const Id own = graph->class_of_op[i];
      items_.push_back({&node_of(graph->ops[i]), graph->inputs_of(i), graph->producers_of(i).data(), first,
                        own == none ? none : numbers[own]});
    }
    results_.push_back(first + place_in_recording(node_of(graph->result)));
  }
  Agenda agenda(*this);
  for (PoolVector<Id> ready; agenda.take_next(ready);) {
    add_batches(ready);
    for (const Id id : ready) agenda.mark_done(id);
  }
}

std::pair<Schedule::Id, Schedule::Id> Schedule::latest_source_of(Id id) const {
  std::pair<Id, Id> latest{0, id};
  for (std::size_t i = 0; i < items_[id].inputs.size(); ++i) {
    const Id producer = items_[id].producer_of(i);
    // A batch of one has no order worth keeping.
    if (producer == none || members_of(items_[producer].batch).size() == 1) continue;
    if (items_[producer].batch + 1 > latest.first) latest = {items_[producer].batch + 1, items_[producer].row};
  }
  return latest;
}

void Schedule::add_batches(PoolVector<Id>& ready) {
  PoolVector<std::tuple<Id, Id, Id>> sources;
  sources.reserve(ready.size());
  for (const Id id : ready) {
    const auto [batch, row] = latest_source_of(id);
    sources.emplace_back(batch, row, id);
  }
  if (!std::ranges::is_sorted(sources)) std::ranges::sort(sources);
  const bool stay_apart = classes_[items_[ready[0]].op_class].is_cheap;
  for (std::size_t k = 0; k < sources.size(); ++k) {
    if (k > 0 && stay_apart && std::get<0>(sources[k]) != std::get<0>(sources[k - 1]))
      starts_.push_back(members_.size());
    ready[k] = std::get<2>(sources[k]);
    items_[ready[k]].batch = static_cast<Id>(batch_count());
    items_[ready[k]].row = static_cast<Id>(members_.size() - starts_.back());
    members_.push_back(ready[k]);
  }
  starts_.push_back(members_.size());
}

}  // namespace pullback::detail
