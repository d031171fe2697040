// The traces of `real::jit`: when to make one, how to run it, and when the tape answers in its place.
#include <atomic>
#include <mutex>
#include <numeric>
#include <pullback/real/jit.hpp>

#include "core/failure.hpp"
#include "kernels/float_traps.hpp"
#include "real/lowering.hpp"
#include "real/rows.hpp"

namespace pullback::real::inner {

using detail::PoolVector;

constexpr std::size_t most_traces = 8;
/// Longer code would come from memory as slowly as the tape does.
constexpr std::size_t most_steps = 4'000'000;
/// A trace costs about as much as this many calls on the tape.
constexpr std::int64_t calls_for_a_trace = 128;

enum class Wanted : std::uint8_t { value, gradient, batch };

/// The numbers of one call or of a batch: the point, and then each tensor among the data.
class Inputs {
 public:
  void add(const double* first, std::size_t width, std::size_t step) {
    parts_.push_back({first, width, step});
    size_ += width;
  }

  /// If it `has_rows`, each call takes one index of its first axis.
  void add(const Tensor& tensor, bool has_rows) {
    PoolVector<double>& copy = copies_.emplace_back(static_cast<std::size_t>(tensor.size()));
    tensor.copy_to(std::span(copy));
    const Shape shape = tensor.shape();
    const auto width = static_cast<std::size_t>(
        std::accumulate(shape.begin() + (has_rows ? 1 : 0), shape.end(), std::int64_t{1}, std::multiplies()));
    add(copy.data(), width, has_rows ? width : 0);
  }

  std::size_t size() const { return size_; }
  std::size_t point_size() const { return parts_.items()[0].width; }
  void describe(JitCall& call) const {
    for (const Part& part : parts_.items()) call.describe(part.width);
  }

  /// Calls `put(i, number)` for each number of one call.
  void read(std::size_t row, const auto& put) const {
    for (std::size_t i = 0; const Part& part : parts_.items()) {
      for (const double number : std::span(part.first + row * part.step, part.width)) put(i++, number);
    }
  }

  PoolVector<double> row(std::size_t index) const {
    PoolVector<double> numbers(size_);
    read(index, [&](std::size_t i, double number) { numbers[i] = number; });
    return numbers;
  }

  /// `data` has the numbers of all the tensors, end to end.
  template <class T>
  T call(const WithData<T>& function, std::span<const T> x, std::span<const T> data) const {
    PoolVector<std::span<const T>> tensors;
    for (const Part& part : parts_.items().subspan(1)) {
      tensors.push_back(data.first(part.width));
      data = data.subspan(part.width);
    }
    return function(x, tensors.data());
  }

 private:
  struct Part {
    const double* first;
    std::size_t width, step;
  };

  detail::ShortList<Part, 4> parts_;
  PoolVector<PoolVector<double>> copies_;
  std::size_t size_ = 0;
};

/// Returns the value. An empty `slope` is not wanted.
double by_tape(const JitCall& call, const Inputs& inputs, std::size_t row, std::span<double> slope) {
  const PoolVector<double> numbers = inputs.row(row);
  const PoolVector<Real> constants(numbers.begin() + std::ssize(slope), numbers.end());
  const std::span<const Real> all = constants;
  Recording recording({numbers.data(), slope.size()}, room_for<JitCall>);
  const std::span<const Real> x = slope.empty() ? all.first(inputs.point_size()) : recording.inputs();
  return recording.gradient(inputs.call(call.on_tape, x, all.last(inputs.size() - x.size())), slope);
}

/// One trace, ready to run.
struct Replay {
  Traced call_in(Trace& trace, const JitCall& call, const Inputs& inputs) const {
    const std::span<const Traced> all = trace.inputs();
    return inputs.call(call.traced, all.first(inputs.point_size()), all.subspan(inputs.point_size()));
  }

  /// Of all that the function did, to find whether it does the same again.
  static std::uint64_t digest_of(Trace& trace, const Traced& y) {
    std::uint64_t hash = trace.place_of(y);
    const auto mix = [&](std::uint64_t word) { hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15U, 29); };
    for (const Trace::Step& step : trace.steps) {
      mix(step.kind == Trace::Step::Kind::constant ? std::bit_cast<std::uint64_t>(step.value)
                                                   : reinterpret_cast<std::uintptr_t>(step.primitive));
      std::ranges::for_each(step.places, mix);
    }
    for (const Trace::Guard& guard : trace.guards) mix(std::uint64_t{guard.truth} << 1U | (guard.holds ? 1U : 0U));
    return hash;
  }

  Replay(const JitCall& call, const Inputs& inputs, Wanted wanted)
      : signature(call.words.items().begin(), call.words.items().end()), traced_at(inputs.row(0)) {
    Trace trace(traced_at);
    std::vector results{call_in(trace, call, inputs)};
    digest = digest_of(trace, results[0]);
    if (trace.steps.size() > most_steps) return;
    const auto first_of_reverse = static_cast<Place>(trace.steps.size());
    if (wanted != Wanted::value) trace.differentiate(Traced(results[0]), 0, inputs.point_size(), results);
    one = Routine::of(trace, results, first_of_reverse, Routine::narrow);
    if (wanted == Wanted::batch) several = Routine::of(trace, results, first_of_reverse, Routine::wide);
  }

  bool is_still_true(const JitCall& call, const Inputs& inputs) const {
    Trace trace(traced_at);
    return digest_of(trace, call_in(trace, call, inputs)) == digest;
  }

