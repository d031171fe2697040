/// @file
/// @ingroup topic_scalar_derivatives
/// Derivatives of functions that are templated on their scalar type.
///
/// A function takes a `std::span<const T>`. `f` returns one scalar, and `g` a `std::vector<T>` or any other range. Each
/// call runs it once. The point `x` is doubles or, inside another such function, that function's own scalars.
#pragma once

#include <functional>
#include <memory>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/real/operators.hpp>
#include <span>
#include <vector>

namespace pullback::real {

/// A matrix in compressed rows. Those of row i are the entries from `row_starts[i]` up to `row_starts[i + 1]`.
struct SparseMatrix {
  std::int64_t rows = 0,                     ///< The number of rows.
      columns = 0;                           ///< The number of columns.
  std::vector<std::int64_t> row_starts;      ///< Where each row starts among the entries, and then their count.
  std::vector<std::int64_t> column_indices;  ///< The column of each entry. They rise within a row.
  std::vector<double> values;                ///< The value of each entry.
  std::int64_t passes = 0;                   ///< How many directions were differentiated to find the entries.

  /// The whole matrix as an f64 tensor [rows, columns], with 0 where nothing is stored.
  Tensor dense() const;
  /// The entries on and below the diagonal, which is how Ipopt takes a Hessian.
  SparseMatrix lower_triangle() const;
  /// Writes a value for each entry of `pattern`, in its order, with 0 where this matrix has none. Throws if the sizes
  /// differ, or if an entry that is not 0 lies outside the pattern.
  void write_values(const SparseMatrix& pattern, std::span<double> into) const;
};

/// What `jvp` returns.
struct ValuesAndTangents {
  std::vector<double> values,  ///< The outputs of the function.
      tangents;                ///< The slope of each output along the direction.
};

namespace inner {

/// Gives this thread a new stamp for one scope, in which the values of other calls are refused.
class TapeScope {
 public:
  TapeScope();
  TapeScope(const TapeScope&) = delete;
  TapeScope& operator=(const TapeScope&) = delete;
  ~TapeScope() { tape = outer_; }

 private:
  Tape outer_;
};

/// Memory from the pool, with nothing in it yet.
template <class T>
struct Block : std::span<T> {
  explicit Block(std::size_t count) : std::span<T>(detail::PoolAllocator<T>().allocate(count), count) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { detail::PoolAllocator<T>().deallocate(this->data(), this->size()); }
};

class Callee;

/// A function with rules of its own, on the tape. Its edges have no slopes, and say only what depends on what: one from
/// each input to a place that stands for them all, and one from that place to each result.
struct TapeCall {
  std::shared_ptr<const Callee> callee;
  std::size_t first_edge, inputs;
};

/// Owns the tape of one call.
class Recording : TapeScope {
 public:
  /// `expected_edges` is how many edges to expect, and is set to what they took.
  Recording(std::span<const double> x, std::size_t& expected_edges);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  std::span<const Real> inputs() const { return {inputs_.data(), inputs_.size()}; }

  /// Returns the value.
  double gradient(const Real& y, std::span<double> slope) const;
  Tensor jacobian(std::span<const Real> y) const;
  void jacobian(std::span<const Real> y, std::span<double> rows) const;
  SparseMatrix sparse_jacobian(std::span<const Real> y) const;
  /// The Jacobian by rows, with −0 where an output does not depend on an input.
  void write_slopes(std::span<const Real> y, std::span<double> rows) const;
  /// A hash of the outputs and of every partial derivative on the tape.
  std::uint64_t digest(std::span<const Real> y) const;
  /// Whether any of those is 0.
  bool has_zero_slope(std::span<const Real> y) const;

  void grow();
  /// A value with these slopes by `x`. One that is −0 is left out.
  Real add_entry(double value, std::span<const Real> x, std::span<const double> slopes);
  std::vector<Real> add_call(const std::shared_ptr<const Callee>& callee, std::span<const Real> x);
  std::span<const TapeCall> calls() const { return calls_; }

 private:
  void make_room_for(std::size_t edges);
  std::span<const Edge> edges_to(std::span<const Real> y) const;

