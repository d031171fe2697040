// The library in a process that it does not own.
#include <fstream>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/control_groups.hpp"
#include "support/child_process.hpp"
#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

#ifdef PULLBACK_HAS_FORK
TEST(Fork, TheChildRunsProductsAndSamples) {
  const ThreadCount several(4);
  const Parameter w = parameter(ones({300, 300}));
  for (int round = 0; round < 20; ++round) {
    matmul(w, w);
    EXPECT_EQ(in_child([&] {
                alarm(60);
                if (round % 2 == 0) set_threads(3);
                const Evaluation total = sum_gradients(2, [&](std::size_t) { return max(matmul(w, w)); });
                if (total.loss.item() != 600) throw Error("wrong");
              }),
              0);
  }
}
#endif

#ifndef PULLBACK_SANITIZE_ADDRESS
TEST(MemoryPool, GivesUpTheSizesOfEarlierWorkFirst) {
  Rng rng{1};
  release_cached_memory();
  {
    Tensors earlier;
    for (int i = 0; i < 120; ++i) earlier.push_back(rand({1 << 18}, rng));
  }
  const auto step = [&] {
    for (const int size : {12 << 20, 16 << 20}) static_cast<void>(rand({size}, rng));
  };
  step();
  const std::size_t before = kernels::pool_usage().system_allocations;
  step();
  EXPECT_EQ(kernels::pool_usage().system_allocations, before);
}
#endif

using TextByPath = std::map<std::string, std::string>;

/// What `quota` finds on a system that has just these files.
auto quota_among(const TextByPath& files, const auto& quota) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
    root.write(name, text);
  }
  return quota(root.path(""));
}

TEST(MemoryQuota, IsTheLeastOfAGroupAndItsAncestors) {
  const auto quota_of = [](const TextByPath& files) { return quota_among(files, os::memory_quota); };
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}), std::nullopt);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/job/step\n"},
                      {"sys/fs/cgroup/job/memory.max", "4096\n"},
                      {"sys/fs/cgroup/job/step/memory.max", "max\n"}}),
            4096U);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n"},
                      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"}}),
            8192U);
}

TEST(CpuQuota, IsTheLeastOfAGroupAndItsAncestors) {
  const auto quota_of = [](const TextByPath& files) { return quota_among(files, os::cpu_quota); };
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "400000 100000\n"}}), 4);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/pod/job\n"},
                      {"sys/fs/cgroup/pod/cpu.max", "150000 100000\n"},
                      {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n"}}),
            2);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            3);
}

// Few Arm processors can trap, and qemu's cannot.
#if defined(__x86_64__)

/// Makes these exceptions of SSE trap while it lives.
class Trapping {
 public:
  explicit Trapping(unsigned masks) : before_(_MM_GET_EXCEPTION_MASK()), masked_(before_ & ~masks) {
    _MM_SET_EXCEPTION_MASK(masked_);
  }
  Trapping(const Trapping&) = delete;
  Trapping& operator=(const Trapping&) = delete;
  ~Trapping() { _MM_SET_EXCEPTION_MASK(before_); }

  bool is_unchanged() const { return _MM_GET_EXCEPTION_MASK() == masked_; }

 private:
  unsigned before_;
  unsigned masked_;
};

TEST_P(EveryOp, RunsWhereInvalidOperationsTrap) {
  on_every_simd_target([] {
    const Tensors x = variables_of(GetParam().inputs(), f32);
    const auto step = [&] { return (probe(GetParam().apply(x)) + sum(x[0])).backward(); };
    const auto compiled = compile(step, {.least_elements = 0});
    Tensor eager;
    {
      const Trapping traps(_MM_MASK_INVALID | _MM_MASK_DIV_ZERO);
      eager = step()[x[0]];
      for (int call = 0; call < 2; ++call) compiled();
      EXPECT_TRUE(traps.is_unchanged());
    }
    EXPECT_TRUE(same_bits(eager, step()[x[0]]));
  });
}

TEST(Traps, StayQuietThroughTraining) {
  const Trapping traps(_MM_MASK_INVALID | _MM_MASK_DIV_ZERO | _MM_MASK_OVERFLOW);
  Rng rng{1};
  const nn::Sequential model(nn::Linear(3, 5, rng), nn::BatchNorm(5), nn::Dropout(0.1, rng), nn::Linear(5, 1, rng));
  const auto loss_of = [&](const Tensor& x) { return mean(square(model(x) / (1 + exp(slice(x, 1, 0, 1))))); };
  const Dataset data{Scaler::standard(arange(3)).apply(randn({9, 3}, rng))};
  optim::Adam adam(model.parameters(), {.eps = 0});
  optim::Lbfgs lbfgs(model.parameters());
  fit(loss_of, data, adam, {.validation = data, .clip_norm = 1, .progress = false});
  fit(loss_of, data, lbfgs, {.epochs = 2, .progress = false});
  EXPECT_TRUE(traps.is_unchanged());
}

#endif

}  // namespace
}  // namespace pullback::test
