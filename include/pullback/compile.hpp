/// @file
/// @ingroup topic_compile
/// Running a function as a fused, memory-planned schedule.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "pullback/profile.hpp"

namespace pullback {

/// Options of `compile`. None of them changes a result.
struct CompileOptions {
  std::size_t cache_bytes = std::size_t{64} << 20;  ///< Past this, the plans that were used longest ago are dropped.
  std::int64_t least_elements = 8192;  ///< An op on smaller tensors runs at once, since recording it would cost more.
};

/// What a compiled function has done so far. A call runs one plan, or more if it reads values on the way.
struct CompileStatistics {
  std::int64_t hits = 0;        ///< Recorded runs of ops that found their plan.
  std::int64_t misses = 0;      ///< Recorded runs of ops that found no plan. The second miss of a structure plans it.
  std::int64_t plans = 0;       ///< Plans in the cache now.
  std::size_t cache_bytes = 0;  ///< The memory that the cached plans take.
  std::size_t arena_bytes = 0;  ///< The most memory that any one plan sets aside for its intermediate values.
  double planning_seconds = 0;  ///< The total time spent in making plans.
};

namespace detail {

class PlanCache;
class Tape;

/// Records this thread's ops until `finish` runs them. If the function throws first, the destructor does.
class Recording {
 public:
  explicit Recording(PlanCache& cache, Profile* profile = nullptr);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  void finish();

 private:
  Tape* tape_ = nullptr;
};

}  // namespace detail

/// The plans of a compiled function. Copies share them.
class Plans {
 public:
  /// @private
  explicit Plans(const CompileOptions& options = {});

  /// The hits, misses and sizes of the cache so far.
  CompileStatistics statistics() const;
  /// The statistics, then each plan's steps, with fused ops on one line.
  std::string text() const;
  /// The plans and their steps in Graphviz's DOT language.
  std::string to_dot() const;

 protected:
  /// @private
  detail::PlanCache& cache() const { return *cache_; }

 private:
  std::shared_ptr<detail::PlanCache> cache_;
};

/// Prints what a compiled function has planned.
std::ostream& operator<<(std::ostream& stream, const Plans& plans);

/// What `compile` returns. Threads may call it at once if they may call the function at once.
template <class Function>
class Compiled : public Plans {
 public:
  /// @private
  using Original = Function;

  /// @private
  Compiled(Function function, const CompileOptions& options) : Plans(options), function_(std::move(function)) {}

  /// Calls the function with these arguments, runs its ops as a planned whole, and returns its result.
  template <class... Arguments>
  std::invoke_result_t<Function&, Arguments...> operator()(Arguments&&... arguments) const {
    return call(nullptr, std::forward<Arguments>(arguments)...);
  }

  /// Makes one call, with each step of its plans timed.
  template <class... Arguments>
  Profile profile(Arguments&&... arguments) const {
    Profile timed;
    static_cast<void>(call(&timed, std::forward<Arguments>(arguments)...));
    return timed;
  }

 private:
  template <class... Arguments>
  std::invoke_result_t<Function&, Arguments...> call(Profile* timed, Arguments&&... arguments) const {
    using Result = std::invoke_result_t<Function&, Arguments...>;
    detail::Recording recording(cache(), timed);
    if constexpr (std::is_void_v<Result>) {
      std::invoke(function_, std::forward<Arguments>(arguments)...);
      recording.finish();
    } else {
      Result result = std::invoke(function_, std::forward<Arguments>(arguments)...);
      recording.finish();
      return std::forward<Result>(result);
    }
  }

  mutable Function function_;
};

/// A function that behaves exactly as `function` does, bit for bit, but runs its ops as a planned whole.
///
/// `function` really runs on every call, so captured numbers, branches and shapes are never stale. Its ops are put off
/// until it returns, throws or reads a value. Only running out of memory can surface later than it would have.
template <class Function>
Compiled<Function> compile(Function function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace pullback
