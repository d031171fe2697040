# Reads Doxygen's XML, with the topics first, and prints a line for each public name that has no text or no topic.
#
# A compound is a topic, namespace, class, concept or header, and has a file to itself. Its members come first, each
# with its enumerators inside it, and then its own description.

function attribute(key) {
  if (!match($0, " " key "=\"[^\"]*\"")) return ""
  return substr($0, RSTART + length(key) + 3, RLENGTH - length(key) - 4)
}

function content(    text) {
  text = $0
  gsub(/<[^>]*>/, "", text)
  gsub(/&amp;/, "\\&", text)
  gsub(/&lt;/, "<", text)
  gsub(/&gt;/, ">", text)
  sub(/^ +/, "", text)
  return text
}

function report(name, fault) { print place ": " name " " fault }

# C++ or the class says what these do: destructors, copies, moves, and what is deleted or defaulted.
function needs_no_text(    own_class) {
  if (member ~ /^~/ || arguments ~ /= *(delete|default)$/) return 1
  own_class = compound
  sub(/.*::/, "", own_class)
  return (member == own_class || member == "operator=") && arguments ~ ("^\\((const )?" own_class " &&?[a-z_]*\\)")
}

/<compounddef / {
  compound_id = attribute("id")
  kind = attribute("kind")
  is_public = attribute("prot") != "private"
  level = "compound"
  links_to_manual = 0
  split("", has_text)
}
/<compoundname>/ { compound = content() }

kind == "group" && /<inner(class|file) / { in_topic[attribute("refid")] = 1 }
kind ~ /class|struct/ && /<innerclass / { is_nested[attribute("refid")] = 1 }

/<memberdef / {
  level = "member"
  member_id = attribute("id")
  member_kind = attribute("kind")
  is_shown = is_public && attribute("prot") != "private"
  has_text["member"] = 0
  arguments = ""
  bare_enumerators = ""
}
level == "member" && /^        <type>/ { type = content() }
level == "member" && /<argsstring>/ { arguments = content() }
level == "member" && /<name>/ { member = content() }

/<enumvalue / {
  level = "enumerator"
  has_text["enumerator"] = 0
}
level == "enumerator" && /<name>/ { enumerator = content() }
/<\/enumvalue>/ {
  if (!has_text["enumerator"]) bare_enumerators = bare_enumerators " " enumerator
  level = "member"
}

/<(brief|detailed)description>/ { is_description = 1 }
is_description && content() != "" { has_text[level] = 1 }
/<\/(brief|detailed)description>/ { is_description = 0 }

/<location / { place = "include/" attribute("file") (attribute("line") == "" ? "" : ":" attribute("line")) }

/<\/memberdef>/ {
  level = "compound"
  is_friend_class = member_kind == "friend" && type ~ /^(friend )?(class|struct)$/
  if (!is_shown || is_friend_class) next
  if (!has_text["member"] && !needs_no_text()) report(member, "has no text")
  if (bare_enumerators != "") report(member, "has enumerators with no text:" bare_enumerators)
  if (kind ~ /namespace|file/ && member_id !~ /^group__/) report(member, "is in no topic")
}

# A misspelt @ingroup makes a topic of its own, which has no such link.
is_description && level == "compound" && /<ref refid="manual_/ { links_to_manual = 1 }
/<\/compounddef>/ && kind == "group" && !links_to_manual {
  print "docs/reference.dox: " compound " is not defined there, or does not link to the manual"
}

/<\/compounddef>/ && is_public && kind != "group" && compound != "std" {
  ++compounds
  if (!has_text["compound"]) report(compound, "has no text")
  # The XML does not say which topic a concept is in.
  if (kind ~ /namespace|concept/ || compound_id in in_topic) next
  if (kind == "file") {
    report(compound, "is in no topic. Name one with @ingroup, on the line after @file")
  } else {
    homeless[compound_id] = place ": " compound
  }
}

END {
  # A nested class goes with its outer one, whose file may have been read later.
  for (id in homeless) if (!(id in is_nested)) print homeless[id] " is in no topic"
  if (compounds == 0) print "Doxygen's XML holds nothing that this check can read"
}
