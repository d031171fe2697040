/// @file
/// @ingroup topic_compile
/// Tracing a function once, and replaying it.
#pragma once

#include <pullback/compile.hpp>
#include <pullback/detail/jit_arguments.hpp>
#include <pullback/device/handle.hpp>

namespace pullback {

/// Options of `jit`. Only the device changes a result.
struct JitOptions {
  std::size_t cache_bytes = std::size_t{256} << 20;  ///< Past this, the traces that were used longest ago are dropped.
  bool machine_code = true;  ///< Generates machine code for small ops. Without it, each calls its kernel.
  Device device{};           ///< Where each trace runs. What it changes or returns stays there until it is read.
};

/// What a jitted function has done so far.
struct JitStatistics {
  std::int64_t traces = 0;        ///< Calls that made a trace.
  std::int64_t hits = 0;          ///< Calls that replayed an earlier trace.
  std::int64_t audits = 0;        ///< Hits that also traced again, to compare.
  std::int64_t direct_calls = 0;  ///< Calls that ran the function as `compile` does. `text()` says why.
  std::int64_t cached = 0;        ///< Traces in the cache now.
  std::size_t cache_bytes = 0;    ///< The memory that the cached traces take.
  double compiling_seconds = 0;   ///< The total time spent in tracing and compiling.
};

namespace detail {

class TraceCache;

/// Calls the function on stand-ins for the tensors among its arguments.
using TracedFunction = std::function<void(const Tensor* stand_ins, JitResults& results)>;

/// False while something must see each op, such as `profile`, `vmap` or another trace.
bool can_replay();

/// While it lives, the thread applies the same ops as it would in a trace.
class DirectCall {
 public:
  DirectCall();
  DirectCall(const DirectCall&) = delete;
  DirectCall& operator=(const DirectCall&) = delete;
  ~DirectCall();

 private:
  bool was_jitted_;
};

std::string stablehlo_of(const JitArguments& arguments, const TracedFunction& function);

}  // namespace detail

/// The traces of a jitted function. Copies share them.
class Traces {
 public:
  /// @private
  explicit Traces(const JitOptions& options = {});

  /// The counts of traces, replays and direct calls so far, and the size of the cache.
  JitStatistics statistics() const;
  /// The statistics, then each trace's steps.
  std::string text() const;

 protected:
  /// @private False if the function must be called instead. Then nothing has changed.
  bool replay(detail::JitArguments& arguments, const detail::TracedFunction& function, detail::JitResults& results,
              Profile* timed) const;

  /// @private A direct call has changed a module's members, so the next one must not be traced.
  void note_changed_members() const;

 private:
  std::shared_ptr<detail::TraceCache> cache_;
};

/// Prints what a jitted function has traced.
std::ostream& operator<<(std::ostream& stream, const Traces& traces);

/// What `jit` returns. Threads may call it at once if they may call the function at once.
template <class Function, class... Bound>
class Jitted : public Traces {
  template <class... Arguments>
  using Returned = std::invoke_result_t<const Function&, detail::Passed<Bound>..., detail::Passed<Arguments>...>;
  template <class... Arguments>
  using Result = std::conditional_t<std::convertible_to<Returned<Arguments...>, Tensor>, Tensor,
                                    std::decay_t<Returned<Arguments...>>>;

 public:
  /// @private Bound arguments are state, and `int` makes `captures_nothing` say so.
  using Original = std::conditional_t<sizeof...(Bound) == 0, Function, int>;

  /// @private
  Jitted(Function function, const JitOptions& options, Bound&&... bound)
      : Traces(options), function_(function), direct_(std::move(function), {}), bound_(std::forward<Bound>(bound)...) {}

  /// Gives the function's result for the bound arguments followed by these. It replays the trace for their signature,
  /// and makes one first if there is none.
  template <class... Arguments>
  Result<Arguments...> operator()(Arguments&&... arguments) const {
    return call<Result<Arguments...>>(nullptr, passed<Arguments>(arguments)...);
  }

