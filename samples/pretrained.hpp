// Finds a pretrained model's files: in a folder, or on huggingface.co by the model's name.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <pullback/pullback.hpp>
#include <random>
#include <regex>
#include <sstream>
#include <string>

namespace pb = pullback;

inline std::filesystem::path cache_folder() {
  if (const char* const chosen = std::getenv("XDG_CACHE_HOME")) return chosen;
  for (const char* const variable : {"HOME", "USERPROFILE"}) {
    if (const char* const home = std::getenv(variable)) return std::filesystem::path(home) / ".cache";
  }
  return ".cache";
}

/// The address and the path go to curl's input, so no shell reads them.
inline bool download(const std::string& address, const std::string& path) {
  std::ostringstream options;
  options << "url = " << std::quoted(address) << "\noutput = " << std::quoted(path) << '\n';
  std::FILE* const curl = popen("curl --fail --location --silent --show-error --create-dirs --config -", "w");
  if (curl == nullptr) return false;
  std::fputs(options.str().c_str(), curl);
  return pclose(curl) == 0;
}

/// The path of `file` in the folder `model`, or in a copy that curl fetches once into ~/.cache/pullback/models.
inline std::string pretrained_file(const std::string& model, const std::string& file = "model.safetensors") {
  namespace fs = std::filesystem;
  if (fs::is_directory(model)) return (fs::path(model) / file).string();
  if (!std::regex_match(model, std::regex(R"(\w[\w.-]*/\w[\w.-]*)")))
    throw pb::Error(model + " is not a folder, or a name such as distilbert/distilgpt2");
  std::string path = (cache_folder() / "pullback/models" / model / file).string();
  if (fs::exists(path)) return path;

  const std::string address = "https://huggingface.co/" + model + "/resolve/main/" + file;
  const std::string partial = path + '.' + std::to_string(std::random_device()());
  std::fprintf(stderr, "Fetching %s\n", address.c_str());
  if (!download(address, partial)) {
    fs::remove(partial);
    throw pb::Error("curl could not fetch " + address);
  }
  fs::rename(partial, path);
  return path;
}