  /// Does `count` calls from `row` on, which is one or a call for each lane. False if a guard failed or a result is
  /// NaN. Then nothing has been written.
  template <std::size_t count>
  bool run(const Inputs& inputs, std::size_t row, double* values, std::span<double> slopes) const {
    constexpr std::size_t lanes = count == 1 ? Routine::narrow : Routine::wide;
    const Routine* const routine = count == 1 ? one.get() : several.get();
    if (routine == nullptr) return false;
    const std::size_t width = slopes.size() / count, used = lanes * (inputs.size() + 1 + width);
    const kernels::Scratch<double> memory(static_cast<std::int64_t>(used + routine->spill_bytes() / sizeof(double)));
    double* const vectors = memory.data();
    for (std::size_t lane = 0; lane < count; ++lane)
      inputs.read(row + lane, [&](std::size_t i, double number) {
        std::fill_n(vectors + i * lanes + lane, lanes / count, number);
      });
    const kernels::NoFloatTraps masked;
    if (!routine->run(vectors, vectors + used)) return false;
    const double* const results = vectors + lanes * inputs.size();
    // A sum of sizes is NaN only if one of them is.
    std::array<double, Routine::wide> sums{};
    for (std::size_t i = 0; i < lanes * (1 + width); ++i) sums[i % sums.size()] += std::abs(results[i]);
    if (std::isnan(sums[0] + sums[1] + sums[2] + sums[3])) return false;
    for (std::size_t lane = 0; lane < count; ++lane) {
      values[lane] = results[lane];
      for (std::size_t i = 0; i < width; ++i) slopes[lane * width + i] = results[(1 + i) * lanes + lane] + 0.0;
    }
    return true;
  }

  std::vector<std::uint64_t> signature;
  PoolVector<double> traced_at;
  std::uint64_t digest = 0;
  std::unique_ptr<Routine> one, several;

  // The cache's lock guards these.
  std::int64_t uses = 0;
  std::int64_t misses_in_a_row = 0, patience = calls_for_a_trace;
};

class Replays::Cache {
 public:
  /// Null if the tape should answer.
  std::shared_ptr<Replay> find(JitCall& call, const Inputs& inputs, Wanted wanted, std::int64_t calls) {
    if (kernels::matched_vector_bytes() == 0) return nullptr;
    call.describe(wanted);
    inputs.describe(call);
    std::unique_lock lock(mutex_);
    const auto fits = [&](const auto& replay) { return std::ranges::equal(replay->signature, call.words.items()); };
    const auto found = std::ranges::find_if(replays_, fits);
    std::shared_ptr<Replay> known = found != replays_.end() ? *found : nullptr;
    if (known != nullptr && (known->misses_in_a_row < known->patience || known->one == nullptr)) {
      if (known->one == nullptr || !std::has_single_bit(static_cast<std::uint64_t>(++known->uses))) return known;
      lock.unlock();
      if (known->is_still_true(call, inputs)) return known;
      lock.lock();
      std::erase(replays_, known);
      detail::fail("real::jit",
                   "the function did something else when it was traced again, so earlier results may be stale. "
                   "It reads something that is not among its arguments, such as a global variable");
    }
    // Once the cache is full, each new trace waits twice as long, so data that never repeat cost little more than the
    // tape.
    if (known == nullptr && replays_.size() == most_traces) {
      if ((strangers_ += calls) < patience_) return nullptr;
      strangers_ = 0, patience_ *= 2;
    }
    const std::int64_t patience = known != nullptr ? 2 * known->patience : calls_for_a_trace;
    lock.unlock();
    auto made = std::make_shared<Replay>(call, inputs, wanted);
    made->patience = patience;
    made->uses = 1;
    lock.lock();
    std::erase_if(replays_, fits);
    if (replays_.size() == most_traces) replays_.erase(replays_.begin());
    ++statistics_.traces;
    return replays_.emplace_back(std::move(made));
  }

  void count(Replay* replay, std::int64_t replayed, std::int64_t taped) {
    const std::scoped_lock lock(mutex_);
    statistics_.replays += replayed;
    statistics_.taped += taped;
    if (replay != nullptr) replay->misses_in_a_row = replayed > taped / 8 ? 0 : replay->misses_in_a_row + taped;
  }

  JitStatistics statistics() {
    const std::scoped_lock lock(mutex_);
    return statistics_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Replay>> replays_;  // The oldest first.
  std::int64_t strangers_ = 0, patience_ = calls_for_a_trace;
  JitStatistics statistics_;
};

Replays::Replays() : cache_(std::make_shared<Cache>()) {}

JitStatistics Replays::statistics() const { return cache_->statistics(); }

double Replays::run(JitCall& call, std::span<const double> x, const std::span<double>* slope) const {
  if (slope != nullptr) check_lengths("gradient", "the slope", slope->size(), x.size());
  Inputs inputs;
  inputs.add(x.data(), x.size(), 0);
  for (const Tensor* tensor : call.tensors.items()) inputs.add(*tensor, false);
  const std::shared_ptr replay = cache_->find(call, inputs, slope != nullptr ? Wanted::gradient : Wanted::value, 1);
  const std::span<double> wanted = slope != nullptr ? *slope : std::span<double>();
  double value = 0;
  const bool is_replayed = replay != nullptr && replay->run<1>(inputs, 0, &value, wanted);
  cache_->count(replay.get(), is_replayed ? 1 : 0, is_replayed ? 0 : 1);
  return is_replayed ? value : by_tape(call, inputs, 0, wanted);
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
        values[row] = by_tape(call, inputs, row, slope);
        ++taped;
      }
    }
  });
  cache_->count(replay.get(), count - taped, taped);
  return batch;
}

}  // namespace pullback::real::inner
