// Limited-memory BFGS (Nocedal, 1980), on all the parameters as one f64 vector. With bounds, it holds the
// elements that press on one, and searches along a path that is clipped to them.
#include <cmath>
#include <numeric>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "base/float_traps.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"
#include "core/option_checks.hpp"
#include "ops/support/promotion.hpp"
#include "optim/access.hpp"
#include "optim/line_search.hpp"
#include "pullback/pullback.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

double dot(const Tensor& a, const Tensor& b) { return matmul(a, b).item(); }

bool is_curved(double curvature, const Tensor& step, const Tensor& change) {
  return curvature > 0x1p-52 * norm(step).item() * norm(change).item();
}

Tensor joined(const Parameters& parameters, const std::function<Tensor(const Parameter&)>& part_for) {
  std::vector<Tensor> parts;
  for (const Parameter& parameter : parameters)
    parts.push_back(reshape(part_for(parameter).detach().to(f64), {parameter.size()}));
  return concat(parts, 0);
}

/// Frozen parameters are left alone, whatever the history says of them.
void move_to(const Parameters& parameters, const Tensor& point) {
  std::int64_t begin = 0;
  for (const Parameter& parameter : parameters) {
    if (!parameter.frozen())
      parameter.assign(
          reshape(slice(point, 0, begin, begin + parameter.size()), parameter.shape()).to(parameter.dtype()));
    begin += parameter.size();
  }
}

Tensor gradient_in(const Gradients& gradients, const Parameters& parameters) {
  if (std::ranges::none_of(parameters, [&](const Parameter& p) { return gradients.contains(p); })) {
    fail("step", "none of the optimizer's ", parameters.size(), " parameters has a gradient");
  }
  for (const Parameter& parameter : parameters) {
    const Node& node = node_of(Access::value(parameter));
    const GradientTable::Entry* entry = GradientTable::find_entry(gradients, node);
    if (entry != nullptr && entry->is_outdated) refuse_outdated(node, "step");
  }
  return joined(parameters,
                [&](const Parameter& p) { return gradients.contains(p) ? gradients[p] : zeros(p.shape(), f64); });
}

std::int64_t total_size(const Parameters& parameters) {
  std::int64_t size = 0;
  for (const Parameter& parameter : parameters) size += parameter.size();
  return size;
}

/// The bounds of all elements. Without any, it changes nothing.
struct ElementBounds {
  Tensor inside(const Tensor& point) const { return low.defined() ? clip(point, low, high) : point; }
  /// Where a move in this direction would stay inside.
  Tensor allows(const Tensor& point, const Tensor& direction) const {
    return low.defined() ? ((point > low) | (direction > 0)) & ((point < high) | (direction < 0)) : Tensor();
  }
  /// On a bound, a slope may be infinite, as that of a root is at 0. Its sign then says whether to stay or to leave.
  Tensor tamed(const Tensor& point, const Tensor& gradient) const {
    return low.defined() ? where(isinf(gradient) & ((point == low) | (point == high)), sign(gradient), gradient)
                         : gradient;
  }
  static Tensor only(const Tensor& free, const Tensor& x) { return free.defined() ? where(free, x, 0) : x; }

  Tensor low, high;
};

ElementBounds joined_bounds(const Parameters& parameters,
                            const std::map<std::uint64_t, std::pair<Tensor, Tensor>>& given) {
  const auto side = [&](Tensor std::pair<Tensor, Tensor>::*end, double open) {
    return joined(parameters, [&](const Parameter& p) {
      const auto found = given.find(identity_of(p));
      return found != given.end() ? found->second.*end : full(p.shape(), open, f64);
    });
  };
  return {side(&std::pair<Tensor, Tensor>::first, -HUGE_VAL), side(&std::pair<Tensor, Tensor>::second, HUGE_VAL)};
}

/// The loss along one direction from a point.
struct LossAlongLine {
  /// If it throws, the parameters are at the point again.
  Trial search(const Trial& start, double first_length, double rounding) {
    try {
      Trial best = search_line(std::bind_front(&LossAlongLine::at, this), start, first_length, rounding);
      if (refusal && best.length == 0) std::rethrow_exception(refusal);
      return best;
    } catch (...) {
      move_to(parameters, point);
      throw;
    }
  }

