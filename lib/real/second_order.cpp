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

  void add(Change change, double factor) { total_ += is_selected(change) ? change : change * factor + 0.0; }
  Change total() const { return total_; }

 private:
  Change total_ = none;
};

template <>
class ChangeSum<Real> {
 public:
  using Change = Place;
  static constexpr Change none = 0;
  static Change of(const Real& x) { return x.stamp == 0 ? none : x.place; }
  static Real scalar(double value, Change change) { return {value, change, change == none ? 0 : tape.stamp}; }

  void add(Change change, double factor) {
    if (change != none) edges_[count_++] = {factor, change, tape.places};
  }

  Change total() const {
    if (count_ == 0) return none;
    if (count_ == 1 && edges_[0].slope == 1) return edges_[0].operand;
    const Place result = tape.places++;
    tape.next += count_;
    if (tape.next >= tape.limit) make_room();
    return result;
  }

 private:
  Edge* edges_ = tape.next;
  std::size_t count_ = 0;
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
    for (Place place = 0; place < steps_.size(); ++place) states_[place] = {change_of(steps_[place]), Sum::none, -0.0};
    states_[output].gradient = 1;
    for (Place place = output + 1; place-- > x_.size();) {
      if (steps_[place].kind == StepOrigin::op) pull_back(place);
    }
    if (std::isnan(faults_)) return std::nullopt;
    std::vector<T> all;
    all.reserve(1 + x_.size());
    all.push_back(Sum::scalar(steps_[output].value, states_[output].change));
    for (Place place = 0; place < x_.size(); ++place)
      all.push_back(Sum::scalar(states_[place].gradient, states_[place].change_of_gradient));
    return all;
  }

 private:
  bool is_constant(Place place) const {
    const ScalarTrace::Entry& step = steps_[place];
    return step.kind == StepOrigin::constant || (step.kind == StepOrigin::op && step.primitive->form == Form::detached);
  }

  /// A product's slope by the other operand. A constant 0 selects.
  double as_factor(Place place) const {
    const double value = steps_[place].value;
    return value == 0 && is_constant(place) ? -0.0 : value + 0.0;
  }

  /// Notes a number that is not finite.
  double checked(double number) {
    faults_ += number * 0;
    return number;
  }

  Change outer_change(const T& outer) const {
    if (outer.stamp != 0 && outer.stamp != tape.stamp) refuse_stale_value();
    return Sum::of(outer);
  }

  void add_term(Sum& sum, Place operand, double slope) {
    if (!is_selected(slope)) sum.add(states_[operand].change, checked(slope));
  }

  Change change_of(const ScalarTrace::Entry& step) {
    if (step.kind == StepOrigin::constant) return Sum::none;
    if (step.kind == StepOrigin::input) return outer_change(x_[step.places[0]]);
    if (step.kind == StepOrigin::outer) return outer_change(trace_.outer_value_as<T>(step));
    const Place a = step.places[0];
    const Place b = step.places[1];
    Sum sum;
    switch (step.primitive->form) {
      case Form::add:
      case Form::subtract:
        sum.add(states_[a].change, 1);
        sum.add(states_[b].change, step.primitive->form == Form::add ? 1 : -1);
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
    return sum.total();
  }

  /// The op's own rule gives the first derivatives, and on duals the second.
  LocalSlopes by_rule(const ScalarTrace::Entry& step) const {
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

  /// `add_curvature` adds the terms that come from second derivatives.
  void pass_on(const State& from, Place operand, double slope, const auto& add_curvature) {
    if (steps_[operand].kind == StepOrigin::constant) return;
    State& to = states_[operand];
    Sum sum;
    sum.add(to.change_of_gradient, 1);
    if (!is_selected(slope)) {
      to.gradient += checked(from.gradient * slope) + 0.0;
      sum.add(from.change_of_gradient, slope);
    }
    add_curvature(sum);
    to.change_of_gradient = sum.total();
  }

  void pull_back(Place place) {
    const State from = states_[place];
    if (is_selected(from.gradient)) return;
    const ScalarTrace::Entry& step = steps_[place];
    const Place a = step.places[0];
    const Place b = step.places[1];
    const auto flat = [](Sum& /*sum*/) {};
    switch (step.primitive->form) {
      case Form::add:
      case Form::subtract:
        pass_on(from, a, 1, flat);
        pass_on(from, b, step.primitive->form == Form::add ? 1 : -1, flat);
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
  double faults_ = 0;  // It becomes NaN.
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
