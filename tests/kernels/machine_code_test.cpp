// This processor's assembler against plain C++. It needs only lib/base and lib/kernels/codegen, so a brief check of
// another system can run it.
#include "kernels/codegen/machine_code.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace pullback::test {
namespace {

using kernels::Bundle;
using kernels::Code;
using kernels::Element;
using kernels::Elements;
using kernels::Operation;

template <class T>
class Assembled : public testing::Test {
 protected:
  static constexpr bool is_double = sizeof(T) == 8;
  using Bits = std::conditional_t<is_double, std::uint64_t, std::uint32_t>;

  void SetUp() override {
    if (kernels::matched_vector_bytes() == 0) GTEST_SKIP() << "This processor has no machine code";
  }

  std::vector<T> random_numbers(std::size_t count) {
    std::vector<T> numbers(count);
    for (T& number : numbers) number = static_cast<T>(random() % 2001) / 7 - 100;
    return numbers;
  }

  static Elements in_array(std::uint32_t array, std::size_t first, std::size_t count) {
    Elements elements;
    for (std::size_t i = first; i < first + count; ++i)
      elements.push_back({Element::Source::memory, array, i * sizeof(T)});
    return elements;
  }

  template <class Formula>
  Elements mapped(const std::vector<Elements>& operands, Formula formula) {
    return kernels::mapped(code, is_double, operands, formula);
  }

  Elements doubled(const Elements& x) {
    return mapped({x}, [](auto v) { return write(Operation::add, v[0], v[0]); });
  }

  /// Returns whether the guards held. The code is then forgotten.
  bool run(const std::vector<void*>& arrays) {
    kernels::MachineCode machine;
    const std::size_t start = machine.add(code);
    EXPECT_TRUE(machine.seal(code));
    spill_bytes = machine.spill_bytes();
    std::vector<std::byte> spills(spill_bytes + 1);
    code.clear();
    return machine.run(start, spills.data(), arrays.data(), spills.data());
  }

  static Bits bits_of(T x) { return std::bit_cast<Bits>(x); }
  static T mask(bool holds) { return std::bit_cast<T>(holds ? ~Bits{0} : Bits{0}); }

  /// What an operation gives in one lane.
  static T plainly(Operation operation, T a, T b, T c) {
    const Bits x = bits_of(a);
    const Bits y = bits_of(b);
    switch (operation) {
      // clang-format off
      case Operation::add: return a + b;
      case Operation::subtract: return a - b;
      case Operation::multiply: return a * b;
      case Operation::divide: return a / b;
      case Operation::minimum: return std::min(a, b);
      case Operation::maximum: return std::max(a, b);
      case Operation::root: return std::sqrt(a);
      case Operation::multiply_add: return a * b + c;
      case Operation::negated_multiply_add: return c - a * b;
      case Operation::multiply_subtract: return a * b - c;
      case Operation::bit_and: return std::bit_cast<T>(x & y);
      case Operation::bit_or: return std::bit_cast<T>(x | y);
      case Operation::bit_xor: return std::bit_cast<T>(x ^ y);
      case Operation::and_not: return std::bit_cast<T>(~x & y);
      case Operation::shift_left: return std::bit_cast<T>(x << 3);
      case Operation::same_bits: return mask(x == y);
      case Operation::equal: return mask(a == b);
      case Operation::less: return mask(a < b);
      case Operation::less_or_equal: return mask(a <= b);
      case Operation::unordered: return mask(std::isnan(a) || std::isnan(b));
      default: return bits_of(c) == 0 ? a : b;
        // clang-format on
    }
  }

