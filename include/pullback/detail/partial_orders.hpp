/// @file
/// Names a partial derivative of an incomplete gamma or beta function. Not for users.
#pragma once

namespace pullback::detail {

/// How many times the function is differentiated by each argument. An op holds this as one number, whose decimal digits
/// are the three orders.
struct PartialOrders {
  static constexpr int highest_total = 3;

  static constexpr PartialOrders from_digits(double digits) {
    const int whole = static_cast<int>(digits);
    return {.a = whole / 100, .b = whole / 10 % 10, .x = whole % 10};
  }

  constexpr int digits() const { return 100 * a + 10 * b + x; }
  constexpr int total() const { return a + b + x; }

  int a = 0;
  int b = 0;
  int x = 0;
};

/// Throws if the total is too high.
void check_partial_orders(const char* caller, const PartialOrders& orders);

}  // namespace pullback::detail
