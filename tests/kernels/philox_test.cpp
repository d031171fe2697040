#include "kernels/array/philox.hpp"

#include <gtest/gtest.h>

namespace pullback::test {
namespace {

// The known answers that its authors publish with Random123.
TEST(Philox, GivesThePublishedBits) {
  using kernels::philox;
  using kernels::RandomBits;
  EXPECT_EQ(philox(0, 0, 0), (RandomBits{0xCA00A0459843D731, 0x66C24222C9A845B5}));
  EXPECT_EQ(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX), (RandomBits{0x65B021D60CD8310F, 0x4D02F3222F86DF20}));
  EXPECT_EQ(philox(0xA4093822299F31D0, 0x243F6A8885A308D3, 0x13198A2E03707344),
            (RandomBits{0x0A5E742C2997341C, 0xB0F883D38000DE5D}));
}

}  // namespace
}  // namespace pullback::test
