/// @file
/// How `jit` takes arguments and results apart. Not for users.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <pullback/detail/known_containers.hpp>
#include <pullback/detail/signatures.hpp>
#include <pullback/gradients.hpp>
#include <pullback/nn/activation.hpp>
#include <pullback/ops/convolution.hpp>
#include <pullback/optim.hpp>
#include <span>
#include <string_view>
#include <tuple>

namespace pullback::detail {

/// One call's signature, and what a replay reads from the arguments.
struct JitArguments {
  void operator()(std::uint64_t word) { words.push_back(word); }
  void operator()(const Tensor& tensor);
  void operator()(const Parameter& parameter);
  void operator()(const nn::Buffer& buffer);
  void operator()(const nn::Generator& generator);
  template <std::derived_from<nn::Module> Kind>
  void operator()(const Kind& module) {
    describe(module, declared_class<Kind>);
  }
  void operator()(const nn::Activation& activation);
  void operator()(const optim::Optimizer& optimizer);
  void operator()(optim::Optimizer& optimizer);
  void operator()(const Rng& rng);
  void operator()(Rng& rng);

  /// Adds a module's parts and modes, and the bytes of its C++ object and of its descendants'.
  void describe(const nn::Module& module, const DeclaredClass& declared);
  bool has_same_words(const JitArguments& other) const {
    return std::ranges::equal(words.items(), other.words.items());
  }

