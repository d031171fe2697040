// This must not compile: a replay could not see `scale` change.
#include <pullback/jit.hpp>

int main() {
  double scale = 2;
  pullback::jit([&] { return scale; })();
}
