// Pullback's side of `./run bench --survey` and `--models`. It answers each line from peers/survey.py with one line.
//
//   list | open NUMBER | check | time MODE SECONDS
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <span>

#include "job.hpp"

namespace {

/// The least mean time of a batch of calls, in microseconds. peers/survey.py times its side in the same way.
double time_of(const std::function<void()>& work, double seconds) {
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  const double end = now() + seconds;
  double best = HUGE_VAL;
  for (int batches = 0, calls = 1; batches < 3 || now() < end; ++batches) {
    const double start = now();
    for (int i = 0; i < calls; ++i) work();
    const double elapsed = now() - start;
    best = std::min(best, elapsed / calls);
    if (elapsed < 5e-4) calls *= 2;
  }
  return best * 1e6;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw pullback::Error("usage: pullback_survey FOLDER (SEED | models)");
  const std::string folder = argv[1], choice = argv[2];
  const survey::Jobs jobs =
      choice == "models" ? survey::model_jobs() : survey::survey_jobs(std::stoull(choice), folder);
  survey::Job job;
  for (std::string command; std::cin >> command; std::cout << std::endl) {
    if (command == "list") {
      std::cout << pullback::simd_target();
      for (const auto& entry : jobs) std::cout << ' ' << entry.first;
    } else if (std::size_t number = 0; command == "open" && std::cin >> number) {
      job = {};
      job = jobs.at(number).second();
      pullback::io::write_safetensors(folder + "/inputs.safetensors", std::exchange(job.inputs, {}), job.description);
      for (const auto& mode : job.modes) std::cout << mode.first << ' ';
    } else if (command == "check") {
      pullback::io::write_safetensors(folder + "/results.safetensors", std::exchange(job.results, {})());
    } else if (double seconds = 0; std::cin >> command >> seconds) {
      std::cout << time_of(job.modes.at(command), seconds);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