  /// Makes one call, with each step of its replay timed.
  template <class... Arguments>
  Profile profile(Arguments&&... arguments) const {
    Profile timed;
    static_cast<void>(call<Result<Arguments...>>(&timed, passed<Arguments>(arguments)...));
    return timed;
  }

  /// The call as a module of StableHLO. It changes nothing. See `pullback::stablehlo`.
  template <class... Arguments>
  std::string stablehlo(Arguments&&... arguments) const {
    detail::JitArguments described;
    const auto take = [](const auto& call_it, detail::JitResults& out) {
      take_apart<Result<Arguments...>>(call_it, out);
    };
    const auto write = [&](const detail::TracedFunction& trace) { return detail::stablehlo_of(described, trace); };
    return with_traced(described, take, write, passed<Arguments>(arguments)...);
  }

  /// @private For `fit`: describes the arguments that are bound.
  void describe_bound(detail::JitArguments& described) const {
    with_bound([&](auto&... bound) { (detail::for_each_part(bound, described), ...); });
  }

  /// @private For `fit`: replays a call and then `rest` of what it returns, as one trace. Undefined if it cannot.
  template <class... Arguments>
  Tensor replay_with(detail::JitArguments& of_rest, const std::function<Tensor(const Tensor&)>& rest,
                     const Arguments&... arguments) const {
    detail::JitResults results;
    const auto then = [&](const auto& call_it, detail::JitResults& out) { out.tensors.push_back(rest(call_it())); };
    return replayed(of_rest, then, results, nullptr, arguments...) ? std::move(results.tensors[0]) : Tensor();
  }

 private:
  template <class T>
  static detail::Passed<T> passed(std::remove_reference_t<T>& argument) {
    return argument;
  }

  template <class Body, class... Arguments>
  decltype(auto) with_bound(const Body& body, Arguments&... arguments) const {
    return std::apply(
        [&](auto&... bound) -> decltype(auto) { return body(passed<decltype(bound)>(bound)..., arguments...); },
        bound_);
  }

  template <class... Arguments>
  void describe_modules(detail::JitArguments& described, Arguments&... arguments) const {
    with_bound([&](auto&... all) { detail::describe_modules(described, all...); }, arguments...);
  }

  /// Whether the modules are no longer as `describe_modules` found them.
  template <class... Arguments>
  bool have_changed(const detail::JitArguments& before, Arguments&... arguments) const {
    detail::JitArguments after;
    describe_modules(after, arguments...);
    return !after.has_same_words(before);
  }

  /// Calls the function itself, and finds out whether it changes a module's members.
  template <class R, class... Arguments>
  R watched_call(Arguments&... arguments) const {
    detail::JitArguments before;
    describe_modules(before, arguments...);
    if constexpr (std::is_void_v<R>) {
      with_bound(direct_, arguments...);
      if (have_changed(before, arguments...)) note_changed_members();
    } else {
      R result = with_bound(direct_, arguments...);
      if (have_changed(before, arguments...)) note_changed_members();
      return result;
    }
  }

  template <class Take, class... Arguments>
  bool replayed(detail::JitArguments& described, const Take& take, detail::JitResults& results, Profile* timed,
                Arguments&... arguments) const {
    const auto replay_it = [&](const detail::TracedFunction& trace) {
      return replay(described, trace, results, timed);
    };
    return detail::can_replay() && with_traced(described, take, replay_it, arguments...);
  }

