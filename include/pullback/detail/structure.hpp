/// @file
/// How the transforms and loops take a structure of tensors apart, and put it together again. Not for users.
#pragma once

#include <pullback/detail/jit_arguments.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace pullback::detail {

template <class T>
concept TensorLike = std::convertible_to<const T&, Tensor>;

/// The same value with a tensor in place of each parameter or buffer, alone or in vectors, pairs and tuples.
template <class T>
struct AsTensors {
  static T of(const T& value) { return value; }
};

template <class T>
using WithTensors = decltype(AsTensors<std::remove_cvref_t<T>>::of(std::declval<const std::remove_cvref_t<T>&>()));

template <class T>
WithTensors<T> as_tensors(const T& value) {
  return AsTensors<T>::of(value);
}

template <TensorLike T>
struct AsTensors<T> {
  static Tensor of(const T& value) { return value; }
};

template <class T>
struct AsTensors<std::vector<T>> {
  static std::vector<WithTensors<T>> of(const std::vector<T>& values) {
    std::vector<WithTensors<T>> all;
    for (const T& value : values) all.push_back(as_tensors(value));
    return all;
  }
};

template <class First, class Second>
struct AsTensors<std::pair<First, Second>> {
  static std::pair<WithTensors<First>, WithTensors<Second>> of(const std::pair<First, Second>& both) {
    return {as_tensors(both.first), as_tensors(both.second)};
  }
};

template <class... Parts>
struct AsTensors<std::tuple<Parts...>> {
  static std::tuple<WithTensors<Parts>...> of(const std::tuple<Parts...>& parts) {
    return std::apply([](const auto&... each) { return std::tuple<WithTensors<Parts>...>(as_tensors(each)...); },
                      parts);
  }
};

/// The tensors of a structure that are defined, and all else that it holds.
struct Flattened {
  template <class T>
  explicit Flattened(const T& value) {
    auto visit = [&]<class Part>(const Part& part) {
      static_assert(!JitHandle<Part>, "this structure must hold tensors, not parameters, modules or generators");
      if constexpr (std::same_as<Part, Tensor>) {
        form.push_back(part.defined() ? 1 : 0);
        if (part.defined()) tensors.push_back(part);
      } else {
        form.push_back(part);
      }
    };
    for_each_part(value, visit);
  }

  std::vector<Tensor> tensors;
  PoolVector<std::uint64_t> form;
};

/// Throws unless they differ only in their tensors. `what` names the two.
void check_same_structure(const Flattened& a, const Flattened& b, std::string_view caller, std::string_view what);

/// `like` with other tensors in place of those that are defined. `next` is moved past them.
template <class T>
T rebuilt(T like, const Tensor*& next) {
  auto replace = [&]<class Part>(Part&& part) {
    if constexpr (std::same_as<std::remove_cvref_t<Part>, Tensor>) {
      if (part.defined()) part = *next++;
    }
  };
  for_each_part(like, replace);
  return like;
}

template <class T>
T rebuilt(T like, const std::vector<Tensor>& tensors) {
  const Tensor* next = tensors.data();
  return rebuilt(std::move(like), next);
}

}  // namespace pullback::detail
