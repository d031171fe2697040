/// @file
/// What both kinds of `jit` need to tell one call from another. Not for users.
#pragma once

#include <algorithm>
#include <array>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/shape.hpp>
#include <span>
#include <tuple>
#include <utility>

namespace pullback {
struct Size2d;
class SparseTensor;
}  // namespace pullback

namespace pullback::detail {

/// Whether a function has no state that could change. A transform of such a function has none.
template <class Function>
constexpr bool captures_nothing() {
  if constexpr (requires { typename Function::Original; }) return captures_nothing<typename Function::Original>();
  return std::is_empty_v<Function> || std::is_function_v<std::remove_pointer_t<Function>>;
}

/// Its address stands for a list of types in a signature.
template <class...>
inline char tag_of = 0;

/// A list that needs no allocation while it is short.
template <class T, std::size_t capacity>
class ShortList {
 public:
  ShortList() {}  // NOLINT(modernize-use-equals-default): that would let braces fill the array with zeros.
  ShortList(const ShortList&) = delete;
  ShortList& operator=(const ShortList&) = delete;
  ~ShortList() {
    if (begin_ != first_.data()) give_back();
  }

  [[gnu::always_inline]] void push_back(T item) {
    if (next_ == end_) [[unlikely]]
      grow();
    *next_++ = item;
  }
  /// Adds `count` items, for the caller to write.
  T* extend(std::size_t count) {
    while (static_cast<std::size_t>(end_ - next_) < count) [[unlikely]] grow();
    return std::exchange(next_, next_ + count);
  }
  std::span<const T> items() const { return {begin_, next_}; }

 private:
  void give_back() { PoolAllocator<T>().deallocate(begin_, static_cast<std::size_t>(end_ - begin_)); }

  [[gnu::noinline]] void grow() {
    const std::size_t larger = 4 * static_cast<std::size_t>(end_ - begin_);
    T* const copy = PoolAllocator<T>().allocate(larger);
    next_ = std::copy(begin_, next_, copy);
    if (begin_ != first_.data()) give_back();
    begin_ = copy;
    end_ = copy + larger;
  }

  std::array<T, capacity> first_;
  T *begin_ = first_.data(), *next_ = begin_, *end_ = begin_ + capacity;
};

template <class T, class... Bases>
concept DerivedFromAny = (std::derived_from<T, Bases> || ...);

template <class T>
concept Nullable = requires(T& one) {
  *one;
  static_cast<bool>(one);
};
template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

/// Its elements are all that it holds, which need not be so of any class with a `begin`.
template <class T>
concept Iterable = std::is_array_v<T> || DerivedFromAny<T, Shape, Axes> ||
    ((TupleLike<T> || !std::is_aggregate_v<T>)&&requires(T& all) {
      typename T::value_type;
      std::begin(all);
      std::end(all);
    });

struct AnyMember {
  template <class T>
  operator T() const;
};

inline constexpr std::size_t most_members = 8;

/// The most initialisers that it takes. It may refuse fewer, where a member has no default.
template <class T, class... Members>
constexpr std::size_t member_count() {
  if constexpr (sizeof...(Members) <= most_members) {
    if (const std::size_t more = member_count<T, Members..., AnyMember>()) return more;
  }
  return requires { T{Members{}...}; }
  ? sizeof...(Members) : 0;
}

/// References to the members of a tuple or a plain struct.
template <class T>
auto members_of(T& whole) {
  using Plain = std::remove_const_t<T>;
  if constexpr (TupleLike<Plain>) {
    return std::apply([](auto&... members) { return std::tie(members...); }, whole);
  } else if constexpr (std::same_as<Plain, Size2d>) {
    return std::tie(whole.height, whole.width);
  } else if constexpr (std::same_as<Plain, SparseTensor>) {
    return Plain::parts_of(whole);
  } else {
    constexpr std::size_t count = std::is_aggregate_v<Plain> ? member_count<Plain>() : 0;
    static_assert(count > 0 && count <= most_members,
                  "jit cannot see what this argument or result holds. Use tensors, parameters, modules, optimizers, "
                  "generators and numbers, or containers or plain structs of up to 8 of them. Or use pb::compile");
    // clang-format off
    if constexpr (count == 1) { auto& [a] = whole; return std::tie(a); }
    else if constexpr (count == 2) { auto& [a, b] = whole; return std::tie(a, b); }
    else if constexpr (count == 3) { auto& [a, b, c] = whole; return std::tie(a, b, c); }
    else if constexpr (count == 4) { auto& [a, b, c, d] = whole; return std::tie(a, b, c, d); }
    else if constexpr (count == 5) { auto& [a, b, c, d, e] = whole; return std::tie(a, b, c, d, e); }
    else if constexpr (count == 6) { auto& [a, b, c, d, e, f] = whole; return std::tie(a, b, c, d, e, f); }
    else if constexpr (count == 7) { auto& [a, b, c, d, e, f, g] = whole; return std::tie(a, b, c, d, e, f, g); }
    else if constexpr (count == 8) { auto& [a, b, c, d, e, f, g, h] = whole; return std::tie(a, b, c, d, e, f, g, h); }
    else return std::tuple<>();
    // clang-format on
  }
}

}  // namespace pullback::detail
