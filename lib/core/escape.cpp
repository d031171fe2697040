#include "core/escape.hpp"

#include <map>
#include <nlohmann/json.hpp>

namespace pullback::detail {

std::string printable(std::string_view text) {
  std::string flat(text);
  for (char& byte : flat) {
    if (static_cast<unsigned char>(byte) < 0x20 || byte == 0x7F) byte = ' ';
  }
  return nlohmann::json::parse(nlohmann::json(flat).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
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

std::string escape_latex(std::string_view text) {
  static const std::map<char, std::string> spelled{{'\\', "\\backslash{}"}, {'^', "\\hat{\\ }"}, {'~', "{\\sim}"},
                                                   {'\'', "\\text{'}"},     {'-', "\\text{-}"},  {':', "{:}"}};
  std::string escaped;
  for (const char byte : printable(text)) {
    if (std::string_view("_%#&${} ").find(byte) != std::string_view::npos) escaped += '\\';
    escaped += spelled.contains(byte) ? spelled.at(byte) : std::string(1, byte);
  }
  return escaped;
}

std::string shortened(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return printable(text);
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U) --bytes;
  return printable(text.substr(0, bytes)) + "…";
}

}  // namespace pullback::detail
