// Must draw a warning: the guard ends at once.
#include <pullback/parameter.hpp>

int main() { pullback::NoGrad{}; }
