# Doxygen's input filter for a header. It puts what the header declares in the topic that its @file comment names.
#
# Doxygen's own @ingroup there takes only the file, and a group does not reach into a namespace. So the inside of each
# namespace block is wrapped in @addtogroup. No line changes its number, and a declaration that has an @ingroup of its
# own still goes there.

{ lines[FNR] = $0 }

FNR == 2 && $2 == "@ingroup" { topic = $3 }

/^namespace .* \{$/ { opened_at[$2] = FNR }

topic != "" && /^\}  \/\/ namespace / && $4 !~ /detail|inner/ {
  lines[opened_at[$4]] = lines[opened_at[$4]] " /** @addtogroup " topic " */ /** @{ */"
  lines[FNR] = "/** @} */ " $0
}

END { for (number = 1; number <= FNR; ++number) print lines[number] }
