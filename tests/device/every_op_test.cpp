// Every row of the op table on a device, against the CPU, which the table's other tests hold to its formulas.
#include <random>

#include "core/op.hpp"
#include "device/test_device.hpp"
#include "program/tracer.hpp"
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

TEST(DeviceOps, EachOpHasAFormOrAnExpansion) {
  for (const detail::Op* op : detail::all_ops()) {
    if (op->kernel == nullptr && op->view == nullptr && op->several == nullptr)
      continue;                          // It only stands for ops in an equation.
    if (op->name == "result") continue;  // The form of an op with several results gives each.
    const bool has_form = op->stablehlo.exists() || (op->several != nullptr && op->several->stablehlo != nullptr);
    EXPECT_TRUE(has_form || detail::has_expansion(*op)) << op->name;
  }
}

/// The value, and as many orders of gradient as are asked for.
Tensors with_gradients(const OpCase& row, const Tensors& given, int orders) {
  Tensors x;
  for (const Tensor& input : given) x.push_back(variable(input));
  Tensors results{row.apply(x)};
  Tensor loss = probe(results[0].to(is_half(results[0].dtype()) ? f32 : results[0].dtype()));
  for (int order = 0; order < orders && loss.tracked(); ++order) {
    const Tensors gradients = grad(loss, x);
    results.insert(results.end(), gradients.begin(), gradients.end());
    loss = probe(gradients[0]);
    for (const Tensor& gradient : std::span(gradients).subspan(1)) loss += probe(gradient);
  }
  for (Tensor& result : results) result = result.detach();
  return results;
}

/// A few elements of each input are replaced.
Arrays with_special_values(const OpCase& row, std::uint64_t seed) {
  Arrays arrays = row.inputs();
  const std::array values{0.0, -0.0, 1.0, -1.0, infinity, -infinity, not_a_number};
  std::mt19937_64 random(seed);
  for (Array& array : arrays) {
    for (std::size_t i = 0; i < 1 + array.values.size() / 16; ++i)
      array.values[random() % array.values.size()] = values[(seed + i) % values.size()];
  }
  return arrays;
}

class RowOnDevice {
 public:
  RowOnDevice(const OpCase& row, int orders)
      : function_([&row, orders](const Tensors& x) { return with_gradients(row, x, orders); }),
        on_device_(function_),
        is_convolution_(row.name.starts_with("conv")) {}

  /// Both give the same results, or both throw.
  testing::AssertionResult agrees(const Tensors& inputs) const {
    Tensors expected;
    Tensors found;
    const std::string cpu_error = error_from([&] { expected = function_(inputs); });
    const std::string device_error = error_from([&] { found = on_device_(inputs); });
    if ((cpu_error == "no error") != (device_error == "no error"))
      return testing::AssertionFailure() << "the CPU gives " << cpu_error << ", and the device " << device_error;
    // Where a gradient sums infinite terms, their order decides between an infinity and NaN.
    for (std::size_t i = 1; i < found.size(); ++i) {
      const Tensor may_differ = (isnan(found[i]) & isinf(expected[i])) | (isinf(found[i]) & isnan(expected[i]));
      found[i] = where(may_differ, expected[i], found[i]);
    }
    // Whether an element that is not finite meets the zeros of padding, strides and dilation depends on the algorithm.
    const bool may_spread_nan =
        is_convolution_ && std::ranges::any_of(inputs, [](const Tensor& x) { return all(isfinite(x)).item() == 0; });
    for (std::size_t i = 0; may_spread_nan && i < found.size(); ++i)
      found[i] = where(isnan(found[i]) | isnan(expected[i]), expected[i], found[i]);
    return agree(found, expected, inputs[0].dtype() == f64 ? 1e-11 : 1e-4);
  }

 private:
  Function function_;
  OnDevice on_device_;
  bool is_convolution_;
};

// It needs no plugin, so it is quick under the sanitizers too.
TEST(DeviceOps, EveryRowIsWrittenWithItsGradients) {
  const auto of_row = [](std::size_t number, const Tensors& x) { return with_gradients(op_table()[number], x, 1); };
  for (std::size_t number = 0; number < op_table().size(); ++number)
    EXPECT_THAT(stablehlo(of_row, number, constants_of(op_table()[number].inputs(), f32)), testing::HasSubstr("@main"));
}

// Loading a plugin takes longer than compiling a row, so each test has a share of the rows.
constexpr std::size_t shares_of_rows = 16;
class DeviceRows : public testing::TestWithParam<std::size_t> {};

TEST_P(DeviceRows, AgreeWithTheCpu) {
  for (std::size_t number = GetParam(); number < op_table().size(); number += shares_of_rows) {
    const OpCase& row = op_table()[number];
    const RowOnDevice first_order(row, 1);
    EXPECT_TRUE(first_order.agrees(constants_of(row.inputs(), f32))) << row.name;
    for (std::uint64_t seed = 0; seed < 14; ++seed) {
      EXPECT_TRUE(first_order.agrees(constants_of(with_special_values(row, seed), f32)))
          << row.name << " at special values, seed " << seed;
    }
    EXPECT_TRUE(RowOnDevice(row, 2).agrees(constants_of(row.inputs(), f64))) << row.name << " in f64";
    if (row.takes_empty) {
      EXPECT_TRUE(first_order.agrees(constants_of(row.inputs(true), f32))) << row.name << " when empty";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, DeviceRows, testing::Range(std::size_t{0}, shares_of_rows));

}  // namespace
}  // namespace pullback::test