  Trial at(double length) {
    const Tensor reached = bounds.inside(point + length * direction);
    move_to(parameters, reached);
    Evaluation there;
    try {
      refusal = nullptr;
      there = closure();
    } catch (const Error&) {
      refusal = std::current_exception();  // The point may lie outside the function's domain.
      return {length, NAN, NAN, {}};
    }
    const Tensor gradient = bounds.tamed(reached, gradient_in(there, parameters));
    return {length, there.loss.item(), dot(gradient, ElementBounds::only(bounds.allows(reached, direction), direction)),
            gradient};
  }

  const Closure& closure;
  const Parameters& parameters;
  const ElementBounds& bounds;
  const Tensor& point;
  const Tensor& direction;
  std::exception_ptr refusal{};
};

}  // namespace

Lbfgs::Lbfgs(const Parameters& parameters, const LbfgsOptions& options)
    : Optimizer(parameters, options.lr), options_(options) {
  check_positive("Lbfgs", "max_iter", options.max_iter);
  check_positive("Lbfgs", "history_size", options.history_size);
  check_not_negative("Lbfgs", "tolerance_grad", options.tolerance_grad);
  check_not_negative("Lbfgs", "tolerance_change", options.tolerance_change);
}

void Lbfgs::add_group(const Parameters& parameters, const GroupOptions& options) {
  if (options.lr || options.weight_decay)
    fail("Lbfgs", "it has one rate and no weight decay, so a group cannot have its own");
  Optimizer::add_group(parameters);
  history_.clear();
}

void Lbfgs::bound(const Parameter& parameter, const Operand& low, const Operand& high) {
  const Node& node = node_of(Access::value(parameter));
  if (!OptimizerAccess::state(*this).has(node.identity()))
    fail("Lbfgs", "it cannot bound ", node, ", which is not among its parameters");
  const auto filled = [&](const Operand& given) {
    const Tensor values = convert(given, parameter.dtype()).detach();
    if (!broadcasts_to(values.shape(), node.shape))
      fail("Lbfgs", "the bound ", node_of(values), " does not broadcast to ", node);
    return broadcast_to(values, node.shape);
  };
  const std::pair ends{filled(low), filled(high)};
  if (all(ends.first <= ends.second).item() == 0)
    fail("Lbfgs", "a lower bound of ", node, " is above its upper one, or is NaN");
  bounds_[node.identity()] = ends;
}

std::string Lbfgs::description() const {
  return sentence("Lbfgs(max_iter ", options_.max_iter, ", tolerance_grad ", options_.tolerance_grad,
                  ", tolerance_change ", options_.tolerance_change, ", history_size ", options_.history_size, ")");
}

void Lbfgs::update(Slot& /*slot*/, const Tensor& /*gradient*/) {
  fail("Lbfgs", "it evaluates the loss several times in a step, so call step(closure)");
}

// The two-loop recursion.
Tensor Lbfgs::direction_from(const Tensor& gradient, const Tensor& free) const {
  std::deque<Pair> reduced;
  const bool holds_any = free.defined() && all(free).item() == 0;
  for (std::size_t i = 0; holds_any && i < history_.size(); ++i) {
    const Tensor step = ElementBounds::only(free, history_[i].step);
    const Tensor change = ElementBounds::only(free, history_[i].change);
    if (const double curvature = dot(step, change); is_curved(curvature, step, change))
      reduced.push_back({step, change, curvature});
  }
  const std::deque<Pair>& pairs = holds_any ? reduced : history_;
  Tensor direction = ElementBounds::only(free, -gradient);
  std::vector<double> shares(pairs.size());
  for (std::size_t i = pairs.size(); i-- > 0;) {
    shares[i] = dot(pairs[i].step, direction) / pairs[i].curvature;
    direction -= shares[i] * pairs[i].change;
  }
  if (!pairs.empty()) direction *= pairs.back().curvature / dot(pairs.back().change, pairs.back().change);
  for (std::size_t i = 0; i < pairs.size(); ++i)
    direction += (shares[i] - dot(pairs[i].change, direction) / pairs[i].curvature) * pairs[i].step;
  return direction;
}

