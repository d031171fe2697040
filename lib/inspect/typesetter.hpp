// Writes terms as Unicode text or as LaTeX, with brackets only where they are needed.
#pragma once

#include "inspect/worksheet.hpp"

namespace pullback::detail {

std::string term_text(const Term& term, const Worksheet& sheet, bool indexed = false);
std::string term_latex(const Term& term, const Worksheet& sheet, bool indexed = false);

}  // namespace pullback::detail
