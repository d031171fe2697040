// A `SampleRecorder` puts off each op of one sample, for as long as batching can still work and may still pay. When
// either stops being so, it runs the ops that wait and lets the rest of the sample run as usual.
//
// A batch makes its own nodes, so the recorded ones will never get elements. That is safe only if the function kept
// none of them, which is found by adding up their reference counts and comparing with those that the graph explains.
#include "batching/deferred_graph.hpp"

#include "base/float_traps.hpp"
#include "core/recorder_pool.hpp"

namespace pullback::detail {
namespace {

// Past these sizes an op's fixed cost no longer matters, and a batch would only need more memory.
constexpr std::int64_t most_elements_in_op = 1 << 16;
constexpr std::int64_t most_elements_in_sample = 1 << 22;
constexpr std::int64_t most_elements_on_average = 1 << 11;

// To record and schedule an op costs about what its backward pass would. So a long sample gains only if its ops have
// arithmetic to speed up, and this many of the first ones show whether they do.
constexpr std::int64_t ops_on_trial = 96;
constexpr double least_arithmetic_on_average = 600;

/// What a sample's ops amount to so far.
class Workload {
 public:
  void add(const Node& result, Inputs inputs) {
    ++ops_;
    elements_ += result.size;
    const Op& op = *result.op;
    if (op.kind == OpKind::linear || op.kind == OpKind::joining || computing_ops_ == ops_on_trial) return;
    ++computing_ops_;
    arithmetic_ += op.arithmetic != nullptr ? op.arithmetic(result, inputs) : static_cast<double>(result.size);
  }

  bool may_gain() const {
    const bool is_too_light =
        computing_ops_ == ops_on_trial && arithmetic_ < least_arithmetic_on_average * ops_on_trial;
    return !is_too_light && elements_ <= most_elements_in_sample;
  }

  /// Once it is complete.
  bool gains() const { return elements_ <= most_elements_on_average * ops_; }

 private:
  std::int64_t ops_ = 0, elements_ = 0;
  std::int64_t computing_ops_ = 0;  // Not views, lookups or joins.
  double arithmetic_ = 0;
};

/// A batching rule may add an axis or two.
bool has_spare_axes(const Node& node) { return node.rank() + 2 < max_rank; }

bool can_wait(const Node& result, Inputs inputs) {
  const Op& op = *result.op;
  if (op.immediate || op.several != nullptr || is_custom(result)) return false;
  if (result.size == 0 || result.size > most_elements_in_op || !has_spare_axes(result)) return false;
  return std::ranges::all_of(inputs, [](const Node* input) { return has_spare_axes(*input); });
}

/// Whether it is still just what its op made, so that the op can make it again.
bool is_as_recorded(const Node& node) {
  if (node.identity() != 0 || node.has(trait::spent) || node.readers.load(std::memory_order_relaxed) != 0) return false;
  return node.tracked ? std::ranges::any_of(node.inputs(), &Node::tracked) : node.input_count == 0;
}

class SampleRecorder final : public Recorder {
 public:
  explicit SampleRecorder(ValueState number) : number_(number) {}

  void open(DeferredGraph& graph) {
    const std::lock_guard lock(mutex_);
    graph_ = &graph;
    workload_ = {};
    held_ = {};
  }

  void record(Node& result, Inputs inputs) override {
    bool waits = false;
    for (const Node* input : inputs) {
      if (input->is(number_)) {
        waits = true;
      } else {
        ensure_value(*input);
      }
    }
    if (!waits && result.op->view != nullptr) return compute(result, inputs);
    if (can_wait(result, inputs) && append(result, inputs)) return;
    flush();
    evaluate(result, inputs);
  }

  void flush() override {
    if (modes.recorder == this) modes.recorder = nullptr;
    const std::lock_guard lock(mutex_);
    run_all();
  }

  void assigning(const std::shared_ptr<Cell>& /*cell*/) override { flush(); }
  bool watches() const override { return false; }
  bool batches() const override { return true; }
  bool makes_way() override {
    flush();
    return true;
  }

  /// Leaves the graph symbolic if it can be batched, and otherwise runs it.
  void close() {
    const std::lock_guard lock(mutex_);
    if (graph_ == nullptr) return;
    if (!workload_.gains() || !graph_->result.defined() || !node_of(graph_->result).is(number_) || !is_self_contained())
      return run_all();
    for (const Tensor& op : std::exchange(graph_, nullptr)->ops) {
      node_of(op).become(ValueState::symbolic);
      release_structure(&node_of(op));
    }
  }

