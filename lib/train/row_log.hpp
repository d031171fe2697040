// Finds the ops that mix the rows of a batch, with no knowledge of any op or axis.
//
// An op keeps rows apart if the elements of its result for a batch are those for the batch's parts, taken together in
// any order. Then their number, their sum and their sum of squares are each the sum of the parts'. The number must
// also be in proportion to the rows, which shows any op that reduces, pairs or ranks them, whatever the data. The two
// sums show those that keep the shape, such as a softmax over the rows. Each op is judged by itself, so one is found
// even while its term has a weight of 0.
#pragma once

#include <string>

#include "core/op.hpp"

namespace pullback::detail {

/// What a loss function needs for any number of rows.
struct MemoryUse {
  static constexpr std::size_t powers = 4;

  /// Bytes for each power of the rows: of all ops' results, and of the largest.
  std::array<double, powers> total{};
  std::array<double, powers> largest{};

  double bytes(std::int64_t rows, bool builds_graph) const;
};

/// Runs the ops of one call of a loss function, and keeps a summary of each value that comes from the batch.
class RowLog final : public Recorder {
 public:
  static constexpr std::uint32_t no_entry = UINT32_MAX;

  enum class Role : std::uint8_t {
    rows,       ///< It must keep the rows apart.
    reduction,  ///< A sum or mean of all elements, whose terms must keep them apart.
    formula,    ///< It is made from such sums alone.
    feedback,   ///< It combines such a sum with the rows again.
  };

  /// What excuses a value from some of the comparison.
  struct Freedom {
    bool is_selection = false;   ///< A mask picked its elements, so their number need not follow the rows.
    bool has_positions = false;  ///< Its integers may count from the batch's start. What they pick is compared instead.
  };

  struct Entry {
    std::string op;
    Role role = Role::rows;
    bool is_view = false;
    bool is_selection = false;
    PoolVector<std::uint32_t> inputs{};
    std::int64_t count = 0;  ///< Of its elements, or a mean's divisor.
    std::int64_t not_finite = 0;
    double sum = 0;
    double squares = 0;
    double fourth_powers = 0;
    double tolerance = 0;
  };

  explicit RowLog(std::span<const Tensor> batch);

  /// Returns the number of the new entry. `sources` has the entries that the op read.
  std::uint32_t add(Node& result, Inputs inputs, Role role, Freedom freedom, PoolVector<std::uint32_t> sources);

  void record(Node& result, Inputs inputs) override;
  void differentiating(const Node* /*node*/, const Node* /*gradient*/) override { has_differentiated_ = true; }

  bool has_differentiated() const { return has_differentiated_; }
  /// Whether all the terms of some sum are 0, as on rows that are only padding. Such rows can hide what an op does.
  bool has_blank_sum() const;
  bool has_same_ops(const RowLog& other) const;
  bool has_same_sizes(const RowLog& other) const { return result_bytes_ == other.result_bytes_; }

  /// From this call on `rows` and one on fewer.
  MemoryUse memory_use(std::int64_t rows, const RowLog& smaller, std::int64_t fewer_rows) const;

  /// The first op on the way to entry `last` that mixes rows, or null. All the logs must have the same ops, and the
  /// calls of `left` must have had the same rows, taken together, as those of `right`.
  static const Entry* mixing_op(std::span<const RowLog* const> left, std::span<const RowLog* const> right,
                                std::uint32_t last);

 private:
  PoolVector<Entry> entries_;
  PoolVector<std::int64_t> result_bytes_;  ///< Of each op that is not a view.
  std::int64_t rows_;
  std::int64_t batch_bytes_ = 0;
  double tolerance_ = 0;  ///< For the narrowest float that has been met.
  bool has_differentiated_ = false;
};

}  // namespace pullback::detail
