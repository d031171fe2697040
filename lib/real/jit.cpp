// The calls of `real::jit`: when to make a trace, and when the tape answers in its place.
//
// The cache has one trace for each signature, which holds the data that are no tensors, the sizes and what is wanted.
// Where the code refuses a call, the tape answers. After a run of such misses the function is traced again, and gets
// new code if two calls in a row take the same new branches. At each use whose number is a power of two, it is also
// traced at the first point again, to find a dependence on something that is not an argument.
#include <atomic>
#include <mutex>

#include "base/recent_cache.hpp"
#include "core/failure.hpp"
#include "program/program.hpp"
#include "real/pattern.hpp"
#include "real/replay.hpp"
#include "real/rows.hpp"

namespace pullback::real::inner {
namespace {

template <class T>
PoolVector<T> data_of(const Inputs& inputs, std::span<const double> numbers) {
  return {numbers.begin() + static_cast<std::ptrdiff_t>(inputs.point_size()), numbers.end()};
}

/// Returns the value. An empty `slope` is not wanted.
double gradient_by_tape(const JitCall& call, const Inputs& inputs, std::size_t row, std::span<double> slope) {
  const PoolVector<double> numbers = inputs.row(row);
  const PoolVector<Real> constants(numbers.data(), numbers.data() + inputs.point_size() - slope.size());
  const auto f = [&](std::span<const Real> x) {
    return only(inputs.call<Real>(call.on_tape, slope.empty() ? constants : x, data_of<Real>(inputs, numbers)));
  };
  return gradient(f, {numbers.data(), slope.size()}, slope);
}

SparseMatrix matrix_by_tape(const JitCall& call, const Inputs& inputs, Wanted wanted,
                            const std::span<double>* outputs) {
  const PoolVector<double> numbers = inputs.row(0);
  const std::span<const double> x(numbers.data(), inputs.point_size());
  const auto f = [&](std::span<const Traced> at) {
    return only(inputs.call<Traced>(call.traced, at, data_of<Traced>(inputs, numbers)));
  };
  const auto g = [&](std::span<const Real> at) {
    return inputs.call<Real>(call.on_tape, at, data_of<Real>(inputs, numbers));
  };
  if (wanted == Wanted::hessian) return sparse_hessian(f, x);
  return outputs != nullptr ? values_and_sparse_jacobian(g, x, *outputs) : sparse_jacobian(g, x);
}

/// The entries of a matrix and then any values that the code gives, if the code answers.
std::optional<PoolVector<double>> replayed_entries(const Replay* replay, const Inputs& inputs) {
  if (replay == nullptr || !replay->has_code()) return std::nullopt;
  const auto outputs = static_cast<std::size_t>(replay->gives_values ? replay->pattern->rows : 0);
  PoolVector<double> numbers(replay->pattern->values.size() + outputs);
  double unused = 0;
  if (!replay->run<1>(inputs, 0, &unused, numbers)) return std::nullopt;
  return numbers;
}

void copy_outputs(const char* caller, const SparseMatrix& pattern, std::span<const double> entries,
                  std::span<double> outputs) {
  check_room(caller, "the function's result", static_cast<std::size_t>(pattern.rows), outputs.size());
  std::ranges::copy(entries.last(outputs.size()), outputs.begin());
}

bool have_same_entries(const SparseMatrix& a, const SparseMatrix& b) {
  return a.row_starts == b.row_starts && a.column_indices == b.column_indices;
}

void add_all(Inputs& inputs, std::span<const double> x, const JitCall& call) {
  inputs.add(x.data(), x.size(), 0);
  for (const Tensor* tensor : call.tensors.items()) inputs.add(*tensor, false);
}

}  // namespace

class Replays::Cache {
 public:
  /// If it is null or has no code, the tape should answer. A batch is many `calls`. Code that keeps failing a guard is
  /// worth trying only now and then, and `is_worth_trying` is cleared in between.
  std::shared_ptr<const Replay> find(JitCall& call, const Inputs& inputs, Wanted wanted, std::int64_t calls,
                                     bool* is_worth_trying = nullptr) {
    const bool has_pattern = is_jacobian(wanted) || wanted == Wanted::hessian;
    if (call.has_hidden_data || (kernels::matched_vector_bytes() == 0 && !has_pattern)) return nullptr;
    // The two share an entry, so that a solver gets one pattern from both.
    call.describe(is_jacobian(wanted) ? Wanted::jacobian : wanted);
    inputs.describe(call);
    std::unique_lock lock(mutex_);
    const auto found = entry_for(call);
    std::int64_t next_look = first_look;
    if (found == entries_.end()) {
      if (!has_earned_trace(calls)) return nullptr;
    } else if (!lacks_values(*found->replay, wanted)) {
      entries_.mark_used(found);
      std::shared_ptr replay = found->replay;
      if (!replay->has_code()) return replay;
      if (replay->gives_values) wanted = Wanted::jacobian_and_values;
      if (found->misses < found->next_look) {
        if (is_worth_trying != nullptr)
          *is_worth_trying = found->misses < retry_every || found->misses % retry_every == 0;
        const bool is_audit_due = std::has_single_bit(++found->uses);
        lock.unlock();
        if (is_audit_due) audit(*replay, call, inputs);
        return replay;
      }
      // New code pays only if the branches stay the same, which two calls in a row must show.
      const std::uint64_t seen = std::exchange(found->last_seen, 0);
      if (seen != 0) next_look = found->next_look = 2 * found->misses;
      lock.unlock();
      const std::uint64_t digest = Replay::digest_at(call, inputs, inputs.row(0));
      lock.lock();
      if (const auto same = entry_for(call); same != entries_.end() && seen == 0) same->last_seen = digest;
      if (digest != seen || digest == replay->digest()) return replay;
    }
    lock.unlock();
    return add(std::make_shared<const Replay>(call, inputs, wanted), call, next_look);
  }

