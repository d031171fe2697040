// Arguments that look like a container or a handle, but hold more.
#include <deque>
#include <map>
#include <optional>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

template <class Base>
struct Extended : Base {
  Extended(const Base& base, double factor) : Base(base), scale(factor) {}
  double scale;
};

class Bag {
 public:
  using value_type = Tensor;
  Bag(Tensors items, double factor) : scale(factor), items_(std::move(items)) {}
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }

  double scale;

 private:
  Tensors items_;
};

template <class Argument>
void expect_scale_is_seen(Argument argument) {
  const auto fast = jit([](const Argument& given, const Tensor& x) { return given.scale * x; });
  for (const double scale : {1, 1, 1, 1, 2, 3}) {
    argument.scale = scale;
    EXPECT_TRUE(near(fast(argument, ones({1})), {scale}));
  }
  EXPECT_THAT(fast.text(), HasSubstr("members which a replay could not see"));
}

TEST(JitHiddenMembers, AreSeenToChange) {
  expect_scale_is_seen(Extended<Tensors>({ones({2})}, 1));
  expect_scale_is_seen(Extended<Values>({1, 2}, 1));
  expect_scale_is_seen(Extended<std::map<int, double>>({{1, 2}}, 1));
  expect_scale_is_seen(Extended<std::optional<double>>(1.5, 1));
  expect_scale_is_seen(Extended<Parameter>(parameter(ones({1})), 1));
  expect_scale_is_seen(Bag({ones({2})}, 1));
}

TEST(JitHiddenMembers, AreSeenWithinAStruct) {
  struct Settings {
    std::vector<Extended<Values>> layers;
  };
  const auto fast = jit([](const Settings& settings, const Tensor& x) { return settings.layers[0].scale * x; });
  for (const double scale : {1, 1, 1, 1, 2}) EXPECT_TRUE(near(fast(Settings{{{{1}, scale}}}, ones({1})), {scale}));
}

TEST(JitHiddenMembers, AStandardContainerOrAVectorByAnotherNameIsReplayed) {
  struct Batch : Tensors {
    using Tensors::Tensors;
  };
  const auto fast =
      jit([](const Batch& batch, const std::deque<std::string>& names, std::pair<int, std::optional<int>> pair) {
        return batch[0] * static_cast<double>(names.size()) + pair.first;
      });
  for (const double value : {1, 2, 3})
    EXPECT_TRUE(near(fast(Batch{full({1}, value)}, std::deque<std::string>{"a", "b"}, std::pair(1, std::optional(2))),
                     {2 * value + 1}));
  EXPECT_EQ(fast.statistics().hits, 2);
}

}  // namespace
}  // namespace pullback::test
