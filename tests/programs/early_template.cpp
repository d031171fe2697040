// A user's templates that come before any of our headers. Their `std::max` must be as it is after them.
#include <algorithm>

template <class T>
T payoff(const T& price, const T& strike) {
  return std::max(price - strike, T(0)) + std::min(T(1), price * strike);
}

template <class T>
T limited(const T& a, const T& b) {
  return std::max(a, b) + 2 * std::min(a, b) + std::clamp(a, T(0), T(1)) + std::clamp(a + b, T(0), T(10));
}

#include <pullback/real.hpp>

int main() {
  using Values = std::vector<double>;
  const auto f = [](auto x) { return payoff(x[0], x[1]) + limited(x[0], x[1]); };
  const auto fast = pullback::real::jit(f);
  bool is_right = true;
  for (const auto& [x, expected] :
       {std::pair(Values{3, 2}, Values{3, 2}), std::pair(Values{0.25, 2}, Values{6, 2.25})}) {
    Values taped(2), replayed(2);
    pullback::real::gradient(f, x, taped);
    fast.gradient(x, replayed);
    is_right = is_right && taped == expected && replayed == expected;
  }
  // With a guard, the tape would answer the second call alone.
  return is_right && fast.statistics().taped != 1 ? 0 : 1;
}