  /// Every entry that matrices for this trace's data have had, if any is known.
  std::shared_ptr<const SparseMatrix> pattern_for(const Replay* replay) {
    const std::scoped_lock lock(mutex_);
    const Entry* const entry = entry_of(replay);
    return entry != nullptr ? entry->pattern : nullptr;
  }

  void add_to_pattern(const Replay* replay, const SparseMatrix& matrix) {
    const std::scoped_lock lock(mutex_);
    Entry* const entry = entry_of(replay);
    if (entry == nullptr) return;
    const bool has_same_rows = entry->pattern != nullptr && entry->pattern->rows == matrix.rows;
    entry->pattern =
        std::make_shared<const SparseMatrix>(has_same_rows ? with_entries_of(matrix, *entry->pattern) : matrix);
  }

  void count(const Replay* replay, std::int64_t replayed, std::int64_t taped) {
    const std::scoped_lock lock(mutex_);
    statistics_.replays += replayed;
    statistics_.taped += taped;
    if (Entry* const entry = entry_of(replay)) entry->misses = replayed > taped / 8 ? 0 : entry->misses + taped;
  }

  JitStatistics statistics() {
    const std::scoped_lock lock(mutex_);
    return statistics_;
  }

 private:
  static constexpr std::size_t most_traces = 8;
  static constexpr std::int64_t first_look = 32;
  static constexpr std::int64_t retry_every = 16;

  struct Entry {
    std::shared_ptr<const Replay> replay;
    std::shared_ptr<const SparseMatrix> pattern;  ///< It only grows, and passes to a trace that takes this one's place.
    std::int64_t next_look;  ///< After this many misses, the function is traced to see where it goes now.
    std::uint64_t uses = 1;
    std::int64_t misses = 0;      ///< Calls since the last that it answered.
    std::uint64_t last_seen = 0;  ///< The digest that the first of two looks found, or 0.
  };

  using Entries = detail::RecentCache<Entry>;

  static bool lacks_values(const Replay& replay, Wanted wanted) {
    return wanted == Wanted::jacobian_and_values && replay.has_code() && !replay.gives_values;
  }

  void audit(const Replay& replay, JitCall& call, const Inputs& inputs) {
    if (replay.is_still_true(call, inputs)) return;
    const std::scoped_lock lock(mutex_);
    if (const auto stale = entry_for(call); stale != entries_.end()) entries_.remove(stale);
    detail::fail("real::jit",
                 "the function did something else when it was traced again, so earlier results may be stale. "
                 "It reads something that is not among its arguments, such as a global variable");
  }

