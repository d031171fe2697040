// A libFuzzer harness for the reader that $PULLBACK_READER names. Anything but a result or a pb::Error is a fault.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <pullback/onnx.hpp>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

void read_as(std::string_view reader, const std::string& path, std::size_t size) {
  if (reader == "csv") {
    pb::io::read_csv(path, size % 3 == 0 ? pb::io::CsvOptions{.missing = 0, .unreadable = 1, .header = size % 2 == 0}
                                         : pb::io::CsvOptions{});
  } else if (reader == "idx") {
    pb::io::read_idx(path);
  } else if (reader == "npy") {
    pb::io::read_npy(path);
  } else if (reader == "npz") {
    pb::io::read_npz(path);
  } else if (reader == "sparse") {
    pb::io::read_sparse_npz(path);
  } else if (reader == "onnx") {
    static_cast<void>(pb::onnx::read(path));
  } else if (reader == "safetensors") {
    pb::io::read_safetensors(path);
  } else {
    pb::Rng rng;
    pb::load_checkpoint(path, {.generators = {&rng}});
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const char* const reader = std::getenv("PULLBACK_READER");
  if (reader == nullptr) std::abort();
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    read_as(reader, "/proc/self/fd/" + std::to_string(file), size);
  } catch (const pb::Error&) {
    // Refusing is right.
  }
  return 0;
}
