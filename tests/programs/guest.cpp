// Things that a program may do around the library, each of which needs a process of its own: guest CASE
#include <array>
#include <iostream>
#include <pullback/pullback.hpp>

#include "../support/meeting.hpp"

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
  pb::test::Meeting both(2);
  const auto deep = [&](std::size_t) {
    both.arrive_and_wait();
    std::array<volatile char, 6'000'000> bytes;
    for (volatile char& byte : bytes) byte = 1;
    return pb::scalar(bytes[1234]);
  };
  return pb::sum_gradients(2, deep).loss.item() == 2;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view name = argv[1];
  if (name == "stack") return uses_six_megabytes_of_stack_on_each_thread() ? 0 : 1;
  if (name == "exit") {
    print_a_derivation();
    last_words.is_wanted = true;
  }
  std::cout << pb::simd_target() << " gives " << pb::sum(pb::exp(pb::zeros({100}))).item() << '\n';
}
