// A `Traced` value is the place of a step in this thread's trace, or a constant, which gets a step only when an op
// reads it. A derivative is more steps of the same trace, made by the ops' rules on `Traced` values, so it can be
// differentiated again or lowered with the rest. A gradient that nothing has reached is the constant −0, and takes no
// step. Each comparison that C++ code acts on leaves a guard, and the trace holds wherever all its guards do.
#include "real/trace.hpp"

#include <pullback/creation.hpp>

#include "base/float_traps.hpp"
#include "base/system.hpp"
#include "core/failure.hpp"
#include "core/op.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "real/pattern.hpp"

namespace pullback::real {
namespace inner {
namespace {

using Origin = ScalarTrace::Entry::Origin;

constinit thread_local ScalarTrace* current_trace = nullptr;

bool is_constant(const Traced& x, double value) { return x.stamp == 0 && x.number == value; }

void accumulate(Traced& total, const Traced& part) {
  if (!is_unreached(part)) total = is_unreached(total) ? part : total + part;
}

}  // namespace

ScalarTrace::ScalarTrace(std::span<const double> x, bool is_nested) : stamp_(new_stamp()), is_nested_(is_nested) {
  steps.reserve(2 * x.size() + 2048);
  inputs_.reserve(x.size());
  for (const double value : x) inputs_.push_back(add(value, Origin::input, {static_cast<Place>(inputs_.size())}));
  outer_ = std::exchange(current_trace, this);
}

ScalarTrace::~ScalarTrace() { current_trace = outer_; }

bool ScalarTrace::is_under_way() { return current_trace != nullptr; }

ScalarTrace& ScalarTrace::current() {
  if (current_trace == nullptr) refuse_stale_value();
  return *current_trace;
}

void ScalarTrace::refuse_length() { detail::fail("Real", "one call can trace at most ", UINT32_MAX, " ops"); }

Traced ScalarTrace::at(Place place) const {
  return steps[place].kind == Origin::constant ? Traced(steps[place].value) : Traced(steps[place].value, place, stamp_);
}

std::vector<Traced> ScalarTrace::add_call(const CalleePtr& callee, std::span<const Traced> x) {
  Invocation call{callee, {}, 0};
  for (const Traced& input : x) call.inputs.push_back(place_of(input));
  const auto number = static_cast<Place>(calls.size());
  call.entry = add(0, Origin::call, {number}).place;
  calls.push_back(std::move(call));
  is_replayable = false;
  std::vector<Traced> y;
  for (const double value : callee->values) y.push_back(add(value, Origin::call_result, {number}));
  return y;
}

void ScalarTrace::differentiate_call(const Invocation& call, Place first, std::span<Traced> of) {
  const std::size_t count = call.callee->values.size();
  std::vector<Traced> y;
  std::vector<Traced> of_y;
  for (Place place = call.entry + 1; y.size() < count; ++place) {
    y.push_back(at(place));
    of_y.push_back(place - first < of.size() ? of[place - first] : -0.0);
  }
  if (std::ranges::all_of(of_y, is_unreached)) return;
  std::vector<Traced> x;
  for (const Place input : call.inputs) x.push_back(at(input));
  const std::vector<Traced> of_x = call.callee->traced_pull(x, y, of_y);
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i].stamp != 0 && call.inputs[i] >= first) accumulate(of[call.inputs[i] - first], of_x[i]);
  }
}

void ScalarTrace::add_edges_of_call(Place place, detail::PoolVector<Edge>& edges) const {
  const Invocation& call = calls[steps[place].places[0]];
  if (place != call.entry) return edges.push_back({0, call.entry + 1, place + 1});
  for (const Place input : call.inputs) edges.push_back({0, input + 1, place + 1});
}

Traced ScalarTrace::outer_value(std::variant<Real, Dual> value) {
  if (!is_nested_) refuse_stale_value();
  outer_values.push_back(value);
  const double number = std::visit([](const auto& x) { return x.number; }, value);
  return add(number, Origin::outer, {static_cast<Place>(outer_values.size() - 1)});
}

