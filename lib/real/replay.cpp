#include "real/replay.hpp"

namespace pullback::real::inner {
namespace {

/// Longer code would come from memory as slowly as the tape does.
constexpr std::size_t most_steps = 4'000'000;

std::vector<Traced> call_in(const ScalarTrace& trace, const JitCall& call, const Inputs& inputs) {
  return inputs.call(call.traced, trace.inputs().first(inputs.point_size()),
                     trace.inputs().subspan(inputs.point_size()));
}

/// Appends the entries of the Jacobian, with a reverse pass for each row.
SparseMatrix by_rows(ScalarTrace& trace, std::span<const Traced> y, std::size_t columns, std::vector<Traced>& entries) {
  SparseMatrix pattern{std::ssize(y), static_cast<std::int64_t>(columns), {0}, {}, {}, std::ssize(y)};
  for (const Traced& output : y) {
    std::vector<Traced> row;
    trace.differentiate(output, 0, columns, row);
    for (std::int64_t j = 0; const Traced& entry : row) {
      if (!is_unreached(entry)) {
        entries.push_back(entry);
        pattern.column_indices.push_back(j);
      }
      ++j;
    }
    pattern.row_starts.push_back(std::ssize(pattern.column_indices));
  }
  return pattern;
}

}  // namespace

std::uint64_t Replay::digest_at(const JitCall& call, const Inputs& inputs, std::span<const double> numbers) {
  ScalarTrace trace(numbers);
  return trace.digest(call_in(trace, call, inputs));
}

SparseMatrix Replay::pattern_at(const JitCall& call, const Inputs& inputs, Wanted wanted) {
  ScalarTrace trace(inputs.row(0));
  const std::vector<Traced> y = call_in(trace, call, inputs);
  if (is_jacobian(wanted)) return trace.jacobian_pattern(y, inputs.point_size());
  std::vector<Traced> slopes;
  trace.differentiate(only(y), 0, inputs.point_size(), slopes);
  return trace.jacobian_pattern(slopes, inputs.point_size());
}

Replay::Replay(const JitCall& call, const Inputs& inputs, Wanted wanted)
    : signature(call.words.items().begin(), call.words.items().end()),
      gives_values(wanted == Wanted::jacobian_and_values),
      traced_at_(inputs.row(0)) {
  ScalarTrace trace(traced_at_);
  std::vector<Traced> y = call_in(trace, call, inputs);
  digest_ = trace.digest(y);
  std::vector<Traced> results{is_jacobian(wanted) ? Traced(0) : only(y)};
  if (trace.steps.size() > most_steps || !trace.is_replayable) return;
  const auto first_of_slopes = static_cast<Place>(trace.steps.size());
  const std::size_t columns = inputs.point_size();
  if (wanted == Wanted::gradient || wanted == Wanted::batch) trace.differentiate(only(y), 0, columns, results);
  if (wanted == Wanted::hessian) {
    y.clear();
    trace.differentiate(results[0], 0, columns, y);
    if (!trace.is_replayable) return;
  }
  if (wanted == Wanted::hessian || is_jacobian(wanted)) {
    const bool is_wide = y.size() < columns && y.size() * trace.steps.size() <= most_steps;
    std::optional<SparseMatrix> found =
        is_wide ? by_rows(trace, y, columns, results) : trace.differentiate_forward(y, columns, most_steps, results);
    if (!found || !trace.is_replayable) return;
    found->values.resize(found->column_indices.size());
    pattern = std::make_shared<const SparseMatrix>(std::move(*found));
    if (gives_values) results.insert(results.end(), y.begin(), y.end());
  }
  if (!trace.is_replayable) return;  // A rule has made a call.
  narrow_ = Routine::of(trace, results, first_of_slopes, Routine::narrow);
  if (wanted == Wanted::batch) wide_ = Routine::of(trace, results, first_of_slopes, Routine::wide);
}

}  // namespace pullback::real::inner
