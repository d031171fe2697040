// Exits with 0 only if the library keeps NaN, infinity and selected zeros, whatever flags this file is built with.
#include <pullback/pullback.hpp>
#include <sstream>

namespace pb = pullback;

int main() {
  const pb::Tensor x = pb::variable(pb::tensor({-1.0, 0.0, 4.0}));
  std::ostringstream text;
  text << pb::max(pb::sqrt(x)) << pb::grad(pb::sum(pb::square(pb::sqrt(x))), x)
       << pb::grad(pb::sum(pb::where(x > 0, pb::sqrt(x), 0)), x);
  return text.str() == "nan  f64 [][nan, nan,   1]  f64 [3][   0,    0, 0.25]  f64 [3]" ? 0 : 1;
}
