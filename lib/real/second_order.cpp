// Forward over reverse.
//
// Take a step y = φ(a, b), and let gₐ be the gradient that reaches a. The reverse pass does gₐ += g φₐ. So when the
// outer call's values change, each value and each gradient changes by
//
//     dy = φₐ da + φ_b db                  and                  dgₐ += φₐ dg + g (φₐₐ da + φₐ_b db).
//
// Both are linear, and their factors are plain numbers. For an outer `Dual` a change is a tangent, and for an outer
// `Real` it is a place on the tape. So no op is done twice, and the reverse pass is never traced.
#include "real/second_order.hpp"

#include "base/float_traps.hpp"
#include "base/memory_pool.hpp"

namespace pullback::real::inner {
namespace {

using StepOrigin = ScalarTrace::Entry::Origin;

/// A sum of changes, each times a factor.
template <class T>
class ChangeSum;

template <>
class ChangeSum<Dual> {
 public:
  using Change = double;
  static constexpr Change none = -0.0;
  static Change of(const Dual& x) { return x.tangent; }
  static Dual scalar(double value, Change change) { return {value, change, tape.stamp}; }

  explicit ChangeSum(Change first = none) : total_(first) {}

  void add(Change change) { total_ += change; }
  void add(Change change, double factor) {
    if (!is_selected(change)) total_ += change * factor + 0.0;
  }
  /// A number that is not finite shows in the results.
  Change total(bool& /*is_finite*/) const { return total_; }
  static bool is_finite(Change change) { return std::isfinite(change); }

 private:
  Change total_;
};

template <>
class ChangeSum<Real> {
 public:
  using Change = Place;
  static constexpr Change none = 0;
  static Change of(const Real& x) { return x.stamp == 0 ? none : x.place; }
  static Real scalar(double value, Change change) { return {value, change, change == none ? 0 : tape.stamp}; }

  explicit ChangeSum(Change first = none) { add(first); }

  void add(Change change, double factor = 1) {
    if (change == none) return;
    edges_[count_++] = {factor, change, tape.places};
    has_finite_factors_ = has_finite_factors_ && std::isfinite(factor);
  }

  static bool is_finite(Change /*change*/) { return true; }

  /// Clears `is_finite` if a factor is not.
  Change total(bool& is_finite) const {
    if (count_ == 0) return none;
    if (count_ == 1 && edges_[0].slope == 1) return edges_[0].operand;
    if (!has_finite_factors_) is_finite = false;
    const Place result = tape.places++;
    tape.next += count_;
    if (tape.next >= tape.limit) make_room();
    return result;
  }

 private:
  Edge* edges_ = tape.next;
  std::size_t count_ = 0;
  bool has_finite_factors_ = true;
};

/// The first and second derivatives of a step by its operands. Each is −0 where the result does not depend on one.
struct LocalSlopes {
  std::array<double, 3> first{-0.0, -0.0, -0.0};
  std::array<std::array<double, 3>, 3> second{first, first, first};
};

template <class T>
class SecondOrder {
  using Sum = ChangeSum<T>;
  using Change = typename Sum::Change;

  struct State {
    Change change;
    Change change_of_gradient;
    double gradient;
  };

 public:
  SecondOrder(const ScalarTrace& trace, std::span<const T> x)
      : trace_(trace), steps_(trace.steps), x_(x), states_(std::ssize(trace.steps)) {}

  std::optional<std::vector<T>> run(Place output) {
    for (Place place = 0; place < steps_.size(); ++place) {
      states_[place].change = change_of(steps_[place]);
      states_[place].change_of_gradient = Sum::none;
      states_[place].gradient = -0.0;
    }
    states_[output].gradient = 1;
    for (Place place = output + 1; place-- > x_.size();) {
      if (steps_[place].kind == StepOrigin::op) pull_back(place);
    }
    std::vector<T> all(1 + x_.size());
    all[0] = result_of(steps_[output].value, states_[output].change);
    for (Place place = 0; place < x_.size(); ++place)
      all[place + 1] = result_of(states_[place].gradient, states_[place].change_of_gradient);
    if (!is_finite_) return std::nullopt;
    return all;
  }

 private:
  T result_of(double value, Change change) {
    if (!std::isfinite(value) || !Sum::is_finite(change)) is_finite_ = false;
    return Sum::scalar(value, change);
  }

  bool is_constant(Place place) const {
    const ScalarTrace::Entry& step = steps_[place];
    return step.kind == StepOrigin::constant || (step.kind == StepOrigin::op && step.primitive->form == Form::detached);
  }

  /// A product's slope by the other operand. A constant 0 selects.
  double as_factor(Place place) const {
    const double value = steps_[place].value;
    return value == 0 && is_constant(place) ? -0.0 : value + 0.0;
  }

  Change outer_change(const T& outer) const {
    if (outer.stamp != 0 && outer.stamp != tape.stamp) refuse_stale_value();
    return Sum::of(outer);
  }

  void add_term(Sum& sum, Place operand, double slope) {
    if (!is_selected(slope)) sum.add(states_[operand].change, slope);
  }

