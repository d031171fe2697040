// Pullback's half of imports.py: imports MODEL FOLDER
//
// Runs the model on FOLDER/inputs.safetensors, and writes there its outputs and the model itself. Then each line of
// input, such as "jit 0.5", asks for the best milliseconds of the calls that fit in so many seconds.
//
// With --each in place of a model, each line of input names a model to run once. The answer is "ran", or the error.
#include <chrono>
#include <cmath>
#include <iostream>
#include <pullback/onnx.hpp>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

using Named = std::map<std::string, pb::Tensor>;

double best_milliseconds(const std::function<Named()>& call, double seconds) {
  using Clock = std::chrono::steady_clock;
  double best = HUGE_VAL;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds); Clock::now() < end;) {
    const auto start = Clock::now();
    call();
    best = std::min(best, std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  return best;
}

void run_each(const std::string& folder) {
  for (std::string path; std::getline(std::cin, path);) {
    try {
      const pb::onnx::Model model = pb::onnx::read(path);
      Named outputs = model(pb::io::read_safetensors(folder + "/inputs.safetensors"));
      for (auto& [name, output] : outputs) output = pb::is_half(output.dtype()) ? output.to(pb::f32) : output;
      pb::io::write_safetensors(folder + "/outputs.safetensors", outputs);
      std::cout << "ran" << std::endl;
    } catch (const pb::Error& error) {
      std::cout << error.what() << std::endl;
    }
  }
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string folder = argv[2];
  if (std::string_view(argv[1]) == "--each") {
    run_each(folder);
    return 0;
  }
  const pb::onnx::Model model = pb::onnx::read(argv[1]), constant = pb::onnx::read(argv[1], {.constant_weights = true});
  const Named inputs = pb::io::read_safetensors(folder + "/inputs.safetensors");
  const auto run = [](const pb::onnx::Model& net, const Named& x) { return net(x); };
  const auto compiled = pb::compile(run);
  const auto jitted = pb::jit(run);
  const std::map<std::string, std::function<Named()>> ways{{"compile", [&] { return compiled(model, inputs); }},
                                                           {"constant", [&] { return jitted(constant, inputs); }},
                                                           {"eager", [&] { return model(inputs); }},
                                                           {"jit", [&] { return jitted(model, inputs); }}};
  const pb::NoGrad guard;
  for (const auto& [name, call] : ways) {
    call();
    call();  // The third call runs a plan.
    pb::io::write_safetensors((folder + '/').append(name).append(".safetensors"), call());
  }
  pb::onnx::write(folder + "/written.onnx", model);
  std::cout << "ready" << std::endl;
  std::string way;
  for (double seconds = 0; std::cin >> way >> seconds;)
    std::cout << best_milliseconds(ways.at(way), seconds) << std::endl;
} catch (const pb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
