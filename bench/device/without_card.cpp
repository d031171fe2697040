// What can be learned of a step on a machine with no GPU.
//
//   pullback_without_card text WORKLOAD
//     Prints the StableHLO of one step of fit.
//   pullback_without_card compile CARD.txtpb STEP.mlir FOLDER
//     Compiles it for that card, with XLA's dumps in the folder, and prints the bytes that it needs as JSON.
#include <iostream>

#include "core/backend.hpp"
#include "device/client.hpp"
#include "device/folders.hpp"
#include "io/file.hpp"
#include "workloads.hpp"

namespace pullback::bench {
namespace {

using namespace detail;

struct StepText {
  std::string text;
};

/// A device that ends the run by throwing the first program that it is given.
class TextOnly final : public Backend {
 public:
  TextOnly() : Backend({}) {}

  std::shared_ptr<const Backend> with(const DeviceOptions& /*other*/) const override { return nullptr; }
  std::string name() const override { return "text"; }
  std::int64_t memory_bytes() const override { return std::int64_t{80} << 30; }
  std::shared_ptr<const DeviceArray> send(const void* /*elements*/, DType /*dtype*/,
                                          const Shape& /*shape*/) const override {
    return nullptr;
  }
  bool holds(const DeviceArray& /*array*/) const override { return true; }
  std::shared_ptr<const DeviceCode> compile(const std::string& stablehlo,
                                            const CompileHints& /*hints*/) const override {
    throw StepText{stablehlo};
  }
};

void print_step(const std::string& name) {
  const DeviceWorkload workload(name);
  const FitOptions options{.batching = Batching::mini_batch(workload.rows),
                           .progress = false,
                           .device = Device(std::make_shared<const TextOnly>())};
  try {
    fit(workload.loss, workload.data(2 * workload.rows), *workload.optimizer, options);
  } catch (const StepText& step) {
    std::cout << step.text;
  }
}

void compile(const std::string& card, const std::string& step, const std::string& folder) {
  const std::filesystem::path plugin = installed_plugin("cuda");
  const pjrt::Api api(plugin.string());
  const pjrt::Settings settings{{"target_config", read_file({"compile", card})}, {"topology", std::string("1x1x1")}};
  const std::vector<PJRT_NamedValue> values = pjrt::named_values(settings);
  const auto described = api.call(&PJRT_Api::PJRT_TopologyDescription_Create, [&](auto& arguments) {
    arguments.topology_name = "";
    arguments.create_options = values.data();
    arguments.num_options = values.size();
  });

  pjrt::Settings flags = compiler_flags("cuda", plugin, {});
  flags.push_back({"xla_gpu_enable_triton_gemm", false});  // Its kernels are chosen by timing them on the card.
  flags.push_back({"xla_dump_to", folder});
  const std::string options = pjrt::compile_options(flags, 1);
  const std::string text = read_file({"compile", step});
  const PJRT_Program program = pjrt::program_of(text);
  const auto compiled = api.call(&PJRT_Api::PJRT_Compile, [&](auto& arguments) {
    arguments.topology = described.topology;
    arguments.program = &program;
    arguments.compile_options = options.data();
    arguments.compile_options_size = options.size();
  });
  const auto bytes = api.call(&PJRT_Api::PJRT_Executable_GetCompiledMemoryStats,
                              [&](auto& arguments) { arguments.executable = compiled.executable; });
  std::cout << R"({"temporary": )" << bytes.temp_size_in_bytes << R"(, "new results": )"
            << bytes.output_size_in_bytes - bytes.alias_size_in_bytes << "}\n";
}

}  // namespace
}  // namespace pullback::bench

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "text") {
    pullback::bench::print_step(words[1]);
  } else if (words.size() == 4 && words[0] == "compile") {
    pullback::bench::compile(words[1], words[2], words[3]);
  } else {
    throw pullback::Error("usage: pullback_without_card (text WORKLOAD | compile CARD.txtpb STEP.mlir FOLDER)");
  }
} catch (const pullback::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
