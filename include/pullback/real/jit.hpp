/// @file
/// @ingroup topic_scalar_derivatives
/// Tracing a scalar function once, and replaying it as machine code.
#pragma once

#include <memory>
#include <pullback/detail/known_containers.hpp>
#include <pullback/detail/signatures.hpp>
#include <pullback/real/derivatives.hpp>

namespace pullback::real {

/// What a jitted function has done so far. Each row of a batch counts as a call.
struct JitStatistics {
  std::int64_t traces = 0;   ///< How many traces were made.
  std::int64_t replays = 0;  ///< Calls that machine code answered.
  std::int64_t taped = 0;    ///< Calls that the tape answered.
};

/// The results for a batch of inputs.
struct Batch {
  Tensor values;  ///< The value of each call, [count].
  Tensor slopes;  ///< The gradient of each call, [count, inputs].
};

namespace inner {

/// The function of one call, with its data. It is given the point, and a span for each tensor among the data.
template <class T>
using WithData = std::function<std::vector<T>(std::span<const T> x, const std::span<const T>* tensors)>;

template <class T>
concept Container = detail::Iterable<const T> &&
    (std::is_array_v<T> || detail::TupleLike<T> || std::ranges::borrowed_range<T> ||
     requires { typename T::allocator_type; });

template <class T>
concept EigenMatrix = requires(const T& matrix) {
  matrix.rows();
  matrix.cols();
  matrix.coeff(0, 0);
};

template <class T>
concept EigenSparseMatrix = EigenMatrix<T> && requires(const T& matrix) {
  matrix.toDense();
  typename T::InnerIterator;
};

/// Whether the entries of a sparse matrix may differ from call to call.
enum class Pattern : std::uint8_t { any, fixed };

enum class Wanted : std::uint8_t { value, gradient, batch, jacobian, jacobian_and_values, hessian };

struct JitCall {
  template <class T>
  void describe(const T& data) {
    if constexpr (std::floating_point<T>) {
      words.push_back(std::bit_cast<std::uint64_t>(static_cast<double>(data)));
    } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
      words.push_back(static_cast<std::uint64_t>(data));
    } else if constexpr ((EigenMatrix<T> || Container<T> || detail::TupleLike<T>)&&!detail::KnownContainer<T>) {
      has_hidden_data = true;
    } else if constexpr (EigenMatrix<T>) {
      describe_matrix(data);
    } else if constexpr (Container<T>) {
      describe(std::distance(std::begin(data), std::end(data)));
      for (const auto& part : data) describe(part);
    } else if constexpr (!std::is_empty_v<T>) {
      static_assert(std::is_aggregate_v<T> || detail::TupleLike<T>,
                    "real::jit cannot see what this argument holds. Pass tensors, numbers, Eigen's matrices, or "
                    "standard containers or plain structs of numbers and matrices");
      std::apply([&](const auto&... members) { (describe(members), ...); }, detail::members_of(data));
    }
  }

  template <class T>
  void describe_matrix(const T& matrix) {
    describe(matrix.rows());
    describe(matrix.cols());
    if constexpr (EigenSparseMatrix<T>) {
      for (std::ptrdiff_t outer = 0; outer < matrix.outerSize(); ++outer) {
        for (typename T::InnerIterator entry(matrix, outer); entry; ++entry) {
          describe(entry.index());
          describe(entry.value());
        }
        describe(-1);  // No index is negative, so this ends the row or column.
      }
    } else {
      for (std::ptrdiff_t j = 0; j < matrix.cols(); ++j) {
        for (std::ptrdiff_t i = 0; i < matrix.rows(); ++i) describe(matrix.coeff(i, j));
      }
    }
  }

  detail::ShortList<std::uint64_t, 64> words;
  bool has_hidden_data = false;  ///< The words do not show all that the data hold, so no trace can be used again.
  detail::ShortList<const Tensor*, 4> tensors;
  WithData<Real> on_tape;
  WithData<Traced> traced;
};

/// The traces of one function. Copies share them.
class Replays {
 public:
  Replays();
  JitStatistics statistics() const;

 protected:
  /// Without a slope, it gives only the value.
  double run(JitCall& call, std::span<const double> x, const std::span<double>* slope) const;
  Batch run(JitCall& call, const Tensor& points) const;
  /// `outputs` gets the values of the function of a Jacobian, unless it is null.
  SparseMatrix matrix(JitCall& call, std::span<const double> x, Wanted wanted, Pattern pattern,
                      const std::span<double>* outputs = nullptr) const;
  void dense_matrix(JitCall& call, std::span<const double> x, std::span<double> outputs, std::span<double> rows) const;

 private:
  class Cache;
  std::shared_ptr<Cache> cache_;
};

}  // namespace inner

/// What `real::jit` returns. Threads may call it at once. Its member `statistics()` gives a `real::JitStatistics`.
///
/// The `data` are the function's further arguments. A `Tensor` among them is read afresh by each replay, and reaches
/// the function as a `std::span<const T>`. Any other is passed as it is, and a trace holds only for the same contents.
/// A container or matrix of your own class may hold more than its elements, so the tape answers for it.
template <class Function>
class Jitted : public inner::Replays {
 public:
  /// @private
  explicit Jitted(Function function) : function_(function) {}