  std::shared_ptr<const Replay> add(const std::shared_ptr<const Replay>& made, const JitCall& call,
                                    std::int64_t next_look) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr pattern = made->pattern;
    if (const auto old = entry_for(call); old != entries_.end()) pattern = entries_.remove(old).front().pattern;
    // `matrix` has least to do when these are one object.
    if (pattern != nullptr && made->pattern != nullptr && have_same_entries(*pattern, *made->pattern))
      pattern = made->pattern;
    entries_.add(detail::hash_of(call.words.items()), {made, std::move(pattern), next_look}, 0);
    entries_.trim(most_traces, SIZE_MAX);
    ++statistics_.traces;
    return made;
  }

  // The mutex is held for the rest.

  /// Once the cache is full, each new trace waits twice as long, so data that never repeat cost little more than the
  /// tape.
  bool has_earned_trace(std::int64_t calls) {
    if (entries_.size() < most_traces) return true;
    cache_misses_ += calls;
    if (cache_misses_ < patience_) return false;
    cache_misses_ = 0;
    patience_ *= 2;
    return true;
  }

  /// Most calls are like the last, which is quicker to compare with than to look up.
  Entries::Place entry_for(const JitCall& call) {
    const std::span words = call.words.items();
    const auto fits = [&](const Entry& entry) { return std::ranges::equal(entry.replay->signature, words); };
    if (entries_.size() > 0 && fits(*entries_.begin())) return entries_.begin();
    return entries_.find(detail::hash_of(words), fits);
  }

  Entry* entry_of(const Replay* replay) {
    const auto found = std::ranges::find(entries_, replay, [](const Entry& entry) { return entry.replay.get(); });
    return found != entries_.end() ? &*found : nullptr;
  }

  std::mutex mutex_;
  Entries entries_;
  std::int64_t cache_misses_ = 0, patience_ = 128;  // Calls with no trace, and how many earn one.
  JitStatistics statistics_;
};

Replays::Replays() : cache_(std::make_shared<Cache>()) {}

JitStatistics Replays::statistics() const { return cache_->statistics(); }

double Replays::run(JitCall& call, std::span<const double> x, const std::span<double>* slope) const {
  if (slope != nullptr) check_lengths("gradient", "the slope", slope->size(), x.size());
  Inputs inputs;
  add_all(inputs, x, call);
  bool is_worth_trying = true;
  const std::shared_ptr replay =
      cache_->find(call, inputs, slope != nullptr ? Wanted::gradient : Wanted::value, 1, &is_worth_trying);
  const std::span<double> wanted = slope != nullptr ? *slope : std::span<double>();
  double value = 0;
  const bool is_replayed = replay != nullptr && is_worth_trying && replay->run<1>(inputs, 0, &value, wanted);
  cache_->count(replay.get(), is_replayed ? 1 : 0, is_replayed ? 0 : 1);
  return is_replayed ? value : gradient_by_tape(call, inputs, 0, wanted);
}

void Replays::dense_matrix(JitCall& call, std::span<const double> x, std::span<double> outputs,
                           std::span<double> rows) const {
  constexpr auto caller = "values_and_jacobian";
  Inputs inputs;
  add_all(inputs, x, call);
  const std::shared_ptr replay = cache_->find(call, inputs, Wanted::jacobian_and_values, 1);
  const std::optional entries = replayed_entries(replay.get(), inputs);
  cache_->count(replay.get(), entries ? 1 : 0, entries ? 0 : 1);
  if (!entries) {
    const PoolVector<Real> data = data_of<Real>(inputs, inputs.row(0));
    const auto g = [&](std::span<const Real> at) { return inputs.call<Real>(call.on_tape, at, data); };
    values_and_jacobian(g, x, outputs, rows);
    return;
  }
  copy_outputs(caller, *replay->pattern, *entries, outputs);
  check_room(caller, "the Jacobian", outputs.size() * x.size(), rows.size());
  std::ranges::fill(rows, 0);
  for (std::size_t row = 0; row < outputs.size(); ++row)
    for_each_entry(*replay->pattern, row,
                   [&](std::size_t j, std::size_t entry) { rows[row * x.size() + j] = (*entries)[entry]; });
}

