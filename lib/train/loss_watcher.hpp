// Finds how a loss is made from sums and means over a batch's rows.
//
// While the loss function runs, each tensor is followed from the batch. Once all its elements have been summed or
// averaged, it is a *statistic* of the batch. The ops that lead from the statistics to the loss are its *tail*. The
// eager graph would not do for this, since it forgets what is not tracked, and frees the values that no rule reads.
#pragma once

#include "core/node_map.hpp"
#include "train/loss_form.hpp"
#include "train/row_log.hpp"

namespace pullback::detail {

/// One value in the tail of a loss.
struct TailValue {
  enum class Source : std::uint8_t {
    op,          ///< It is made from other values of the tail.
    constant,    ///< It does not come from the batch, as far as ops show.
    mean,        ///< A mean over the rows.
    loss_total,  ///< A sum over the rows by one of the library's losses.
    sum,         ///< Any other sum over the rows.
    unknown,     ///< It comes from the rows in some other way.
  };

  Source source;
  Tensor value;
  PoolVector<std::uint32_t> inputs{};
};

/// Each value follows its inputs, and the loss is the last.
using Tail = PoolVector<TailValue>;

/// A digest of a tail's ops and sources.
std::uint64_t digest_of(const Tail& tail);

/// Sees each op on this thread while it lives, and hands it on to the recorder that was set before.
class LossWatcher final : public Recorder {
 public:
  /// A `log` gets an entry for each value that comes from the batch.
  explicit LossWatcher(std::span<const Tensor> batch, RowLog* log = nullptr);

  /// The digest of the `LossForm`, with the mode.
  std::uint64_t form_of(const Tensor& loss);
  std::uint32_t entry_of(const Tensor& value) const { return origin_of(node_of(value)).entry; }

  /// A digest of all that C++ code could have chosen from the elements that it read of the batch: the ops that followed
  /// the first read, with their settings, numbers and constants. It is 0 if none did.
  std::uint64_t after_reading() const { return after_reading_; }

  /// With a log: a digest of the C++ numbers that ops took before the tail, where one that counts the rows cannot be
  /// seen for what it is.
  std::uint64_t early_numbers() const { return early_numbers_; }

  /// It applies the ops of a jitted call again, to see them.
  Tail tail_of(const Tensor& loss);
  bool has_met_jitted_call() const { return has_met_jitted_call_; }

  void record(Node& result, Inputs inputs) override;
  void reading(const Node& node) override { has_read_ = has_read_ || origin_of(node).is_from_batch; }
  void selecting(const Tensor& positions, const Node& mask) override;
  void differentiating(const Node* node, const Node* gradient) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  void flush() override;
  Tensor call_for_recomputing(const std::function<Tensor()>& function) override;
  bool watches() const override { return inner_ != nullptr && inner_->watches(); }
  bool minds_reads() const override { return true; }
  bool is_for_transform() const override { return inner_ != nullptr && inner_->is_for_transform(); }
  bool prefers_ops_to_constants() const override { return inner_ != nullptr && inner_->prefers_ops_to_constants(); }

 private:
  static constexpr std::uint32_t no_statistic = UINT32_MAX;

  struct Origin {
    const Op* op = nullptr;  ///< A draw is not seen, and may take the address of a value that was.
    bool is_from_batch = false;
    RowLog::Freedom freedom{};
    std::uint32_t statistic = no_statistic;
    std::uint32_t entry = RowLog::no_entry;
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
  std::uint32_t add_statistic(TailValue::Source source, Node& result, Inputs operands);
  std::uint32_t logged(Node& result, Inputs inputs, RowLog::Role role, RowLog::Freedom freedom);
  void note_early_numbers(Inputs inputs);
  void note_after_reading(const Node& result, Inputs inputs);

  /// The same value, from ops that show its sums.
  Tensor expanded(const Tensor& value);
  TailValue::Source source_of_leaf(const Node& node) const;

  std::span<const Tensor> batch_;
  RowLog* log_;
  LossForm form_;
  NodeMap places_;  ///< In `origins_`. An op's result overwrites the entry of any that had its address.
  PoolVector<Origin> origins_;
  PoolVector<Statistic> statistics_;
  PoolVector<std::pair<Tensor, Origin>> selections_;  ///< The positions that masks have picked.
  bool has_read_ = false;
  bool has_met_jitted_call_ = false;
  std::uint64_t after_reading_ = 0;
  std::uint64_t early_numbers_ = 0;
  Recorder* inner_ = modes.recorder;
  ModeGuard<Recorder*> watching_{modes.recorder, this};
};

}  // namespace pullback::detail
