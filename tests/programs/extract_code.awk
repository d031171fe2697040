# Joins a Markdown page's C++ blocks into one program. A block that starts with #include, a type or a template goes
# before main(). The others are its statements, in order, unless the page has a main() of its own.
/^```cpp/ { inside = 1; first = 1; next }
/^```/ { inside = 0 }
inside {
  if (first) {
    outer = /^(#include|class|struct|template|TEST)/
    $0 = "#line " FNR " \"" FILENAME "\"\n" $0
  }
  first = 0
  has_main = has_main || /^int main/
  if (outer) head = head $0 "\n"; else body = body $0 "\n"
}
END {
  print "#include <cmath>\n#include <iostream>\n#include <pullback/pullback.hpp>\nnamespace pb = pullback;\n" head > out
  if (!has_main) print "int main() {\n" body "}" > out
}
