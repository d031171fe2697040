# Doxygen's input filter for a page of the manual, which is written for GitHub.
#
# GitHub gives each heading an anchor within its page, where Doxygen wants labels that are unique among all pages. So
# ops.md gets the label manual_ops, its heading "Sparse matrices" gets manual_ops_sparse-matrices, and links become
# references to those. Doxygen then reports any link that leads nowhere.

function label_of(file) {
  sub(/.*\//, "", file)
  sub(/\.md$/, "", file)
  return "manual_" file
}

# The anchor that GitHub gives a heading. One that repeats is numbered.
function anchor_of(heading,    anchor, repeats) {
  anchor = tolower(heading)
  gsub(/[^a-z0-9_ -]/, "", anchor)
  gsub(/ /, "-", anchor)
  repeats = uses[anchor]++
  return repeats > 0 ? anchor "-" repeats : anchor
}

# The label for a target such as "ops.md", "ops.md#dtypes" or "#dtypes".
function label_for(target,    parts) {
  split(target, parts, "#")
  return (parts[1] == "" ? page : label_of(parts[1])) (parts[2] == "" ? "" : "_" parts[2])
}

function with_references(line,    done, target, before, text) {
  done = ""
  while (match(line, /\]\(([a-z_]+\.md(#[a-z0-9_-]+)?|#[a-z0-9_-]+)\)/)) {
    target = substr(line, RSTART + 2, RLENGTH - 3)
    before = substr(line, 1, RSTART - 1)
    line = substr(line, RSTART + RLENGTH)

    # The text of a reference takes no markup.
    match(before, /\[?[^[]*$/)
    text = substr(before, RSTART)
    gsub(/`/, "", text)
    done = done substr(before, 1, RSTART - 1) text "](@ref " label_for(target) ")"
  }
  return done line
}

# Doxygen takes `a' for a quotation, unless the backticks are doubled.
function with_code_kept(line,    done, code) {
  done = ""
  while (match(line, /`[^`]+`/)) {
    code = substr(line, RSTART, RLENGTH)
    done = done substr(line, 1, RSTART - 1) (code ~ /'/ ? "`" code "`" : code)
    line = substr(line, RSTART + RLENGTH)
  }
  return done line
}

FNR == 1 { page = label_of(FILENAME) }

/^```/ {
  is_code = !is_code
  # Doxygen would colour any other language as if it were C++.
  if (is_code && $0 != "```cpp" && $0 != "```python") $0 = "```unparsed"
  print
  next
}

is_code {
  print
  next
}

/^#+ / {
  gsub(/`/, "")  # The sidebar would show the markup.
  heading = substr($0, length($1) + 2)
  if ($1 == "#") {
    print $0 " {#" page "}"
  } else {
    print substr($0, 2) " {#" page "_" anchor_of(heading) "}"  # Doxygen's sections start again at the first level.
  }
  next
}

{ print with_code_kept(with_references($0)) }
