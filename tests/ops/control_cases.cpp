// Loops, branches and custom rules.
#include <cmath>

#include "support/op_table.hpp"

namespace pullback::test {
namespace {

/// Element `column` of h after each row in turn, where h ← tanh(h w + x) starts as h0.
double recurrence(const Arrays& x, N last_row, N column, bool reverse) {
  const Array& rows = x[0];
  double h = x[1](column);
  for (N turn = 0; turn < rows.extent(0); ++turn) {
    const N row = reverse ? rows.extent(0) - 1 - turn : turn;
    h = std::tanh(h * x[2](column) + rows(row, column));
    if (row == last_row) break;
  }
  return h;
}

OpCase scan_case(std::string name, bool reverse) {
  const auto apply = [reverse](const Tensors& x) {
    const auto step = [&](const Tensor& h, const Tensor& row) {
      const Tensor next = tanh(h * x[2] + row);
      return std::pair(next, 2 * next);
    };
    const auto [last, stacked] = scan(step, x[1] * 1, x[0], {.reverse = reverse});
    return stacked + last;
  };
  return by_elements(std::move(name), {{any, 3}, {3}, {3}}, apply, {any, 3}, [reverse](const Arrays& x, P i) {
    return 2 * recurrence(x, i[0], i[1], reverse) + recurrence(x, -1, i[1], reverse);
  });
}

double after_turns(double u, double rate, int turns) {
  for (int turn = 0; turn < turns; ++turn) u += 0.25 * rate * std::sin(u);
  return u;
}

}  // namespace

void add_control_cases(OpTable& table) {
  table.push_back(scan_case("scan", false));
  table.push_back(scan_case("scan_reversed", true));
  const auto turn = [](const Tensor& u, const Tensor& rate) { return u + 0.25 * rate * sin(u); };
  const auto iterated = [=](const Tensors& x) {
    return iterate(
        4, [&](const Tensor& u) { return turn(u, x[1]); }, x[0] * 1);
  };
  table.push_back(by_elements("iterate", {{any, 3}, {3}}, iterated, {any, 3},
                              [](const Arrays& x, P i) { return after_turns(x[0][i], x[1][i], 4); }));

  const auto counted = [=](const Tensors& x) {
    using State = std::pair<Tensor, Tensor>;
    const auto step = [&](const State& s) { return State(turn(s.first, x[1]), s.second + 1); };
    const State first(x[0] * 1, zeros({}, i64));
    return while_loop([](const State& s) { return s.second < 3; }, step, first, {.most_turns = 3}).first;
  };
  table.push_back(by_elements("while_loop", {{any, 3}, {3}}, counted, {any, 3},
                              [](const Arrays& x, P i) { return after_turns(x[0][i], x[1][i], 3); }));

  const auto chosen = [](const Tensors& x) {
    const auto side = [&](const Tensor& flag) {
      return cond(
          flag, [&] { return sin(x[0]) * x[1]; }, [&] { return x[0] * x[0] + x[1]; });
    };
    return side(x[1][0] > 0) + 2 * side(!(x[1][0] > 0));
  };
  table.push_back(by_elements("cond", {{any, 3}, {3}}, chosen, {any, 3}, [](const Arrays& x, P i) {
    const double first = std::sin(x[0][i]) * x[1][i];
    const double second = x[0][i] * x[0][i] + x[1][i];
    return x[1](0) > 0 ? first + 2 * second : second + 2 * first;
  }));

  const auto with_rule = custom_vjp([](const Tensor& a, const Tensor& b) { return exp(a) * b; },
                                    [](const Tensor& g, const Tensors& x, const Tensor& y) {
                                      return Tensors{g * y, g * exp(x[0])};
                                    });
  table.push_back(by_elements(
      "custom_vjp", {{any, 3}, {any, 3}}, [=](const Tensors& x) { return with_rule(x[0], x[1]); }, {any, 3},
      [](const Arrays& x, P i) { return std::exp(x[0][i]) * x[1][i]; }));
}

}  // namespace pullback::test
