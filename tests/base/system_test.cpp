// What must hold of memory and threads on every system. This needs only lib/base.
#include "base/system.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <thread>

#include "base/memory_pool.hpp"

namespace pullback::test {
namespace {

TEST(SystemPages, AreAlignedAndMayGoBackInParts) {
  constexpr std::size_t alignment = std::size_t{2} << 20, parts = 8;
  for (int round = 0; round < 10; ++round) {
    auto* const pages = static_cast<char*>(os::map_aligned_pages(parts * os::page_multiple, alignment));
    ASSERT_NE(pages, nullptr);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pages) % alignment, 0U);
    for (std::size_t part = 0; part < parts; ++part) pages[part * os::page_multiple] = static_cast<char>(part);
    for (std::size_t turn = 0; turn < parts; ++turn) {
      const std::size_t part = turn * 3 % parts;
      EXPECT_EQ(pages[part * os::page_multiple], static_cast<char>(part));
      os::unmap_pages(pages + part * os::page_multiple, os::page_multiple);
    }
  }
}

TEST(SystemPages, AreRefusedPastTheAddressSpace) {
  EXPECT_EQ(os::map_aligned_pages(std::size_t{1} << 60, os::page_multiple), nullptr);
  EXPECT_FALSE(os::has_address_space(std::size_t{1} << 60));
  EXPECT_TRUE(os::has_address_space(os::page_multiple));
  EXPECT_GT(os::memory_bytes(), std::uint64_t{1} << 26);
}

TEST(SystemThreads, CanBeMadeAndAreKnownOf) {
  EXPECT_GE(os::main_stack_bytes(), std::uint64_t{1} << 20);
  EXPECT_TRUE(os::can_make_thread(std::size_t{8} << 20));
  std::thread([] { EXPECT_FALSE(os::is_single_threaded()); }).join();
}

TEST(SystemThreads, GiveTheirCachedBlocksBackWhenTheyEnd) {
  kernels::trim_pool();
  const std::size_t before = kernels::pool_usage().reserved_bytes;
  for (int round = 0; round < 10; ++round) {
    std::thread([] {
      const kernels::Scratch<char> small(4000);
      const kernels::Scratch<char> middling(200'000);
    }).join();
  }
  kernels::trim_pool();
  EXPECT_LE(kernels::pool_usage().reserved_bytes, before);
}

TEST(SystemMaths, LogGammaOfAHalfIsHalfOfLogPi) {
  EXPECT_NEAR(os::log_gamma(0.5), std::log(std::numbers::pi) / 2, 1e-15);
  EXPECT_NEAR(os::log_gamma(-0.5), std::log(4 * std::numbers::pi) / 2, 1e-15);
}

}  // namespace
}  // namespace pullback::test
