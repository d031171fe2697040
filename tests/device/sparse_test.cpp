// Sparse matrices on a device, beyond the rows of the op table.
#include "core/node.hpp"
#include "device/test_device.hpp"

namespace pullback::test {
namespace {

/// Solves with a bidiagonal matrix, and multiplies by it again.
Function there_and_back(std::int64_t size) {
  const Tensor rows = concat({arange(size), arange(size - 1)}, 0);
  const Tensor columns = concat({arange(size), arange(size - 1) + 1}, 0);
  const SparseTensor a = sparse_from_triplets(rows, columns, 1 + 2 * (rows == columns), {size, size});
  return [a](const Tensors& x) { return Tensors{matmul(a, solve(a, x[0]))}; };
}

TEST(DeviceSparse, SolvesASmallSystemAndRefusesALargeOne) {
  const Tensor b = sin(arange(256)).to(f64);
  const Tensors found = OnDevice(there_and_back(256))({b});
  EXPECT_TRUE(detail::node_of(found[0]).is(detail::ValueState::remote));
  EXPECT_TRUE(near(found[0], b, 1e-14));
  EXPECT_REFUSED(OnDevice(there_and_back(257))({ones({257})}), "more than 256 rows runs only on the CPU");
}

}  // namespace
}  // namespace pullback::test
