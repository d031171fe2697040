// A warm training step must not call the system allocator, eager, compiled or jitted. This program counts every call.
#include <atomic>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace {
std::atomic<long> allocations = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are glibc's names.
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t bytes);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

extern "C" void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}

int main() {
  namespace pb = pullback;
  pb::set_threads(1);  // Which thread first needs which block is a matter of timing.
  pb::Rng rng{1};
  const pb::nn::Mlp network(200, {100, 50, 10}, rng);
  const pb::Tensor x = pb::randn({64, 200}, rng), labels = pb::randint(0, 10, {64}, rng);
  pb::optim::Adam adam(network.parameters());
  const auto step = [&] { adam.step(pb::cross_entropy(network(x), labels).backward()); };
  const auto compiled = pb::compile(step);
  // With large ops, jit would audit every call.
  const pb::nn::Mlp small(20, {10, 5, 10}, rng);
  pb::optim::Adam small_adam(small.parameters());
  const auto jitted =
      pb::jit([](const pb::nn::Mlp& net, pb::optim::Adam& optimizer, const pb::Tensor& inputs,
                 const pb::Tensor& classes) { optimizer.step(pb::cross_entropy(net(inputs), classes).backward()); },
              small, small_adam, pb::randn({64, 20}, rng), labels);
  for (int i = 0; i < 16; ++i) jitted();
  const auto count = [&] {
    const long before = allocations;
    for (int i = 0; i < 5; ++i) {
      step();
      compiled();
      jitted();
    }
    return allocations - before;
  };
  const long cold = count();
  long warm = -1;
  // An audit allocates, and the clock decides when one comes.
  for (int attempt = 0; attempt < 100 && warm < 0; ++attempt) {
    const std::int64_t audits = jitted.statistics().audits;
    const long counted = count();
    if (jitted.statistics().audits == audits) warm = counted;
  }
  std::printf("%ld allocations cold, %ld warm\n", cold, warm);
  return cold > 0 && warm == 0 ? 0 : 1;
}