  /// Describes the arguments, and gives `use` the function in the form in which it is traced. In that form,
  /// `take(call_it, results)` calls it and takes apart what it returns.
  template <class Take, class Use, class... Arguments>
  auto with_traced(detail::JitArguments& described, const Take& take, const Use& use, Arguments&... arguments) const {
    described(reinterpret_cast<std::uintptr_t>(&detail::tag_of<Take, Arguments...>));
    with_bound([&](auto&... all) { (detail::for_each_part(all, described), ...); }, arguments...);
    const auto trace = [&]([[maybe_unused]] const Tensor* next, detail::JitResults& out) {
      const auto on_stand_ins = [&](auto&... all) {
        const std::tuple<std::unwrap_reference_t<decltype(detail::with_stand_ins(all, next))>...> given{
            detail::with_stand_ins(all, next)...};
        take([&]() -> decltype(auto) { return std::apply(function_, given); }, out);
      };
      detail::JitArguments before;
      describe_modules(before, arguments...);
      with_bound(on_stand_ins, arguments...);
      out.changed_members = have_changed(before, arguments...);
    };
    return use(std::cref(trace));
  }

  template <class R, class Call>
  static void take_apart(const Call& call_it, detail::JitResults& out) {
    if constexpr (std::is_void_v<R>) {
      call_it();
    } else {
      const auto form = std::make_shared<R>(call_it());
      auto take = [&]<class Part>(Part&& part) {
        static_assert(!detail::JitHandle<std::remove_cvref_t<Part>>, "a jitted function returns tensors and numbers");
        if constexpr (std::same_as<Part, Tensor&>) {
          out.tensors.push_back(std::exchange(part, {}));
        } else {
          out.words.push_back(part);
        }
      };
      detail::for_each_part(*form, take);
      if constexpr (!std::same_as<R, Tensor>) out.form = form;
    }
  }

  template <class R, class... Arguments>
  R call(Profile* timed, Arguments&... arguments) const {
    detail::JitArguments described;
    detail::JitResults results;
    const auto take = [](const auto& call_it, detail::JitResults& out) { take_apart<R>(call_it, out); };
    if (!replayed(described, take, results, timed, arguments...)) {
      const detail::DirectCall direct;
      if (timed == nullptr && described.has_users_module) return watched_call<R>(arguments...);
      if (timed == nullptr) return with_bound(direct_, arguments...);
      *timed = with_bound([&](auto&... all) { return direct_.profile(all...); }, arguments...);
      return R();
    }
    if constexpr (std::same_as<R, Tensor>) {
      return std::move(results.tensors[0]);
    } else if constexpr (!std::is_void_v<R>) {
      R result = *static_cast<const R*>(results.form.get());
      const Tensor* next = results.tensors.data();
      detail::replace_tensors(result, next);
      return result;
    }
  }

  Function function_;
  Compiled<Function> direct_;
  mutable std::tuple<Bound...> bound_;
};

/// A function that gives the bits which `function` would, by replaying its ops. It traces `function` for each signature
/// of its arguments, which includes the C++ members of modules, and spends about 2% of its time tracing again, to find
/// any other change. Where a replay could be wrong or a trace would not pay, it calls `function` as `compile` does.
///
/// It must capture nothing, and must not read the elements of a tensor. If a replay throws, nothing has changed.
/// `bound` are its first arguments. Those that are variables are kept by reference, and must outlive the result.
template <class Function, class... Bound>
Jitted<Function, Bound...> jit(Function function, const JitOptions& options, Bound&&... bound) {
  static_assert(detail::captures_nothing<Function>(),
                "jit cannot see a captured value change. Write [] in place of [&] or [=], and pass what the function "
                "needs as arguments, or bind them with pb::jit(function, net, optimizer). Or use pb::compile");
  return {std::move(function), options, std::forward<Bound>(bound)...};
}

/// Traces `function` once for each form of its arguments and then replays it, with the default options. It must capture
/// nothing, and must not read the elements of a tensor. `bound` are its first arguments.
template <class Function, class... Bound>
requires(!std::same_as<std::remove_cvref_t<Bound>, JitOptions> &&
         ...) Jitted<Function, Bound...> jit(Function function, Bound&&... bound) {
  return jit(std::move(function), JitOptions{}, std::forward<Bound>(bound)...);
}

}  // namespace pullback