  /// The function's value at `x`, with no derivative.
  template <class... Data>
  double operator()(std::span<const double> x, const Data&... data) const {
    return with_call([&](inner::JitCall& call) { return run(call, x, nullptr); }, data...);
  }

  /// Writes the gradient to `slope`, and returns the value.
  template <class... Data>
  double gradient(std::span<const double> x, std::span<double> slope, const Data&... data) const {
    return with_call([&](inner::JitCall& call) { return run(call, x, &slope); }, data...);
  }

  /// The values and gradients of many calls, on SIMD lanes and threads. `points` is [count, inputs], or [inputs] if all
  /// share one. Each tensor among the data has a row for each call. The results are not tracked.
  template <class... Data>
  Batch gradients(const Tensor& points, const Data&... data) const {
    return with_call([&](inner::JitCall& call) { return run(call, points); }, data...);
  }

  /// The Jacobian in compressed rows. For the same data, the pattern is the same at every point, with a stored 0 where
  /// `max` or the like passes an input over. Only a branch that is taken for the first time can add entries to it.
  template <class... Data>
  SparseMatrix sparse_jacobian(std::span<const double> x, const Data&... data) const {
    return matrix_of(x, inner::Wanted::jacobian, inner::Pattern::fixed, data...);
  }

  /// Writes the function's outputs to `values`, which must be as long, and returns its `sparse_jacobian`.
  template <class... Data>
  SparseMatrix values_and_sparse_jacobian(std::span<const double> x, std::span<double> values,
                                          const Data&... data) const {
    const auto body = [&](inner::JitCall& call) {
      return matrix(call, x, inner::Wanted::jacobian_and_values, inner::Pattern::fixed, &values);
    };
    return with_call(body, data...);
  }

  /// Writes the function's outputs to `values`, and its Jacobian to `rows` a row at a time, as Ceres takes them.
  template <class... Data>
  void values_and_jacobian(std::span<const double> x, std::span<double> values, std::span<double> rows,
                           const Data&... data) const {
    with_call([&](inner::JitCall& call) { dense_matrix(call, x, values, rows); }, data...);
  }

  /// Both triangles of the Hessian in compressed rows, with a pattern that holds as that of `sparse_jacobian` does.
  template <class... Data>
  SparseMatrix sparse_hessian(std::span<const double> x, const Data&... data) const {
    return matrix_of(x, inner::Wanted::hessian, inner::Pattern::fixed, data...);
  }

  /// The matrix [outputs, inputs] of the function's slopes at `x`.
  template <class... Data>
  Tensor jacobian(std::span<const double> x, const Data&... data) const {
    return matrix_of(x, inner::Wanted::jacobian, inner::Pattern::any, data...).dense();
  }

  /// The matrix [inputs, inputs] of the function's second derivatives at `x`.
  template <class... Data>
  Tensor hessian(std::span<const double> x, const Data&... data) const {
    return matrix_of(x, inner::Wanted::hessian, inner::Pattern::any, data...).dense();
  }

 private:
  template <class... Data>
  SparseMatrix matrix_of(std::span<const double> x, inner::Wanted wanted, inner::Pattern pattern,
                         const Data&... data) const {
    return with_call([&](inner::JitCall& call) { return matrix(call, x, wanted, pattern); }, data...);
  }

  template <class T, class Data>
  static decltype(auto) passed(const Data& data, [[maybe_unused]] const std::span<const T>*& next) {
    if constexpr (std::same_as<Data, Tensor>) {
      return *next++;
    } else {
      return data;
    }
  }

  template <class Run, class... Data>
  auto with_call(const Run& body, const Data&... data) const {
    inner::JitCall call;
    call.describe(reinterpret_cast<std::uintptr_t>(&detail::tag_of<Data...>));
    [[maybe_unused]] const auto note = [&]<class T>(const T& one) {
      if constexpr (std::same_as<T, Tensor>) {
        call.tensors.push_back(&one);
      } else {
        call.describe(one);
      }
    };
    (note(data), ...);
    const auto with_data = [&]<class T>(std::span<const T> x, [[maybe_unused]] const std::span<const T>* next) {
      const std::tuple<decltype(passed(data, next))...> in_order{passed(data, next)...};
      return std::apply([&](const auto&... all) { return inner::listed<T>(function_(x, all...)); }, in_order);
    };
    call.on_tape = std::cref(with_data);
    call.traced = std::cref(with_data);
    return body(call);
  }

  Function function_;
};

/// A function that replays the ops of `function` as machine code. Each comparison becomes a guard, and the tape answers
/// a call that fails one. `function` must capture nothing. It is traced again on replays 2, 4, 8 and so on, and a
/// difference throws.
template <class Function>
Jitted<Function> jit(Function function) {
  static_assert(detail::captures_nothing<Function>(),
                "real::jit cannot see a captured value change. Write [] in place of [&] or [=], and pass what the "
                "function needs as further arguments");
  return Jitted<Function>(function);
}

}  // namespace pullback::real