Tensor Lbfgs::minimize(const Closure& closure) {
  ElementBounds bounds;
  if (!bounds_.empty()) {
    bounds = joined_bounds(parameters(), bounds_);
    move_to(parameters(), bounds.inside(joined(parameters(), &Parameter::value)));
  }
  const Evaluation first = closure();
  const kernels::NoFloatTraps quiet;
  Tensor point = joined(parameters(), &Parameter::value);
  const bool is_narrow = first.loss.dtype() == f32 || std::ranges::count(parameters(), f32, &Parameter::dtype) > 0;
  Trial current{0, first.loss.item(), 0, bounds.tamed(point, gradient_in(first, parameters()))};
  for (std::int64_t iteration = 0; iteration < options_.max_iter; ++iteration) {
    const Tensor free = bounds.allows(point, -current.gradient);
    if (!(max(abs(ElementBounds::only(free, current.gradient))).item() > options_.tolerance_grad)) break;
    const Tensor wanted = direction_from(current.gradient, free);
    const Tensor direction = ElementBounds::only(bounds.allows(point, wanted), wanted);
    current = {0, current.value, dot(current.gradient, direction), current.gradient};
    const double rounding = (is_narrow ? 0x1p-22 : 0x1p-51) * std::abs(current.value);
    const double first_length = history_.empty() ? lr() * std::min(1.0, 1 / sum(abs(direction)).item()) : lr();
    LossAlongLine line{closure, parameters(), bounds, point, direction};
    const Trial next = current.slope < 0 ? line.search(current, first_length, rounding) : current;
    const Tensor reached = next.length == 0 ? point : bounds.inside(point + next.length * direction);
    const Tensor step = bounds_.empty() ? next.length * direction : reached - point;
    const Tensor change = next.gradient - current.gradient;
    point = reached;
    move_to(parameters(), point);
    if (next.length == 0 && !history_.empty()) {
      history_.clear();  // What it remembers has misled it, so it tries the gradient alone.
      continue;
    }
    if (const double curvature = dot(step, change); is_curved(curvature, step, change))
      history_.push_back({step, change, curvature});
    if (std::ssize(history_) > options_.history_size) history_.pop_front();
    // Where rounding hides the gain, the slopes give it.
    const double gain = std::abs(current.value - next.value) > rounding
                            ? current.value - next.value
                            : -next.length * (current.slope + next.slope) / 2;
    current = next;
    if (!(gain > options_.tolerance_change && max(abs(step)).item() > options_.tolerance_change)) break;
  }
  return first.loss;
}

State Lbfgs::state() const {
  State state = Optimizer::state();
  for (const auto& [name, part] : {std::pair{"steps", &Pair::step}, {"changes", &Pair::change}}) {
    std::vector<Tensor> rows;
    for (const Pair& pair : history_) rows.push_back(pair.*part);
    state[name] = rows.empty() ? zeros({0, total_size(parameters())}, f64) : stack(rows);
  }
  return state;
}

void Lbfgs::load_state(const State& state) {
  // With a history as long as the one given, the usual check of names and shapes applies.
  const auto steps = state.find("steps");
  const std::int64_t size = total_size(parameters());
  const bool fits = steps != state.end() && steps->second.rank() == 2 && steps->second.shape()[1] == size && size > 0;
  const Tensor zero = zeros({size}, f64);
  std::deque<Pair> old = std::exchange(
      history_, std::deque<Pair>(fits ? static_cast<std::size_t>(steps->second.shape()[0]) : 0, {zero, zero, 0}));
  try {
    Optimizer::load_state(state);
  } catch (...) {
    history_ = std::move(old);
    throw;
  }
  // The state may list the parameters in another order.
  const std::vector<std::size_t> places = places_in(state);
  std::vector<std::int64_t> starts(places.size() + 1);
  for (std::size_t i = 0; i < places.size(); ++i) starts[places[i] + 1] = parameters()[i].size();
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (std::size_t i = 0; i < history_.size(); ++i) {
    const auto row = [&](const char* name) {
      const Tensor saved = reshape(slice(state.at(name).detach(), 0, i, i + 1), {size});
      std::vector<Tensor> parts;
      for (const std::size_t place : places) parts.push_back(slice(saved, 0, starts[place], starts[place + 1]));
      return concat(parts, 0);
    };
    history_[i] = {row("steps"), row("changes"), dot(row("steps"), row("changes"))};
  }
}

}  // namespace pullback::optim