  PULLBACK_INLINE Change change_of(const ScalarTrace::Entry& step) {
    if (step.kind == StepOrigin::constant) return Sum::none;
    if (step.kind == StepOrigin::input) return outer_change(x_[step.places[0]]);
    if (step.kind == StepOrigin::outer) return outer_change(trace_.outer_value_as<T>(step));
    const Place a = step.places[0];
    const Place b = step.places[1];
    Sum sum;
    switch (step.primitive->form) {
      case Form::add:
        sum.add(states_[a].change);
        sum.add(states_[b].change);
        break;
      case Form::subtract:
        sum.add(states_[a].change);
        sum.add(states_[b].change, -1);
        break;
      case Form::multiply:
        add_term(sum, a, as_factor(b));
        add_term(sum, b, as_factor(a));
        break;
      default:
        const LocalSlopes& slopes = others_.emplace_back(by_rule(step));
        for (std::size_t i = 0; i < step.primitive->arity; ++i) add_term(sum, step.places[i], slopes.first[i]);
        other_steps_.push_back(&step);
    }
    return sum.total(is_finite_);
  }

  /// The op's own rule gives the first derivatives, and on duals the second.
  [[gnu::noinline]] LocalSlopes by_rule(const ScalarTrace::Entry& step) const {
    const std::size_t arity = step.primitive->arity;
    std::array<Plain, 3> numbers{0, 0, 0};
    std::array<Dual, 3> duals;
    unsigned constants = 0;
    for (std::size_t i = 0; i < arity; ++i) {
      numbers[i] = steps_[step.places[i]].value;
      duals[i] = numbers[i].number;
      if (is_constant(step.places[i])) constants |= 1U << i;
    }
    const auto varies = [&](std::size_t i) { return (constants >> i & 1U) == 0; };
    LocalSlopes slopes;
    for (std::size_t i = 0; i < arity; ++i) {
      if (!varies(i)) continue;
      slopes.first[i] = step.primitive->rule_on_numbers({1, numbers.data(), step.value, i, constants});
      for (std::size_t j = 0; j < arity; ++j) {
        if (varies(j)) duals[j] = {numbers[j].number, j == i ? 1 : -0.0, tape.stamp};
      }
      const Dual y(step.value, slopes.first[i], tape.stamp);
      for (std::size_t j = i; j < arity; ++j) {
        if (!varies(j)) continue;
        const double curvature = step.primitive->rule_on_duals({1, duals.data(), y, j, constants}).tangent;
        slopes.second[i][j] = slopes.second[j][i] = curvature;
      }
    }
    return slopes;
  }

  /// For a slope of 1.
  PULLBACK_INLINE void pass_on(const State& from, Place operand) {
    State& to = states_[operand];
    to.gradient += from.gradient;
    Sum sum(to.change_of_gradient);
    sum.add(from.change_of_gradient);
    to.change_of_gradient = sum.total(is_finite_);
  }

  /// `add_curvature` adds the terms that come from second derivatives.
  PULLBACK_INLINE void pass_on(const State& from, Place operand, double slope, const auto& add_curvature) {
    if (steps_[operand].kind == StepOrigin::constant) return;
    State& to = states_[operand];
    Sum sum(to.change_of_gradient);
    if (!is_selected(slope)) {
      to.gradient += from.gradient * slope + 0.0;
      sum.add(from.change_of_gradient, slope);
    }
    add_curvature(sum);
    to.change_of_gradient = sum.total(is_finite_);
  }

  PULLBACK_INLINE void pull_back(Place place) {
    const State& from = states_[place];
    if (is_selected(from.gradient)) return;
    const ScalarTrace::Entry& step = steps_[place];
    const Place a = step.places[0];
    const Place b = step.places[1];
    switch (step.primitive->form) {
      case Form::add:
        pass_on(from, a);
        pass_on(from, b);
        break;
      case Form::subtract:
        pass_on(from, a);
        pass_on(from, b, -1, [](Sum& /*sum*/) {});
        break;
      case Form::multiply:
        pass_on(from, a, as_factor(b), [&](Sum& sum) { sum.add(states_[b].change, from.gradient); });
        pass_on(from, b, as_factor(a), [&](Sum& sum) { sum.add(states_[a].change, from.gradient); });
        break;
      default:
        pull_back_other(from, step);
    }
  }

  void pull_back_other(const State& from, const ScalarTrace::Entry& step) {
    while (other_steps_.back() != &step) other_steps_.pop_back();
    const LocalSlopes& slopes = others_[other_steps_.size() - 1];
    for (std::size_t i = 0; i < step.primitive->arity; ++i) {
      pass_on(from, step.places[i], slopes.first[i], [&](Sum& sum) {
        for (std::size_t j = 0; j < step.primitive->arity; ++j) {
          if (!is_selected(slopes.second[i][j]))
            add_term(sum, step.places[j], from.gradient * slopes.second[i][j] + 0.0);
        }
      });
    }
  }

  const ScalarTrace& trace_;
  std::span<const ScalarTrace::Entry> steps_;
  std::span<const T> x_;
  kernels::Scratch<State> states_;
  detail::PoolVector<LocalSlopes> others_;  // Of the steps that are no sum or product.
  detail::PoolVector<const ScalarTrace::Entry*> other_steps_;
  bool is_finite_ = true;
};

}  // namespace

template <class T>
std::optional<std::vector<T>> value_and_gradient(ScalarTrace& trace, const Traced& y, std::span<const T> x) {
  if (!trace.calls.empty()) return std::nullopt;
  const kernels::NoFloatTraps masked;
  const Place output = trace.place_of(y);
  return SecondOrder<T>(trace, x).run(output);
}

template std::optional<std::vector<Real>> value_and_gradient(ScalarTrace&, const Traced&, std::span<const Real>);
template std::optional<std::vector<Dual>> value_and_gradient(ScalarTrace&, const Traced&, std::span<const Dual>);

}  // namespace pullback::real::inner
