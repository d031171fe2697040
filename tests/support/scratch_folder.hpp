// Files that last for one test.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>

namespace pullback::test {

/// Windows has no shell for `ScratchFolder::runs`, so what needs Graphviz or LaTeX is skipped there.
#ifdef _WIN32
inline constexpr bool has_shell = false;
#else
inline constexpr bool has_shell = true;
#endif

inline std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class ScratchFolder {
 public:
  ScratchFolder() {
    std::random_device entropy;
    do {
      folder_ = (std::filesystem::temp_directory_path() / ("pullback-" + std::to_string(entropy()))).generic_string();
    } while (!std::filesystem::create_directory(folder_));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + '/' + name; }

  /// Returns the path.
  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  /// Whether a shell command succeeds in this folder.
  bool runs(const std::string& command) const { return std::system(("cd " + folder_ + " && " + command).c_str()) == 0; }

 private:
  std::string folder_;
};

}  // namespace pullback::test