  Block<Real> inputs_;
  Block<Edge> edges_;
  std::vector<TapeCall> calls_;
  std::size_t& expected_edges_;
};

template <class Function>
inline thread_local std::size_t expected_edges_of = 0;

void check_lengths(const char* caller, const char* what, std::size_t length, std::size_t of_x);
void check_room(const char* caller, const char* what, std::size_t count, std::size_t room);
void write_outputs(const char* caller, std::span<const Real> y, std::span<double> values);
Tensor vector_of(std::span<const double> values);

/// One scalar, or the elements of a range.
template <class T, class Result>
std::vector<T> listed(Result&& result) {
  if constexpr (std::same_as<Result, std::vector<T>>) {
    return std::forward<Result>(result);
  } else if constexpr (Numbers<std::remove_cvref_t<Result>>) {
    return {T(result)};
  } else {
    return std::vector<T>(std::begin(result), std::end(result));
  }
}

template <class T>
using VectorFunction = std::function<std::vector<T>(std::span<const T>)>;

template <class T>
VectorFunction<T> on(auto function) {
  return [function](std::span<const T> x) { return listed<T>(function(x)); };
}

/// The values of a function, and then the rows of its Jacobian, as scalars of the call that is under way.
std::vector<Real> values_and_rows(const VectorFunction<Traced>& function, std::span<const Real> x);
std::vector<Dual> values_and_rows(const VectorFunction<Traced>& function, std::span<const Dual> x);
std::vector<Traced> values_and_rows(const VectorFunction<Traced>& function, std::span<const Traced> x);

template <class Range>
using ScalarOf = std::remove_cvref_t<decltype(*std::begin(std::declval<const Range&>()))>;

/// A range of an outer call's scalars.
template <class Range>
concept Nested = Scalar<ScalarOf<Range>>;

/// The function that gives the gradient of `f`.
auto gradient_function(auto& f) {
  return [&f]<class T>(std::span<const T> x) {
    std::vector<T> all = values_and_rows([&](std::span<const Traced> at) { return std::vector{Traced(f(at))}; }, x);
    all.erase(all.begin());
    return all;
  };
}

/// The function that gives the slope of `f` along `v`.
auto slope_function(auto& f, const auto& v) {
  return [&]<class T>(std::span<const T> x) {
    check_lengths("hvp", "the direction", std::size(v), x.size());
    T total = 0;
    for (auto along = std::begin(v); const T& slope : gradient_function(f)(x)) total += slope * *along++;
    return total;
  };
}

}  // namespace inner

/// Writes the gradient of `f` at `x` to `slope`, which must be as long, and returns the value.
template <class Function>
double gradient(Function&& f, std::span<const double> x, std::span<double> slope) {
  inner::Recording recording(x, inner::expected_edges_of<Function>);
  return recording.gradient(f(recording.inputs()), slope);
}

/// The matrix [outputs, inputs] of the slopes of `g`. It takes forward or reverse passes, whichever are fewer.
template <class Function>
Tensor jacobian(Function&& g, std::span<const double> x) {
  inner::Recording recording(x, inner::expected_edges_of<Function>);
  return recording.jacobian(inner::listed<Real>(g(recording.inputs())));
}

/// Writes the outputs of `g` to `values`, and its Jacobian to `rows` a row at a time, as Ceres takes them. Throws
/// unless both have exactly the size for that.
template <class Function>
void values_and_jacobian(Function&& g, std::span<const double> x, std::span<double> values, std::span<double> rows) {
  inner::Recording recording(x, inner::expected_edges_of<Function>);
  const std::vector<Real> y = inner::listed<Real>(g(recording.inputs()));
  inner::write_outputs("values_and_jacobian", y, values);
  recording.jacobian(y, rows);
}

/// The Jacobian of `g` with only the entries that the ops at this point connect. Columns that share no row share a
/// pass.
template <class Function>
SparseMatrix sparse_jacobian(Function&& g, std::span<const double> x) {
  inner::Recording recording(x, inner::expected_edges_of<Function>);
  return recording.sparse_jacobian(inner::listed<Real>(g(recording.inputs())));
}

/// Writes the outputs of `g` to `values`, which must be as long, and returns its `sparse_jacobian`.
template <class Function>
SparseMatrix values_and_sparse_jacobian(Function&& g, std::span<const double> x, std::span<double> values) {
  inner::Recording recording(x, inner::expected_edges_of<Function>);
  const std::vector<Real> y = inner::listed<Real>(g(recording.inputs()));
  inner::write_outputs("values_and_sparse_jacobian", y, values);
  return recording.sparse_jacobian(y);
}

/// The matrix [inputs, inputs] of the second derivatives of `f` at `x`.
template <class Function>
Tensor hessian(Function&& f, std::span<const double> x) {
  return real::jacobian(inner::gradient_function(f), x);
}

/// Both triangles of the Hessian, with only the entries that the ops at this point connect.
template <class Function>
SparseMatrix sparse_hessian(Function&& f, std::span<const double> x) {
  return real::sparse_jacobian(inner::gradient_function(f), x);
}

/// The values of `g` at `x`, and their slopes along `v`, by forward mode. `g` returns one scalar or a range. Its memory
/// does not grow with the ops.
template <class Function>
ValuesAndTangents jvp(Function&& g, std::span<const double> x, std::span<const double> v) {
  inner::check_lengths("jvp", "the direction", v.size(), x.size());
  const inner::TapeScope call;
  std::vector<Dual> inputs;
  inputs.reserve(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) inputs.emplace_back(x[i], v[i] == 0 ? -0.0 : v[i], inner::tape.stamp);
  ValuesAndTangents result;
  for (const Dual& y : inner::listed<Dual>(g(std::span<const Dual>(inputs)))) {
    if (y.stamp != 0 && y.stamp != inner::tape.stamp) inner::refuse_stale_value();
    result.values.push_back(y.number);
    result.tangents.push_back(y.tangent + 0.0);
  }
  return result;
}

/// The Hessian times `v`, by forward over reverse, at a cost that does not grow with the number of inputs.
template <class Function>
Tensor hvp(Function&& f, std::span<const double> x, std::span<const double> v) {
  inner::check_lengths("hvp", "the direction", v.size(), x.size());
  return inner::vector_of(real::jvp(inner::gradient_function(f), x, v).tangents);
}

/// @name Nested calls
/// The results are scalars of the outer call, which differentiates through them. The inner function may capture the
/// outer one's values. A matrix is a vector of rows.
/// @{

/// In a nested call: the value of `f`, with its gradient written to `slope`, as scalars of the outer call.
template <class Function, inner::Nested Point, class T = inner::ScalarOf<Point>>
T gradient(Function&& f, const Point& x, std::span<std::type_identity_t<T>> slope) {
  inner::check_lengths("gradient", "the slope", slope.size(), std::size(x));
  const auto one = [&](std::span<const Traced> at) { return std::vector{Traced(f(at))}; };
  const std::vector<T> all = inner::values_and_rows(one, inner::listed<T>(x));
  std::copy(all.begin() + 1, all.end(), slope.begin());
  return all[0];
}

/// In a nested call: the rows of the Jacobian of `g`, as scalars of the outer call.
template <class Function, inner::Nested Point, class T = inner::ScalarOf<Point>>
std::vector<std::vector<T>> jacobian(Function&& g, const Point& x) {
  const std::vector<T> all = inner::values_and_rows(inner::on<Traced>(std::ref(g)), inner::listed<T>(x));
  const std::ptrdiff_t columns = std::ssize(x), count = std::ssize(all) / (columns + 1);
  std::vector<std::vector<T>> rows;
  for (auto row = all.begin() + count; std::ssize(rows) < count; row += columns) rows.emplace_back(row, row + columns);
  return rows;
}

/// In a nested call: the rows of the Hessian of `f`, as scalars of the outer call.
template <class Function, inner::Nested Point>
auto hessian(Function&& f, const Point& x) {
  return real::jacobian(inner::gradient_function(f), x);
}

/// In a nested call: the Hessian of `f` times `v`, as scalars of the outer call.
template <class Function, inner::Nested Point, class Direction>
auto hvp(Function&& f, const Point& x, const Direction& v) {
  return real::jacobian(inner::slope_function(f, v), x)[0];
}
/// @}

}  // namespace pullback::real