void ScalarTrace::for_each_slope(Place place, const auto& visit) {
  const Entry step = steps[place];
  std::array<Traced, 3> operands;
  Rule<Traced> rule{0, operands.data(), at(place), 0, 0};
  for (std::size_t i = 0; i < step.operands().size(); ++i) {
    operands[i] = at(step.places[i]);
    const Primitive* const maker = steps[step.places[i]].primitive;
    if (operands[i].stamp == 0 || (maker != nullptr && maker->form == Form::detached)) rule.constants |= 1U << i;
  }
  const auto pull = [&](const Traced& g) {
    rule.g = g;
    return step.primitive->rule(rule);
  };
  for (; rule.wanted < step.operands().size(); ++rule.wanted) {
    if (!rule.is_constant(rule.wanted)) visit(step.places[rule.wanted], pull);
  }
}

std::optional<SparseMatrix> ScalarTrace::differentiate_forward(std::span<const Traced> y, std::size_t count,
                                                               std::size_t most, std::vector<Traced>& entries) {
  const kernels::NoFloatTraps masked;
  detail::PoolVector<Place> outputs;
  for (const Traced& output : y) outputs.push_back(place_of(output));
  const detail::PoolVector<std::uint8_t> uses = uses_for(outputs);
  // Each step's tangents lie together, in the order of their inputs.
  using Tangent = std::pair<std::size_t, Traced>;
  detail::PoolVector<Tangent> tangents, parts;
  detail::PoolVector<std::size_t> starts{0};
  const auto tangents_of = [&](Place place) {
    return std::span(tangents).subspan(starts[place], starts[place + 1] - starts[place]);
  };
  for (Place place = 0; place < uses.size(); starts.push_back(tangents.size()), ++place) {
    if (place < count) tangents.emplace_back(place, 1);
    if (uses[place] == 0) continue;
    parts.clear();
    for_each_slope(place, [&](Place operand, const auto& pull) {
      const std::ptrdiff_t before = std::ssize(parts);
      for (const auto& [input, tangent] : tangents_of(operand)) parts.emplace_back(input, pull(tangent));
      std::ranges::inplace_merge(parts, parts.begin() + before, {}, &Tangent::first);
    });
    for (const auto& [input, part] : parts) {
      if (is_unreached(part)) continue;
      if (tangents.size() == starts.back() || tangents.back().first != input) tangents.emplace_back(input, -0.0);
      accumulate(tangents.back().second, part);
    }
    if (std::max(steps.size(), tangents.size()) > most) return std::nullopt;
  }
  SparseMatrix pattern{std::ssize(y), static_cast<std::int64_t>(count), {0}, {}, {}, 1};
  for (const Place output : outputs) {
    for (const auto& [input, tangent] : tangents_of(output)) {
      pattern.column_indices.push_back(static_cast<std::int64_t>(input));
      entries.push_back(tangent);
    }
    pattern.row_starts.push_back(std::ssize(pattern.column_indices));
  }
  return pattern;
}

SparseMatrix ScalarTrace::jacobian_pattern(std::span<const Traced> y, std::size_t count) {
  const kernels::NoFloatTraps masked;
  detail::PoolVector<Place> outputs;
  for (const Traced& output : y) outputs.push_back(place_of(output));
  const detail::PoolVector<std::uint8_t> uses = uses_for(outputs);
  // A tape keeps place 0 for constants, so its places are one higher.
  detail::PoolVector<Edge> edges;
  for (Place place = 0; place < uses.size(); ++place) {
    if (uses[place] == 0) continue;
    if (steps[place].kind == Origin::call || steps[place].kind == Origin::call_result) add_edges_of_call(place, edges);
    for_each_slope(place, [&](Place operand, const auto& pull) {
      if (!is_unreached(pull(1))) edges.push_back({0, operand + 1, place + 1});
    });
    steps.resize(uses.size());  // The slopes themselves are not wanted.
  }
  for (Place& output : outputs) ++output;
  return find_pattern(edges, uses.size() + 1, count, outputs);
}

void ScalarTrace::differentiate(const Traced& y, Place first, std::size_t count, std::vector<Traced>& gradients) {
  const kernels::NoFloatTraps masked;
  const Place last = place_of(y);
  detail::PoolVector<Traced> of(std::max<std::size_t>(last + 1, first + count) - first, -0.0);
  if (last >= first) of[last - first] = 1;
  for (std::size_t place = last + 1; place-- > first + count;) {
    // A copy, since the rule may add calls.
    if (steps[place].kind == Origin::call) differentiate_call(Invocation(calls[steps[place].places[0]]), first, of);
    const Traced g = of[place - first];
    if (is_unreached(g)) continue;
    for_each_slope(static_cast<Place>(place), [&](Place operand, const auto& pull) {
      if (operand >= first) accumulate(of[operand - first], pull(g));
    });
  }
  gradients.insert(gradients.end(), of.begin(), of.begin() + static_cast<std::ptrdiff_t>(count));
}

