// A program on a machine that lacks something. Each case needs a process of its own: scarce CASE [AMOUNT]
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <iostream>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

bool leave_address_space(rlim_t megabytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * static_cast<rlim_t>(getpagesize()) + megabytes * 1'000'000;
  const rlimit limit{bytes, bytes};
  return setrlimit(RLIMIT_AS, &limit) == 0;
}

/// The limit counts all the threads of a user, and does not bind root.
bool allow_threads(rlim_t count) {
  constexpr uid_t unused_user = 54321;
  const rlimit limit{count, count};
  return (geteuid() != 0 || setuid(unused_user) == 0) && setrlimit(RLIMIT_NPROC, &limit) == 0;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view name = argv[1];
  pb::set_threads(1);
  if (name == "idle") {
    static_cast<void>(std::array{pb::ones({50'000'000}), pb::ones({50'000'000})});
    if (!leave_address_space(10)) return 1;
    std::cout << "gives " << pb::max(pb::ones({16'000'000})).item() << '\n';
    return 0;
  }
  const pb::Tensor x = pb::ones({300, 300}, name == "f16" ? pb::f16 : pb::f32);
  if (name == "memory" && !leave_address_space(std::stoul(argv[2]))) return 1;
  if (name == "threads" && !allow_threads(std::stoul(argv[2]))) return 1;
  if (name != "f16") pb::set_threads(8);
  double entry = 0;
  for (int round = 0; round < (name == "f16" ? 1 : 50); ++round) entry = pb::matmul(x, x).at({299, 299});
  std::cout << pb::simd_target() << " gives " << entry << " on " << pb::threads() << " threads\n";
}