 private:
  /// False if the recording has ended, or should.
  bool append(Node& result, Inputs inputs) {
    const std::lock_guard lock(mutex_);
    workload_.add(result, inputs);
    if (graph_ == nullptr || !workload_.may_gain()) return false;
    if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
    for (Node* input : inputs) {
      graph_->operands.push_back(input);
      const bool is_own = input->is(number_);
      graph_->producers.push_back(is_own ? place_in_recording(*input) : DeferredGraph::none);
      if (!is_own) hold(*input);
    }
    graph_->starts.push_back(static_cast<std::uint32_t>(graph_->operands.size()));
    graph_->ops.push_back(*Borrowed(&result));
    defer(result, static_cast<std::uint32_t>(graph_->ops.size() - 1), number_);
    return true;
  }

  /// Every thread counts references to the same weights, so each is held as seldom as can cheaply be managed.
  void hold(Node& operand) {
    const Node*& last = held_[reinterpret_cast<std::uintptr_t>(&operand) / sizeof(Node) % held_.size()];
    if (std::exchange(last, &operand) != &operand) graph_->outside.push_back(*Borrowed(&operand));
  }

  /// Whether the graph's own references are all that its nodes have.
  bool is_self_contained() const {
    std::uint64_t found = 0;
    std::uint64_t own = Node::one_holder;  // The result's.
    for (const Tensor& op : graph_->ops) {
      const Node& node = node_of(op);
      if (!is_as_recorded(node)) return false;
      found += node.counts.load(std::memory_order_acquire) & ~Node::keeps_own_value;
      own += Node::one_holder + Node::one_consumer;
      for (std::size_t i = 0; i < node.input_count; ++i) {
        if (node.inputs()[i]->is(number_)) own += share_in_input(node.saved, i);
      }
    }
    return found == own;
  }

  /// The mutex is held. If memory runs out, the ops that have not run are left symbolic.
  void run_all() {
    if (graph_ == nullptr) return;
    DeferredGraph& graph = *std::exchange(graph_, nullptr);
    const PoolVector<Tensor> ops = std::exchange(graph.ops, {});
    std::size_t done = 0;
    const auto finish_next = [&](ValueState state) {
      Node& node = node_of(ops[done++]);
      node.become(state);
      release_structure(&node);
    };
    try {
      const kernels::NoFloatTraps quiet;
      while (done < ops.size()) {
        compute(node_of(ops[done]), graph.inputs_of(done));
        finish_next(ValueState::ready);
      }
    } catch (...) {
      while (done < ops.size()) finish_next(ValueState::symbolic);
      throw;
    }
    graph.outside.clear();
  }

  ValueState number_;
  std::mutex mutex_;
  DeferredGraph* graph_ = nullptr;  // Null once its ops have run.
  Workload workload_;
  std::array<const Node*, 128> held_{};
};

void find_classes(DeferredGraph& graph) {
  enum class Demand : std::uint8_t { none, value, gradient };
  PoolVector<Demand> uses(graph.ops.size(), Demand::none);
  uses[place_in_recording(node_of(graph.result))] = graph.result.tracked() ? Demand::gradient : Demand::value;
  graph.class_of_op.assign(graph.ops.size(), DeferredGraph::none);
  for (std::size_t op = graph.ops.size(); op-- > 0;) {
    if (uses[op] == Demand::none) continue;
    const Inputs inputs = graph.inputs_of(op);
    const bool is_differentiated = uses[op] == Demand::gradient;
    graph.class_of_op[op] = graph.classes.number_of(node_of(graph.ops[op]), inputs, is_differentiated);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const DeferredGraph::Id producer = graph.producers_of(op)[i];
      if (producer == DeferredGraph::none) continue;
      uses[producer] =
          std::max(uses[producer], is_differentiated && inputs[i]->tracked ? Demand::gradient : Demand::value);
    }
  }
}

}  // namespace

void DeferredGraph::run_unbatched() {
  const kernels::NoFloatTraps quiet;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    compute(node_of(ops[i]), inputs_of(i));
    node_of(ops[i]).become(ValueState::ready);
  }
  ops.clear();
}

DeferredGraph deferred_graph_of(const std::function<Tensor()>& function) {
  DeferredGraph graph;
  using Pool = RecorderPool<SampleRecorder>;
  const std::unique_ptr<SampleRecorder, void (*)(SampleRecorder*)> recorder(Pool::take(), Pool::give_back);
  const ModeGuard recording(modes.recorder, recorder.get());
  if (recorder == nullptr) {
    graph.result = function();
    return graph;
  }
  recorder->open(graph);
  try {
    graph.result = function();
  } catch (...) {
    recorder->flush();  // It may have kept a tensor.
    throw;
  }
  recorder->close();
  if (!graph.ops.empty()) find_classes(graph);
  return graph;
}

}  // namespace pullback::detail