detail::PoolVector<std::uint8_t> ScalarTrace::uses_for(std::span<const Place> roots) const {
  detail::PoolVector<std::uint8_t> uses(steps.size());
  const auto use = [&](Place place) { uses[place] = uses[place] == 0 ? 1 : 2; };
  std::ranges::for_each(roots, use);
  for (std::size_t place = steps.size(); place-- > 0;) {
    if (uses[place] == 0) continue;
    const Entry& step = steps[place];
    std::ranges::for_each(step.operands(), use);
    if (step.kind == Origin::call_result) use(calls[step.places[0]].entry);
    if (step.kind == Origin::call) std::ranges::for_each(calls[step.places[0]].inputs, use);
  }
  return uses;
}

Traced trace(const Primitive& primitive, const Traced* x, double value) {
  const std::size_t arity = primitive.arity;
  const Stamp stamps = x[0].stamp | x[arity / 2].stamp | x[arity - 1].stamp;
  if (stamps == 0) return value;
  if (primitive.form == Form::choice && x[0].stamp == 0) return x[x[0].number != 0 ? 1 : 2];
  if (primitive.form == Form::multiply && (is_constant(x[0], 1) || is_constant(x[1], 1)))
    return x[x[0].stamp == 0 ? 1 : 0];
  ScalarTrace& into = ScalarTrace::current();
  const Place a = into.place_of(x[0]);
  const Place b = arity > 1 ? into.place_of(x[1]) : 0;
  const Place c = arity > 2 ? into.place_of(x[2]) : 0;
  return into.add(value, Origin::op, {a, b, c}, &primitive);
}

const Traced& kept(const Traced& x) { return ScalarTrace::current().kept_values.emplace_front(x); }

bool guard(const Traced& truth) {
  if (truth.stamp != 0) ScalarTrace::current().guards.push_back({truth.place, truth.number != 0});
  return truth.number != 0;
}

std::uint64_t ScalarTrace::digest(std::span<const Traced> results) {
  std::uint64_t hash = 0;
  const auto mix = [&](std::uint64_t word) { hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15U, 29); };
  for (const Traced& y : results) mix(place_of(y));
  for (const Entry& step : steps) {
    mix(step.kind == Entry::Origin::constant ? std::bit_cast<std::uint64_t>(step.value)
                                             : reinterpret_cast<std::uintptr_t>(step.primitive));
    std::ranges::for_each(step.places, mix);
  }
  for (const Guard& guard : guards) mix(std::uint64_t{guard.truth} << 1U | (guard.holds ? 1U : 0U));
  return hash;
}

const detail::Op* find_op(Tensor (*on_tensors)(const Tensor* x), std::size_t arity) {
  const detail::ModeScope plain({});
  const std::vector<Tensor> x(arity, variable(scalar(1)));
  const Tensor result = on_tensors(x.data());
  return result.defined() ? detail::node_of(result).op : nullptr;
}

double run_kernel(const detail::Op* op, const Plain* x, std::size_t arity) {
  const kernels::NoFloatTraps masked;
  std::array<const void*, 3> operands{};
  for (std::size_t i = 0; i < arity; ++i) operands[i] = &x[i].number;
  double result = 0;
  detail::loop_of(*op, f64)(operands.data(), 0, &result, 1);
  return result;
}

}  // namespace inner

Traced::Traced(const Real& outer)
    : Traced(outer.stamp == 0 ? outer.number : inner::ScalarTrace::current().outer_value(outer)) {}
Traced::Traced(const Dual& outer)
    : Traced(outer.stamp == 0 ? outer.number : inner::ScalarTrace::current().outer_value(outer)) {}

double inner::log_gamma(double x) { return os::log_gamma(x); }

double Traced::read(Part part) const {
  if (part == Part::truth) return *this != 0 ? 1 : 0;
  const Traced seen = part == Part::whole ? trunc(*this) : *this;
  if (seen.stamp == 0) return seen.number;
  auto& guards = inner::ScalarTrace::current().guards;
  const std::size_t first = guards.size();
  // Each test leaves a guard.
  if (!isnan(seen) && seen == seen.number && seen.number == 0 && part == Part::all) signbit(seen);
  for (inner::ScalarTrace::Guard& guard : std::span(guards).subspan(first)) guard.is_read = true;
  return seen.number;
}

}  // namespace pullback::real
