#include <sstream>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST(Printing, AlignsRowsAndSaysDtypeNameAndShape) {
  EXPECT_EQ(printed(tensor({1.5, -2.0, 30.0, 4.0}, {2, 2}).named("h")), "[[1.5,  -2],\n [ 30,   4]]  f64 h [2, 2]");
  EXPECT_EQ(printed(tensor({true, false})), "[ true, false]  boolean [2]");
  EXPECT_EQ(printed(zeros({0, 3})), "[]  f32 [0, 3]");
  EXPECT_EQ(printed(arange(2000)), "[   0,    1,    2, ..., 1997, 1998, 1999]  i64 [2000]");
}

TEST(Reading, FollowsViewsAndChecksBounds) {
  const Tensor x = transpose(reshape(arange(6), {2, 3}));
  EXPECT_EQ(x.at({2, 0}), 2);
  EXPECT_EQ(x.at({-1, -1}), 5);
  EXPECT_THAT(x.to_vector<int>(), testing::ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_REFUSED(x.at({3, 0}), "index [3, 0] is outside [3, 2]");
  EXPECT_REFUSED(x.item(), "exactly one element");
  std::array<float, 5> too_few{};
  EXPECT_REFUSED(x.copy_to(std::span(too_few)), "the span holds 5");
}

TEST(Parameter, CopiesShareIdentityAndClonesDoNot) {
  const Parameter p = parameter(floats({1}));
  const Parameters others{p, p.clone()};
  const Tensor snapshot = p;
  p.assign(floats({2}));
  EXPECT_TRUE(near(others[0], {2}));
  EXPECT_TRUE(near(others[1], {1}));
  EXPECT_TRUE(near(snapshot, {1}));
  EXPECT_REFUSED(p.assign(floats({1, 2})), "must stay the same");
  EXPECT_REFUSED(p.assign(tensor({1.0})), "must stay the same");
  EXPECT_REFUSED(parameter(tensor({1})), "only floats have gradients");
}

template <class T>
concept SumsWithFlagOnly = requires(T t) {
  sum(t, true);
};
template <class T>
concept FillsWithDtype = requires(T dtype) {
  full({3}, dtype);
};
template <class T>
concept TakesSizes = requires(T v) {
  zeros({v.size(), 1});
};

TEST(Slips, DoNotCompile) {
  EXPECT_FALSE((std::is_assignable_v<Parameter&, Tensor>));  // W = W - lr * g
  EXPECT_FALSE((std::is_assignable_v<decltype(slice(Tensor(), 0, 0, 1)), Tensor>));
  EXPECT_FALSE((std::is_assignable_v<decltype(Gradients()[Parameter()]), Tensor>));
  EXPECT_FALSE(SumsWithFlagOnly<Tensor>);
  EXPECT_FALSE(FillsWithDtype<DType>);
  EXPECT_TRUE(FillsWithDtype<double>);
  EXPECT_TRUE(TakesSizes<Values>);
}

}  // namespace
}  // namespace pullback::test
