// Things that a program may do around the library, each of which needs a process of its own: guest CASE
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <iostream>
#include <latch>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

void print_a_derivation() {
  const pb::Parameter theta = pb::parameter(pb::ones({2}), "theta-hat");
  const pb::Tensor loss = pb::sum(pb::tanh(theta * pb::parameter(pb::ones({2}), "alpha")));
  std::cout << pb::equations(loss).latex() << pb::to_dot(loss) << pb::nn::Sequential(pb::tanh).clone().size()
            << " printed\n";
}

/// Made before the library has used any static object of its own, and so destroyed after them.
struct LastWords {
  ~LastWords() {
    if (is_wanted) print_a_derivation();
  }
  bool is_wanted = false;
} last_words;

bool uses_six_megabytes_of_stack_on_each_thread() {
  pb::set_threads(2);
  std::latch both(2);
  const auto deep = [&](std::size_t) {
    both.arrive_and_wait();
    std::array<volatile char, 6'000'000> bytes;
    for (volatile char& byte : bytes) byte = 1;
    return pb::scalar(bytes[1234]);
  };
  return pb::sum_gradients(2, deep).loss.item() == 2;
}

bool takes_idle_memory_back_under_a_limit() {
  pb::set_threads(1);
  static_cast<void>(std::array{pb::ones({50'000'000}), pb::ones({50'000'000})});
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * static_cast<rlim_t>(getpagesize()) + 10'000'000;
  const rlimit limit{bytes, bytes};
  return setrlimit(RLIMIT_AS, &limit) == 0 && pb::max(pb::ones({16'000'000})).item() == 1;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view name = argv[1];
  if (name == "stack") return uses_six_megabytes_of_stack_on_each_thread() ? 0 : 1;
  if (name == "limit") return takes_idle_memory_back_under_a_limit() ? 0 : 1;
  if (name == "exit") {
    print_a_derivation();
    last_words.is_wanted = true;
  }
  std::cout << pb::simd_target() << " gives " << pb::sum(pb::exp(pb::zeros({100}))).item() << '\n';
}
