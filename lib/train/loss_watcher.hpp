// Finds how a loss is made from sums and means over a batch's rows.
//
// While the loss function runs, each tensor is followed from the batch. Once all its elements have been summed or
// averaged, it is a *statistic* of the batch. The ops that lead from the statistics to the loss are its *tail*. The
// eager graph would not do for this, since it forgets what is not tracked, and frees the values that no rule reads.
#pragma once

#include <map>

#include "core/node_map.hpp"
#include "core/op.hpp"

namespace pullback::detail {

/// One value in the tail of a loss.
struct TailValue {
  enum class Source : std::uint8_t {
    op,          ///< It is made from other values of the tail.
    constant,    ///< It does not come from the batch, as far as ops show.
    mean,        ///< A mean over the rows.
    loss_total,  ///< A sum over the rows by one of the library's losses.
    sum,         ///< Any other sum. Its terms may have been divided by the rows already.
    unknown,     ///< It comes from the rows in some other way.
  };

  Source source;
  Tensor value;
  PoolVector<std::uint32_t> inputs{};
};

/// Each value follows its inputs, and the loss is the last.
using Tail = PoolVector<TailValue>;

/// What may have divided the terms of a sum by the number of rows, on their way from the batch.
struct RowScaling {
  PoolVector<double> numbers{};  ///< The C++ numbers that ops applied to the rows, and the divisors of partial means.
  bool has_statistic = false;    ///< One went back into the rows.
};

/// The ops of jitted calls that need not be looked into. One that has expired may have left its address to another.
using KnownCalls = std::map<const Op*, std::weak_ptr<const void>>;

/// Sees each op on this thread while it lives, and hands it on to the recorder that was set before.
class LossWatcher final : public Recorder {
 public:
  LossWatcher(std::span<const Tensor> batch, const KnownCalls& means);

  /// Throws if one of the library's totals goes back into the rows on its way to the loss.
  Tail tail_of(const Tensor& loss);

  /// The calls whose ops `tail_of` has applied again, to see them.
  const KnownCalls& expanded_calls() const { return expanded_calls_; }

  /// From now on, adds to `scaling`, which must outlive this.
  void gather_into(RowScaling& scaling) { scaling_ = &scaling; }

  void record(Node& result, Inputs inputs) override;
  void differentiating(const Node* node, const Node* gradient) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  void flush() override;
  bool watches() const override { return inner_ != nullptr && inner_->watches(); }
  bool prefers_ops_to_constants() const override { return inner_ != nullptr && inner_->prefers_ops_to_constants(); }

 private:
  static constexpr std::uint32_t no_statistic = UINT32_MAX;

  struct Origin {
    bool is_from_batch = false;
    bool is_selection = false;    ///< Its rows were picked by C++ code, so their number need not follow the batch's.
    bool has_loss_total = false;  ///< One of the library's totals went into it.
    std::uint32_t statistic = no_statistic;
  };
  struct Statistic {
    TailValue::Source source;
    Tensor value;
    PoolVector<Tensor> operands{};  ///< Of an op, or of a mean over a selection.
  };

  Origin origin_of(const Node& node) const;
  Origin origin_of_leaf(const Node& node) const;
  void set_origin(const Node& node, Origin origin);
  Origin origin_of_result(Node& result, Inputs inputs);
  void note_scaling(const Node& result, Inputs inputs);
  std::uint32_t add_statistic(TailValue::Source source, Node& result, Inputs operands);

  /// The same value, from ops that show its sums.
  Tensor expanded(const Tensor& value);
  TailValue::Source source_of_leaf(const Node& node) const;

  std::span<const Tensor> batch_;
  const KnownCalls& means_;
  KnownCalls expanded_calls_;
  bool has_only_sample_numbers_;  ///< The batch is such numbers, and no op has read them so far.
  NodeMap places_;                ///< In `origins_`. An op's result overwrites the entry of any that had its address.
  PoolVector<Origin> origins_;
  PoolVector<Statistic> statistics_;
  RowScaling* scaling_ = nullptr;
  Recorder* inner_ = modes.recorder;
  ModeGuard<Recorder*> watching_{modes.recorder, this};
};

/// Says that the parts of a batch cannot be joined, `because` of something that follows "since".
[[noreturn]] void refuse_split(std::string_view because);

}  // namespace pullback::detail