SparseMatrix Replays::matrix(JitCall& call, std::span<const double> x, Wanted wanted, Pattern pattern,
                             const std::span<double>* outputs) const {
  Inputs inputs;
  add_all(inputs, x, call);
  const std::shared_ptr replay = cache_->find(call, inputs, wanted, 1);
  const std::optional entries = replayed_entries(replay.get(), inputs);
  const bool is_replayed = entries.has_value();
  cache_->count(replay.get(), is_replayed ? 1 : 0, is_replayed ? 0 : 1);
  SparseMatrix result = is_replayed ? *replay->pattern : matrix_by_tape(call, inputs, wanted, outputs);
  if (entries) {
    std::copy_n(entries->begin(), result.values.size(), result.values.begin());
    if (outputs != nullptr) copy_outputs("values_and_sparse_jacobian", result, *entries, *outputs);
  }
  if (pattern == Pattern::any) return result;

  // A solver is told the pattern once, but the tape gives only the entries of this point.
  const std::shared_ptr known = cache_->pattern_for(replay.get());
  if (is_replayed && known == replay->pattern) return result;
  if (known != nullptr && known->rows == result.rows) {
    result = with_entries_of(result, *known);
    if (result.column_indices.size() == known->column_indices.size()) return result;
  }
  if (!is_replayed) {
    const SparseMatrix traced = Replay::pattern_at(call, inputs, wanted);
    if (traced.rows == result.rows) result = with_entries_of(result, traced);
  }
  cache_->add_to_pattern(replay.get(), result);
  return result;
}

Batch Replays::run(JitCall& call, const Tensor& points) const {
  constexpr auto caller = "gradients";
  const detail::Node& given = detail::node_of(points, caller);
  if (points.rank() != 1 && points.rank() != 2)
    detail::fail(caller, "the points must be [count, inputs] or [inputs], but are ", given);
  Inputs inputs;
  inputs.add(points, points.rank() == 2);
  const detail::Node* counted = points.rank() == 2 ? &given : nullptr;
  for (const Tensor* tensor : call.tensors.items()) {
    const detail::Node& node = detail::node_of(*tensor, caller);
    if (node.rank() == 0) detail::fail(caller, "a tensor among the data needs a row for each call, but one is ", node);
    if (counted != nullptr && counted->extent(0) != node.extent(0))
      detail::fail(caller, "the numbers of rows differ: ", *counted, " and ", node);
    counted = &node;
    inputs.add(*tensor, true);
  }
  const std::int64_t count = counted != nullptr ? counted->extent(0) : 1;
  const std::size_t width = inputs.point_size();
  Batch batch{detail::uninitialised({count}, f64, caller), detail::uninitialised({count, width}, f64, caller)};
  if (count == 0) return batch;
  auto* const values = detail::node_of(batch.values).elements<double>();
  const std::span slopes(detail::node_of(batch.slopes).elements<double>(), static_cast<std::size_t>(count) * width);

  const std::shared_ptr replay = cache_->find(call, inputs, Wanted::batch, count);
  std::atomic<std::int64_t> taped = 0;
  constexpr std::size_t lanes = Routine::wide;
  for_each_piece(kernels::divide_up(count, lanes), [&](std::int64_t begin, std::int64_t end) {
    for (auto first = static_cast<std::size_t>(begin) * lanes; first < static_cast<std::size_t>(end) * lanes;
         first += lanes) {
      const std::size_t last = std::min(first + lanes, static_cast<std::size_t>(count));
      if (replay != nullptr && last == first + lanes &&
          replay->run<lanes>(inputs, first, values + first, slopes.subspan(first * width, lanes * width)))
        continue;
      for (std::size_t row = first; row < last; ++row) {
        const std::span slope = slopes.subspan(row * width, width);
        if (replay != nullptr && replay->run<1>(inputs, row, values + row, slope)) continue;
        values[row] = gradient_by_tape(call, inputs, row, slope);
        ++taped;
      }
    }
  });
  cache_->count(replay.get(), count - taped, taped);
  return batch;
}

}  // namespace pullback::real::inner
