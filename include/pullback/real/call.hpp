/// @file
/// @ingroup topic_scalar_bridges
/// Functions of tensors, called from scalar code.
#pragma once

#include <pullback/detail/structure.hpp>
#include <pullback/real/callee.hpp>

namespace pullback::real {
namespace inner {

using OfTensors = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Some scalars in row-major order.
template <class T>
struct Shaped {
  Shape shape;
  std::vector<T> elements;
};

/// The arguments of a function of tensors. The elements of those that vary, end to end, are its point.
struct TensorArguments {
  std::vector<Tensor> tensors;
  std::vector<bool> varies;
};

/// Calls the function. Gives the shape of each result too.
std::pair<CalleePtr, std::vector<Shape>> tensor_callee(const OfTensors& function, const TensorArguments& arguments);

Tensor tensor_of(std::span<const double> numbers, const Shape& shape);

/// Gathers the arguments of one call, and makes it.
template <class T>
class TensorCall {
 public:
  void add(const Tensor& constant) {
    arguments_.tensors.push_back(constant);
    arguments_.varies.push_back(false);
  }

  /// `element(i)` is called for each of `count` in turn, in row-major order.
  void add(const Shape& shape, std::size_t count, const auto& element) {
    const std::size_t first = point_.size();
    point_.resize(first + count);
    const std::span<T> own = std::span(point_).subspan(first);
    for (std::size_t i = 0; i < count; ++i) own[i] = element(i);
    add(tensor_of(numbers_of<T>(own), shape));
    arguments_.varies.back() = std::ranges::any_of(own, [](const T& x) { return stamp_of(x) != 0; });
    if (!arguments_.varies.back()) point_.resize(first);
  }

  template <class Element>
  void add(std::span<const Element> elements, const Shape& shape) {
    add(shape, elements.size(), [&](std::size_t i) { return elements[i]; });
  }

  std::vector<Shaped<T>> run(const OfTensors& function) const {
    const auto [callee, shapes] = tensor_callee(function, arguments_);
    std::vector<T> all = results_of(callee, std::span<const T>(point_));
    std::vector<Shaped<T>> results;
    if (shapes.size() == 1) {
      results.push_back({shapes[0], std::move(all)});
      return results;
    }
    auto next = all.begin();
    for (const Shape& shape : shapes) {
      std::int64_t size = 1;
      for (const std::int64_t extent : shape) size *= extent;
      results.push_back({shape, {next, next + size}});
      next += size;
    }
    return results;
  }

 private:
  TensorArguments arguments_;
  detail::PoolVector<T> point_;
};

/// How `call` takes an argument and gives a result. `eigen.hpp` adds matrices.
template <class Argument>
struct Passing;

template <std::convertible_to<Tensor> Argument>
struct Passing<Argument> {
  using Element = double;
  static void add(auto& call, const Tensor& constant) { call.add(constant); }
};

template <Numbers Argument>
struct Passing<Argument> {
  using Element = CommonOrDouble<Argument>;
  static void add(auto& call, const Element& x) { call.add(std::span(&x, 1), {}); }
};

template <class Range>
concept PlainRange = Numbers<ScalarOf<Range>> && !requires {
  Range::RowsAtCompileTime;
};

template <PlainRange Argument>
struct Passing<Argument> {
  using Element = CommonOrDouble<ScalarOf<Argument>>;
  static void add(auto& call, const Argument& range) {
    const std::vector<Element> elements(std::begin(range), std::end(range));
    call.add(std::span(elements), {elements.size()});
  }
};

/// The first argument that has a type for results decides. Without one, a result is a vector of its elements.
template <class T>
std::vector<T> given_back(Shaped<T> result, std::tuple<>* /*arguments*/) {
  return std::move(result.elements);
}

template <class T, class First, class... Rest>
auto given_back(Shaped<T> result, std::tuple<First, Rest...>* /*arguments*/) {
  if constexpr (requires { Passing<First>::result_from(result); }) {
    return Passing<First>::result_from(result);
  } else {
    return inner::given_back(std::move(result), static_cast<std::tuple<Rest...>*>(nullptr));
  }
}

}  // namespace inner

/// Calls a function of tensors on scalars, as one entry on the tape. Its derivatives are those of its ops.
///
/// An argument may be a scalar, a range of them, an Eigen matrix, or a `Tensor`, which is a constant. The function is
/// given each as a tensor of f64. A result is an `Eigen::MatrixX<T>` if any argument is Eigen's, and otherwise a
/// `std::vector<T>` in row-major order. If the function returns several tensors, as `eigh` does, this gives a
/// `std::vector` of results. Under `real::jit`, the tape answers.
template <class Function, class... Arguments>
auto call(const Function& function, const Arguments&... arguments) {
  using T = inner::CommonOrDouble<typename inner::Passing<Arguments>::Element...>;
  inner::TensorCall<T> gathered;
  (inner::Passing<Arguments>::add(gathered, arguments), ...);
  const auto on_list = [&]<std::size_t... i>(const std::vector<Tensor>& x, std::index_sequence<i...>) {
    return function(x[i]...);
  };
  constexpr std::index_sequence_for<Arguments...> places;
  std::vector<inner::Shaped<T>> results =
      gathered.run([&](const std::vector<Tensor>& x) { return detail::Flattened(on_list(x, places)).tensors; });

  const auto converted = [](inner::Shaped<T>& result) {
    return inner::given_back(std::move(result), static_cast<std::tuple<Arguments...>*>(nullptr));
  };
  if constexpr (std::convertible_to<decltype(on_list({}, places)), Tensor>) {
    return converted(results.at(0));
  } else {
    std::vector<decltype(converted(results[0]))> all;
    for (inner::Shaped<T>& result : results) all.push_back(converted(result));
    return all;
  }
}

}  // namespace pullback::real
