// Keeps users' text as text inside the formats that the library writes.
#pragma once

#include <string>
#include <string_view>

namespace pullback::detail {

/// Valid UTF-8 on one line: control characters become spaces, and stray bytes U+FFFD.
std::string printable(std::string_view text);

bool is_utf8(std::string_view text);

/// For the inside of an element or attribute of XML, or of one of Graphviz's HTML labels.
std::string escape_xml(std::string_view text);

/// For the inside of a quoted DOT label.
std::string escape_dot(std::string_view text);

/// A whole field of CSV, in quotes if it holds a quote or anything that a reader might take for a separator.
std::string csv_field(std::string_view text);

/// For the inside of `\mathrm{}`, in LaTeX or in the maths of Markdown.
std::string escape_latex(std::string_view text);

/// At most about `bytes` bytes of `printable(text)`, with an ellipsis if it was cut.
std::string shortened(std::string_view text, std::size_t bytes);

}  // namespace pullback::detail
