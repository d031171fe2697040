// The ops that a scalar function did, in order, with their values.
#pragma once

#include <forward_list>
#include <optional>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/real/callee.hpp>
#include <variant>

namespace pullback::real::inner {

/// Whether a gradient is 0 at every point.
inline bool is_unreached(const Traced& g) { return g.stamp == 0 && is_selected(g.number); }

/// While one lives, this thread's `Traced` values add to it.
class ScalarTrace {
 public:
  struct Entry {
    enum class Origin : std::uint8_t { op, constant, input, outer, call, call_result };

    std::span<const Place> operands() const { return {places.data(), kind == Origin::op ? primitive->arity : 0}; }

    double value;
    Origin kind;
    std::array<Place, 3> places{};  ///< Its operands, or its number among the inputs, outer values or calls.
    const Primitive* primitive = nullptr;
  };

  /// A function with rules of its own. One entry stands for it, and one for each of its results follows.
  struct Invocation {
    CalleePtr callee;
    std::vector<Place> inputs;
    Place entry;
  };

  /// A comparison, and how it came out.
  struct Guard {
    Place truth;
    bool holds;
    bool is_read = false;  ///< It stands for the reading of a value, and not for a comparison in the user's code.
  };

  /// Only one that `is_nested` may meet the values of an outer call.
  explicit ScalarTrace(std::span<const double> x, bool is_nested = false);
  ScalarTrace(const ScalarTrace&) = delete;
  ScalarTrace& operator=(const ScalarTrace&) = delete;
  ~ScalarTrace();

  static bool is_under_way();
  /// Throws if this thread has none.
  static ScalarTrace& current();

  std::span<const Traced> inputs() const { return inputs_; }
  PULLBACK_INLINE Traced add(double value, Entry::Origin kind, std::array<Place, 3> places = {},
                             const Primitive* primitive = nullptr) {
    if (steps.size() == UINT32_MAX) refuse_length();
    // Field by field, since a copy of the whole would wait for the stores that made it.
    Entry& step = steps.emplace_back();
    step.value = value;
    step.kind = kind;
    step.primitive = primitive;
    step.places[0] = places[0];
    step.places[1] = places[1];
    step.places[2] = places[2];
    return {value, static_cast<Place>(steps.size() - 1), stamp_};
  }
  Traced at(Place place) const;
  /// Gives a constant a step. Throws for a value of another trace.
  PULLBACK_INLINE Place place_of(const Traced& value) {
    if (value.stamp == stamp_) return value.place;
    if (value.stamp != 0) refuse_stale_value();
    return add(value.number, Entry::Origin::constant).place;
  }
  std::vector<Traced> add_call(const CalleePtr& callee, std::span<const Traced> x);
  Traced outer_value(std::variant<Real, Dual> value);
  template <class T>
  const T& outer_value_as(const Entry& step) const {
    const T* const outer = std::get_if<T>(&outer_values[step.places[0]]);
    if (outer == nullptr) refuse_stale_value();
    return *outer;
  }

  /// Adds the reverse pass from `y` to `count` steps in a row, and appends their gradients.
  void differentiate(const Traced& y, Place first, std::size_t count, std::vector<Traced>& gradients);

  /// Adds a forward pass that carries only the tangents which are not 0, by the first `count` inputs. Gives the pattern
  /// of the Jacobian and appends its entries, unless that would take more than `most` steps or copies.
  std::optional<SparseMatrix> differentiate_forward(std::span<const Traced> y, std::size_t count, std::size_t most,
                                                    std::vector<Traced>& entries);

  /// The entries of the Jacobian by the first `count` inputs, at any point where the guards hold. It has no values.
  SparseMatrix jacobian_pattern(std::span<const Traced> y, std::size_t count);

  /// Does again each step that `results` need. `make(step, operands)` gives its value as a T.
  template <class T>
  std::vector<T> evaluate(std::span<const Traced> results, const auto& make) {
    detail::PoolVector<Place> places;
    for (const Traced& result : results) places.push_back(place_of(result));
    const detail::PoolVector<std::uint8_t> uses = uses_for(places);
    detail::PoolVector<T> values(steps.size());
    std::array<T, 3> operands{};
    for (std::size_t at = 0; at < steps.size(); ++at) {
      if (uses[at] == 0 || steps[at].kind == Entry::Origin::call_result) continue;
      if constexpr (Scalar<T>) {
        if (steps[at].kind == Entry::Origin::call) {
          const Invocation& call = calls[steps[at].places[0]];
          detail::PoolVector<T> x;
          for (const Place input : call.inputs) x.push_back(values[input]);
          std::ranges::copy(results_of(call.callee, std::span<const T>(x)), values.data() + at + 1);
          continue;
        }
      }
      std::ranges::transform(steps[at].operands(), operands.begin(), [&](Place operand) { return values[operand]; });
      values[at] = make(steps[at], operands.data());
    }
    std::vector<T> made;
    made.reserve(places.size());
    for (const Place place : places) made.push_back(values[place]);
    return made;
  }

  /// A hash of all that the function did to get `results`, with its constants and branches.
  std::uint64_t digest(std::span<const Traced> results);

  /// For each step, how often `roots` and the steps that they need read it: 0, 1 or more.
  detail::PoolVector<std::uint8_t> uses_for(std::span<const Place> roots) const;

  detail::PoolVector<Entry> steps;
  detail::PoolVector<Guard> guards;
  std::vector<Invocation> calls;
  bool is_replayable = true;  ///< Whether it holds at any point where the guards do.
  std::vector<std::variant<Real, Dual>> outer_values;
  std::forward_list<Traced, detail::PoolAllocator<Traced>> kept_values;

 private:
  [[noreturn]] static void refuse_length();
  /// Calls `visit(operand, pull)` for each operand of a step that is no constant. `pull(g)` is g times its slope.
  void for_each_slope(Place place, const auto& visit);
  /// Appends the edges of a call or of its result, as a tape has them.
  void add_edges_of_call(Place place, detail::PoolVector<Edge>& edges) const;
  /// `of` has the gradients of the places from `first` on.
  void differentiate_call(const Invocation& call, Place first, std::span<Traced> of);

  Stamp stamp_;
  bool is_nested_;
  detail::PoolVector<Traced> inputs_;
  ScalarTrace* outer_ = nullptr;
};

}  // namespace pullback::real::inner
