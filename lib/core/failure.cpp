#include "core/failure.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "core/node.hpp"
#include "text/escape.hpp"

namespace pullback::detail {

std::string describe(const Node& node) {
  const bool named = node.label != nullptr && !node.label->name.empty();
  return (named ? node.label->name + ' ' : "") + to_string(node.shape);
}

double literal_value(const Node& node) {
  return with_type(node.dtype, [&]<class T>(T value) {
    std::memcpy(&value, node.small_value.data(), sizeof(T));
    auto wide = static_cast<double>(value);
    if constexpr (std::same_as<T, float>) {
      std::array<char, 32> text{};
      std::from_chars(text.data(), std::to_chars(text.begin(), text.end(), value).ptr, wide);
    }
    return wide;
  });
}

std::string describe(Inputs nodes) {
  constexpr std::size_t most = 6;
  std::string text;
  for (const Node* node : nodes.first(std::min(nodes.size(), most))) {
    text += (text.empty() ? "" : ", ") +
            (node->literal ? to_text(literal_value(*node), 6) : shortened(describe(*node), 60));
  }
  return nodes.size() > most ? sentence(text, " and ", nodes.size() - most, " more") : text;
}

std::string join(std::initializer_list<Phrase> phrases) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::convertible_to<Part, std::string_view>) {
      text += part;
    } else if constexpr (std::integral<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::same_as<Part, double>) {
      text += to_text(part);
    } else if constexpr (std::same_as<Part, DType>) {
      text += to_string(part);
    } else if constexpr (std::same_as<Part, const Shape*>) {
      text += to_string(*part);
    } else {
      text += describe(*part);
    }
  };
  for (const Phrase& phrase : phrases) std::visit(append, phrase.part);
  return text;
}

}  // namespace pullback::detail