  ShortList<std::uint64_t, 256> words;
  ShortList<Node*, 32> tensors;            ///< Null for undefined.
  ShortList<std::uint64_t, 2> changeable;  ///< The serial numbers of the optimizers that it may step.
  ShortList<Rng*, 2> generators;
  bool has_users_module = false;  ///< A call may change its members.
  /// If the words leave out something that the function can reach, this says what. It follows "since the function".
  const char* incomplete_because = nullptr;
};

/// What a traced call returned. `form` is the whole of it, with undefined tensors for `tensors`.
struct JitResults {
  PoolVector<Tensor> tensors;
  PoolVector<std::uint64_t> words;
  std::shared_ptr<const void> form;
  bool changed_members = false;  ///< Of a module among the arguments.
};

void for_each_part_of(const Gradients& gradients, const std::function<void(std::uint64_t)>& word,
                      const std::function<void(Tensor&)>& tensor);

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

/// Its identity counts, and a trace is given the thing itself.
template <class T>
concept JitHandle =
    DerivedFromAny<T, Parameter, nn::Buffer, nn::Generator, nn::Module, nn::Activation, optim::Optimizer, Rng>;

/// Whether a copy of a struct or tuple has members of its own, in which stand-ins can be put.
template <class T>
constexpr bool owns_members() {
  if constexpr (TupleLike<T>) {
    return []<std::size_t... i>(std::index_sequence<i...>) {
      return !(std::is_reference_v<std::tuple_element_t<i, T>> || ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return std::is_move_assignable_v<T>;
  }
}

template <class T>
constexpr bool holds_tensors() {
  if constexpr (DerivedFromAny<T, Tensor, Gradients>) {
    return true;
  } else if constexpr (JitHandle<T> || std::is_scalar_v<T> || std::is_function_v<T> || std::is_empty_v<T> ||
                       OneOf<T, Index, std::vector<bool>>) {
    return false;
  } else if constexpr (Iterable<T>) {
    return holds_tensors<std::remove_cvref_t<decltype(*std::begin(std::declval<const T&>()))>>();
  } else if constexpr (Nullable<T>) {
    return holds_tensors<std::remove_cvref_t<decltype(*std::declval<T&>())>>();
  } else if constexpr (!std::same_as<std::unwrap_reference_t<T>, T>) {
    return holds_tensors<std::remove_cvref_t<std::unwrap_reference_t<T>>>();
  } else {
    constexpr bool holds = []<class... Members>(std::tuple<Members&...>*) {
      return (holds_tensors<std::remove_const_t<Members>>() || ...);
    }(static_cast<decltype(members_of(std::declval<T&>()))*>(nullptr));
    static_assert(!holds || owns_members<T>(),
                  "for jit, a struct or tuple with a tensor in it must have no reference or const members");
    return holds;
  }
}

/// Whether a class is taken apart as one that we know, but may have members beyond that one's.
template <class T>
constexpr bool may_hide_members() {
  if constexpr (DerivedFromAny<T, nn::Module, optim::Optimizer> || !std::is_class_v<T> || std::is_empty_v<T>) {
    return false;
  } else if constexpr (JitHandle<T> || DerivedFromAny<T, Tensor, Gradients, Shape, Axes>) {
    return !OneOf<T, Tensor, Parameter, nn::Buffer, nn::Generator, nn::Activation, Rng, Gradients, Evaluation, Shape,
                  Axes>;
  } else {
    return (Iterable<T> || Nullable<T> || TupleLike<T>)&&!KnownContainer<T>;
  }
}

/// Ends any trace, so that the function is called each time and sees those members as they are.
void give_up_on_hidden_members();

/// Shows `visit` each tensor and handle in `value`, and as words all else that it holds.
template <class T, class Visit>
void for_each_part(T& value, Visit& visit) {
  using Plain = std::remove_const_t<T>;
  const auto word = [&](auto number) { visit(static_cast<std::uint64_t>(number)); };
  if constexpr (may_hide_members<Plain>()) give_up_on_hidden_members();
  if constexpr (std::same_as<Plain, Tensor> || JitHandle<Plain>) {
    visit(value);
  } else if constexpr (std::derived_from<Plain, Gradients>) {
    for_each_part_of(value, word, [&](Tensor& tensor) { visit(tensor); });
    if constexpr (std::same_as<Plain, Evaluation>) visit(value.loss);
  } else if constexpr (std::floating_point<Plain>) {
    word(std::bit_cast<std::uint64_t>(static_cast<double>(value)));
  } else if constexpr (std::integral<Plain> || std::is_enum_v<Plain> || std::same_as<Plain, Index>) {
    word(value);
  } else if constexpr (std::is_function_v<std::remove_pointer_t<Plain>>) {
    word(reinterpret_cast<std::uintptr_t>(+value));
  } else if constexpr (std::same_as<Plain, const char*> || std::same_as<Plain, char*>) {
    const std::string_view text = value != nullptr ? value : "";
    word(value != nullptr);
    for_each_part(text, visit);
  } else if constexpr (std::same_as<Plain, std::vector<bool>>) {  // With libc++, its elements are never plain flags.
    word(value.size());
    for (const bool flag : value) word(flag);
  } else if constexpr (Iterable<T>) {
    word(std::distance(std::begin(value), std::end(value)));
    for (auto&& part : value) for_each_part(part, visit);
  } else if constexpr (std::is_empty_v<Plain> || std::is_null_pointer_v<Plain>) {
    return;
  } else if constexpr (Nullable<T>) {
    // A pointer may lead to many things, or be written through.
    static_assert(
        JitHandle<std::remove_cvref_t<decltype(*value)>> || requires { value.has_value(); },
        "give jit the thing itself, or a container or span, and not a pointer");
    word(static_cast<bool>(value));
    if (value) for_each_part(*value, visit);
  } else if constexpr (!std::same_as<std::unwrap_reference_t<Plain>, Plain>) {
    static_assert(!holds_tensors<Plain>(), "give jit the tensor itself, not a std::ref of it");
    for_each_part(value.get(), visit);
  } else {
    std::apply([&](auto&... members) { (for_each_part(members, visit), ...); }, members_of(value));
  }
}

/// Describes only the modules among some arguments.
template <class... Arguments>
void describe_modules(JitArguments& described, Arguments&... arguments) {
  [[maybe_unused]] auto visit = [&]<class Part>(const Part& part) {
    if constexpr (DerivedFromAny<Part, nn::Module, nn::Activation>) described(part);
  };
  (for_each_part(arguments, visit), ...);
}

/// Gives each tensor in `value` the next of a list.
template <class T>
void replace_tensors(T& value, const Tensor*& next) {
  auto replace = [&]<class Part>(Part&& part) {
    if constexpr (std::same_as<std::remove_cvref_t<Part>, Tensor>) part = *next++;
  };
  for_each_part(value, replace);
}

/// Whether it is a handle, or a container of them.
template <class T>
constexpr bool holds_handles() {
  if constexpr (Iterable<T> && !JitHandle<T>)
    return JitHandle<std::remove_cvref_t<decltype(*std::begin(std::declval<T&>()))>>;
  return JitHandle<T>;
}

/// What a jitted function is given for an argument. A replay changes only what is behind a handle, so all else is
/// const.
template <class T, class Plain = std::remove_reference_t<T>>
using Passed = std::conditional_t<holds_handles<std::remove_const_t<Plain>>(), Plain&, const Plain&>;

/// `argument` with the next of a list in place of each tensor. A span or array of tensors becomes a vector.
template <class T>
auto with_stand_ins(T& argument, const Tensor*& next) {
  using Plain = std::remove_const_t<T>;
  if constexpr (!holds_tensors<Plain>()) {
    const auto ignore = [](const auto& /*part*/) {};
    for_each_part(argument, ignore);  // For the trace to meet any part that hides members.
    return std::ref(argument);
  } else {
    auto copy = [&] {
      if constexpr (std::is_array_v<Plain> || (Iterable<Plain> && std::is_trivially_copyable_v<Plain>)) {
        return std::vector(std::begin(argument), std::end(argument));
      } else {
        return argument;
      }
    }();
    replace_tensors(copy, next);
    return copy;
  }
}

}  // namespace pullback::detail
