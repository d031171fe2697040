// Calls with rules of their own, on each type of scalar.
#include "real/sweeps.hpp"
#include "real/trace.hpp"

namespace pullback::real::inner {
namespace {

/// Whether any is no constant. Throws for one of another call.
template <class T>
bool has_variable(std::span<const T> x) {
  Stamp stamps = 0;
  for (const T& input : x) stamps |= input.stamp;
  if (stamps != 0 && stamps != tape.stamp) refuse_stale_value();
  return stamps != 0;
}

template <class T>
std::vector<T> constant_results(const Callee& callee) {
  return {callee.values.begin(), callee.values.end()};
}

}  // namespace

void sweep_call(Way way, const TapeCall& call, std::span<const Edge> edges, double* values, std::size_t width) {
  const std::span inputs = edges.subspan(call.first_edge, call.inputs);
  const std::size_t first_result = inputs[0].result + 1;
  detail::PoolVector<double> of_x(inputs.size());
  detail::PoolVector<double> of_y(call.callee->values.size());
  for (std::size_t lane = 0; lane < width; ++lane) {
    const auto at = [&](std::size_t place) -> double& { return values[place * width + lane]; };
    if (way == Way::forward) {
      for (std::size_t i = 0; i < of_x.size(); ++i) of_x[i] = inputs[i].operand == 0 ? -0.0 : at(inputs[i].operand);
      if (std::ranges::all_of(of_x, is_selected)) continue;
      std::ranges::fill(of_y, -0.0);
      call.callee->push(of_x, of_y);
      for (std::size_t i = 0; i < of_y.size(); ++i) at(first_result + i) += of_y[i];
    } else {
      for (std::size_t i = 0; i < of_y.size(); ++i) of_y[i] = at(first_result + i);
      if (std::ranges::all_of(of_y, is_selected)) continue;
      std::ranges::fill(of_x, -0.0);
      call.callee->pull(of_y, of_x);
      for (std::size_t i = 0; i < of_x.size(); ++i) at(inputs[i].operand) += of_x[i];
    }
  }
}

std::vector<Real> results_of(const CalleePtr& callee, std::span<const Real> x) {
  return has_variable(x) ? tape.recording->add_call(callee, x) : constant_results<Real>(*callee);
}

std::vector<Dual> results_of(const CalleePtr& callee, std::span<const Dual> x) {
  std::vector<Dual> y = constant_results<Dual>(*callee);
  if (!has_variable(x)) return y;
  detail::PoolVector<double> of_x(x.size());
  std::ranges::transform(x, of_x.begin(), &Dual::tangent);
  detail::PoolVector<double> of_y(y.size(), -0.0);
  if (!std::ranges::all_of(of_x, is_selected)) callee->push(of_x, of_y);
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = {y[i].number, of_y[i], tape.stamp};
  return y;
}

std::vector<Traced> results_of(const CalleePtr& callee, std::span<const Traced> x) {
  return std::ranges::any_of(x, &Traced::stamp) ? ScalarTrace::current().add_call(callee, x)
                                                : constant_results<Traced>(*callee);
}

void note_unguarded_read() { ScalarTrace::current().is_replayable = false; }

}  // namespace pullback::real::inner
