// Builds error messages of the form "matmul: inner sizes differ: x [32, 13] by W [4, 13]".
#pragma once

#include <concepts>
#include <initializer_list>
#include <pullback/error.hpp>
#include <pullback/tensor.hpp>
#include <string>
#include <string_view>
#include <variant>

#include "core/node.hpp"
#include "text/numbers.hpp"

namespace pullback::detail {

/// A tensor's name, if it has one, and its shape.
std::string describe(const Node& node);

/// Each in turn, with commas between. A constant that stands for a C++ number is written as that number.
std::string describe(Inputs nodes);

/// The value of a constant that stands for a C++ number. An f32 gives the double with the same digits.
double literal_value(const Node& node);

/// Anything that can be part of a message. It only points to what it was made from. There are a thousand forms of
/// `sentence`, so none may hold the code that makes text.
struct Phrase {
  Phrase(const char* words) : part(words) {}
  Phrase(std::string_view words) : part(words) {}
  Phrase(const std::string& words) : part(std::string_view(words)) {}
  template <Integer T>
  Phrase(T number) : part(std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>{number}) {}
  Phrase(Index number) : Phrase(number.value) {}
  Phrase(double number) : part(number) {}
  Phrase(DType dtype) : part(dtype) {}
  Phrase(const Shape& shape) : part(&shape) {}
  Phrase(const Node& node) : part(&node) {}

  std::variant<const char*, std::string_view, std::int64_t, std::uint64_t, double, DType, const Shape*, const Node*>
      part;
};

std::string join(std::initializer_list<Phrase> phrases);

template <class... Parts>
std::string sentence(const Parts&... parts) {
  return join({Phrase(parts)...});
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view caller, const Parts&... parts) {
  throw Error(sentence(caller, ": ", parts...));
}

}  // namespace pullback::detail
