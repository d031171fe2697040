// Limited-memory BFGS (Nocedal, 1980), on all the parameters as one f64 vector.
#include <cmath>
#include <numeric>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "core/op.hpp"
#include "core/settings.hpp"
#include "kernels/float_traps.hpp"
#include "optim/line_search.hpp"
#include "pullback/pullback.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

double dot(const Tensor& a, const Tensor& b) { return matmul(a, b).item(); }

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

std::string Lbfgs::description() const {
  return sentence("Lbfgs(max_iter ", options_.max_iter, ", tolerance_grad ", options_.tolerance_grad,
                  ", tolerance_change ", options_.tolerance_change, ", history_size ", options_.history_size, ")");
}

void Lbfgs::update(Slot& /*slot*/, const Tensor& /*gradient*/) {
  fail("Lbfgs", "it evaluates the loss several times in a step, so call step(closure)");
}

// The two-loop recursion.
Tensor Lbfgs::direction_from(const Tensor& gradient) const {
  Tensor direction = -gradient;
  std::vector<double> shares(history_.size());
  for (std::size_t i = history_.size(); i-- > 0;) {
    shares[i] = dot(history_[i].step, direction) / history_[i].curvature;
    direction -= shares[i] * history_[i].change;
  }
  if (!history_.empty()) direction *= history_.back().curvature / dot(history_.back().change, history_.back().change);
  for (std::size_t i = 0; i < history_.size(); ++i)
    direction += (shares[i] - dot(history_[i].change, direction) / history_[i].curvature) * history_[i].step;
  return direction;
}

Tensor Lbfgs::minimize(const Closure& closure) {
  const Evaluation first = closure();
  const kernels::NoFloatTraps quiet;
  Tensor point = joined(parameters(), &Parameter::value);
  const bool is_narrow = first.loss.dtype() == f32 || std::ranges::count(parameters(), f32, &Parameter::dtype) > 0;
  Trial current{0, first.loss.item(), 0, gradient_in(first, parameters())};
  for (std::int64_t iteration = 0;
       iteration < options_.max_iter && max(abs(current.gradient)).item() > options_.tolerance_grad; ++iteration) {
    const Tensor direction = direction_from(current.gradient);
    current = {0, current.value, dot(current.gradient, direction), current.gradient};
    const double rounding = (is_narrow ? 0x1p-22 : 0x1p-51) * std::abs(current.value);
    std::exception_ptr refusal;
    const auto evaluate = [&](double length) {
      move_to(parameters(), point + length * direction);
      Evaluation there;
      try {
        refusal = nullptr;
        there = closure();
      } catch (const Error&) {
        refusal = std::current_exception();  // The point may lie outside the function's domain.
        return Trial{length, NAN, NAN, {}};
      }
      const Tensor gradient = gradient_in(there, parameters());
      return Trial{length, there.loss.item(), dot(gradient, direction), gradient};
    };
    Trial next = current;
    try {
      if (current.slope < 0)
        next = search_line(evaluate, current,
                           history_.empty() ? lr() * std::min(1.0, 1 / sum(abs(direction)).item()) : lr(), rounding);
      if (refusal && next.length == 0) std::rethrow_exception(refusal);
    } catch (...) {
      move_to(parameters(), point);
      throw;
    }
    const Tensor step = next.length * direction, change = next.gradient - current.gradient;
    move_to(parameters(), next.length == 0 ? point : point += step);
    if (next.length == 0 && !history_.empty()) {
      history_.clear();  // What it remembers has misled it, so it tries the gradient alone.
      continue;
    }
    if (const double curvature = dot(step, change); curvature > 0x1p-52 * norm(step).item() * norm(change).item())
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
