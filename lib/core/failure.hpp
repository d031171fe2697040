// Builds error messages of the form "matmul: inner sizes differ: x [32, 13] by W [4, 13]".
#pragma once

#include <concepts>
#include <initializer_list>
#include <pullback/error.hpp>
#include <pullback/tensor.hpp>
#include <string>
#include <string_view>
#include "core/node.hpp"
#include "text/numbers.hpp"

namespace pullback::detail {

/// A tensor's name, if it has one, and its shape.
std::string describe(const Node& node);

/// Each in turn, with commas between. A constant that stands for a C++ number is written as that number.
std::string describe(Inputs nodes);

/// The value of a constant that stands for a C++ number. An f32 gives the double with the same digits.
double literal_value(const Node& node);

/// Anything that can be part of a message.
struct Phrase {
  Phrase(const char* words) : text(words) {}
  Phrase(std::string_view words) : text(words) {}
  Phrase(std::string words) : text(std::move(words)) {}
  template <Integer T>
  Phrase(T number) : text(std::to_string(number)) {}
  Phrase(Index number) : Phrase(number.value) {}
  Phrase(double number) : text(to_text(number)) {}
  Phrase(DType dtype) : text(to_string(dtype)) {}
  Phrase(const Shape& shape) : text(to_string(shape)) {}
  Phrase(const Node& node) : text(describe(node)) {}

  std::string text;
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