  Code code;
  std::size_t spill_bytes = 0;
  std::mt19937 random{1};
};

using AssembledTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(Assembled, AssembledTypes, );

// The numbers are small and whole, so a product is exact whether or not it is fused.
TYPED_TEST(Assembled, EachOperationWorksOnEveryLane) {
  using T = TypeParam;
  constexpr std::size_t count = 23;
  for (auto operation = Operation::add; operation <= Operation::select;
       operation = static_cast<Operation>(static_cast<int>(operation) + 1)) {
    std::array<std::vector<T>, 3> x;
    for (std::size_t i = 0; i < count; ++i) {
      for (std::vector<T>& operand : x) operand.push_back(static_cast<T>(1 + this->random() % 4));
      if (operation == Operation::select) x[2][i] = this->mask(i % 3 == 0);
      if (operation >= Operation::same_bits && i % 4 == 0) x[i % 8 / 4][i] = std::numeric_limits<T>::quiet_NaN();
    }
    const bool has_one = operation == Operation::root || operation == Operation::shift_left;
    const bool has_three = operation == Operation::select ||
                           (operation >= Operation::multiply_add && operation <= Operation::multiply_subtract);
    const auto formula = [&](auto v) {
      return write(operation, v[0], has_one ? Bundle{} : v[1], has_three ? v[2] : Bundle{},
                   operation == Operation::shift_left ? 3 : 0);
    };
    const std::vector operands{this->in_array(1, 0, count), this->in_array(2, 0, count), this->in_array(3, 0, count)};
    this->code.store(this->mapped(operands, formula), this->is_double, 4, 0);
    std::vector<T> y(count + 1, -1);
    ASSERT_TRUE(this->run({x[0].data(), x[1].data(), x[2].data(), y.data()}));
    for (std::size_t i = 0; i < count; ++i) {
      EXPECT_EQ(this->bits_of(y[i]), this->bits_of(this->plainly(operation, x[0][i], x[1][i], x[2][i])))
          << "operation " << static_cast<int>(operation) << ", lane " << i;
    }
    EXPECT_EQ(y[count], -1);
  }
}

TYPED_TEST(Assembled, GathersLanesMemoryAndNumbersInAnyOrder) {
  for (int round = 0; round < 300; ++round) {
    const std::size_t count = 1 + this->random() % 20;
    std::vector x = this->random_numbers(count);
    Elements pool = this->doubled(this->in_array(1, 0, count));
    std::vector<TypeParam> values;
    for (const TypeParam number : x) values.push_back(2 * number);
    if (round % 2 == 0) {
      std::ranges::copy(this->in_array(1, 0, count), std::back_inserter(pool));
      std::ranges::copy(x, std::back_inserter(values));
      pool.push_back(kernels::number_element(0.25, this->is_double));
      values.push_back(0.25);
    }
    Elements picked;
    std::vector<TypeParam> expected;
    for (std::size_t i = 0, place = 0; i < count; ++i) {
      place = (this->random() % 2 == 0 ? place + 1 : this->random()) % pool.size();
      picked.push_back(pool[place]);
      expected.push_back(values[place]);
    }
    // A bundle takes its lanes from all over, where a store would take them a run at a time.
    const Elements copied = this->mapped({this->doubled(this->in_array(1, 0, count)), picked},
                                         [](auto v) { return write(Operation::bit_or, v[1], v[1]); });
    this->code.store(copied, this->is_double, 2, 0);
    std::vector<TypeParam> y(count);
    ASSERT_TRUE(this->run({x.data(), y.data()}));
    ASSERT_EQ(y, expected) << "round " << round;
  }
}

TYPED_TEST(Assembled, ReachesFarOffsetsManyArraysAndManySpills) {
  constexpr std::size_t arrays = 20, count = 1003, far = 70'001;
  std::vector<std::vector<TypeParam>> x(arrays + 1);
  std::vector<void*> addresses(5000);
  std::vector<Elements> terms;
  for (std::uint32_t k = 0; k <= arrays; ++k) {
    x[k] = this->random_numbers(far + count);
    addresses[std::size_t{240} * k] = x[k].data();
    if (k < arrays) terms.push_back(this->doubled(this->in_array(240 * k + 1, k * (far / arrays), count)));
  }
  Elements total = terms.back();
  for (std::size_t k = arrays - 1; k-- > 0;)
    total = this->mapped({total, terms[k]}, [](auto v) { return write(Operation::subtract, v[1], v[0]); });
  this->code.store(total, this->is_double, 240 * arrays + 1, far * sizeof(TypeParam));
  ASSERT_TRUE(this->run(addresses));
  EXPECT_GT(this->spill_bytes, 70'000U);
  for (std::size_t i = 0; i < count; ++i) {
    TypeParam expected = 0;
    for (std::size_t k = arrays; k-- > 0;) expected = 2 * x[k][k * (far / arrays) + i] - expected;
    ASSERT_EQ(x[arrays][far + i], expected) << i;
  }
}

TYPED_TEST(Assembled, AGuardSeesEveryLaneInUseAndNoOther) {
  constexpr std::size_t count = 11;
  for (std::size_t bad = 0; bad <= count; ++bad) {
    std::vector x = this->random_numbers(count + 1);
    x[bad] = std::numeric_limits<TypeParam>::infinity();
    this->mapped({this->in_array(1, 0, count)}, [](auto v) {
      v[0].group->guard_finite(v[0]);
      return v[0];
    });
    EXPECT_EQ(this->run({x.data()}), bad == count) << bad;
  }
}

TYPED_TEST(Assembled, ALoopMovesThroughItsArraysUntilAGuardFails) {
  const std::size_t lanes = kernels::VectorGroup::most_lanes(this->is_double), count = 10 * lanes;
  const auto scaled = [](auto v) {
    v[0].group->guard_finite(v[0]);
    return write(Operation::multiply, v[0], v[1]);
  };
  const Elements factor(lanes, this->in_array(2, 0, 1)[0]);
  this->code.store(this->mapped({this->in_array(1, 0, lanes), factor}, scaled), this->is_double, 3, 0, true);
  kernels::MachineCode machine;
  const auto stride = static_cast<std::uint32_t>(lanes * sizeof(TypeParam));
  const std::size_t start = machine.add(this->code, stride);
  ASSERT_TRUE(machine.seal(this->code));

  std::vector x = this->random_numbers(count);
  std::vector<TypeParam> y(count);
  TypeParam three = 3;
  const std::array<void*, 3> ends{x.data() + count, &three, y.data() + count};
  EXPECT_EQ(machine.run_loop(start, std::int64_t{10} * stride, ends.data(), nullptr), 0);
  for (std::size_t i = 0; i < count; ++i) EXPECT_EQ(y[i], 3 * x[i]);
  x[7 * lanes + 1] = std::numeric_limits<TypeParam>::quiet_NaN();
  EXPECT_EQ(machine.run_loop(start, std::int64_t{10} * stride, ends.data(), nullptr), std::int64_t{3} * stride);
}

void hypotenuses(const void* const* operands, unsigned /*uniform*/, void* result, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<double*>(result)[i] =
        std::hypot(static_cast<const double*>(operands[0])[i], static_cast<const double*>(operands[1])[i]);
  }
}

using AssembledCalls = Assembled<double>;

TEST_F(AssembledCalls, KeepTheValuesThatAreLive) {
  const std::size_t lanes = kernels::VectorGroup::most_lanes(true);
  const Elements a = doubled(in_array(1, 0, lanes)), b = doubled(in_array(1, lanes, lanes));
  code.callees.push_back(hypotenuses);
  const Code::Value called = code.add({Operation::call, true, true, 0, {a[0].source, b[0].source, Code::none}});
  Elements lengths;
  for (std::size_t lane = 0; lane < lanes; ++lane) lengths.push_back({Element::Source::lane, called, lane});
  code.store(mapped({lengths, a}, [](auto v) { return write(Operation::subtract, v[0], v[1]); }), true, 2, 0);
  std::vector x = random_numbers(2 * lanes);
  std::vector<double> y(lanes);
  ASSERT_TRUE(run({x.data(), y.data()}));
  for (std::size_t i = 0; i < lanes; ++i) EXPECT_EQ(y[i], std::hypot(2 * x[i], 2 * x[lanes + i]) - 2 * x[i]);
}

}  // namespace
}  // namespace pullback::test
