#include "text/escape.hpp"

#include <algorithm>
#include <array>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

namespace pullback::detail {

std::string printable(std::string_view text) {
  std::string flat(text);
  for (char& byte : flat) {
    if (static_cast<unsigned char>(byte) < 0x20 || byte == 0x7F) byte = ' ';
  }
  return nlohmann::json::parse(nlohmann::json(flat).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

bool is_utf8(std::string_view text) {
  const auto written = [&](nlohmann::json::error_handler_t stray) {
    return nlohmann::json(text).dump(-1, ' ', false, stray);
  };
  return std::ranges::all_of(text, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; }) ||
         written(nlohmann::json::error_handler_t::replace) == written(nlohmann::json::error_handler_t::ignore);
}

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char byte : printable(text)) {
    const bool markup = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    escaped += markup ? "&#" + std::to_string(int{byte}) + ';' : std::string(1, byte);
  }
  return escaped;
}

std::string escape_dot(std::string_view text) {
  std::string escaped;
  for (const char byte : printable(text)) {
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += byte == '&' ? "&amp;" : std::string(1, byte);  // Graphviz reads entities in plain labels too.
  }
  return escaped;
}

std::string csv_field(std::string_view text) {
  std::string plain = printable(text);
  if (plain.find_first_of("\",;") == std::string::npos) return plain;
  std::ostringstream field;
  field << std::quoted(plain, '"', '"');
  return field.str();
}

std::string escape_latex(std::string_view text) {
  using Spelling = std::pair<char, std::string_view>;
  constexpr std::array<Spelling, 6> spellings{{{'\\', "\\backslash{}"},
                                               {'^', "\\hat{\\ }"},
                                               {'~', "{\\sim}"},
                                               {'\'', "\\text{'}"},
                                               {'-', "\\text{-}"},
                                               {':', "{:}"}}};
  std::string escaped;
  for (const char byte : printable(text)) {
    if (std::string_view("_%#&${} ").find(byte) != std::string_view::npos) escaped += '\\';
    const auto* spelled = std::ranges::find(spellings, byte, &Spelling::first);
    escaped += spelled != spellings.end() ? spelled->second : std::string_view(&byte, 1);
  }
  return escaped;
}

std::string shortened(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return printable(text);
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U) --bytes;
  return printable(text.substr(0, bytes)) + "…";
}

}  // namespace pullback::detail
