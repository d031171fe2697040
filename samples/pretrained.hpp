// Finds a pretrained model's files: in a folder, or on huggingface.co by the model's name.
#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <pullback/pullback.hpp>
#include <regex>
#include <string>
#include <vector>

namespace pb = pullback;

/// The path of `file` in the folder `model`, or in a copy that curl fetches once into ~/.cache/pullback/models.
inline std::string pretrained_file(const std::string& model, const std::string& file = "model.safetensors") {
  namespace fs = std::filesystem;
  if (fs::is_directory(model)) return fs::path(model) / file;
  if (!std::regex_match(model, std::regex(R"(\w[\w.-]*/\w[\w.-]*)")))
    throw pb::Error(model + " is not a folder, or a name such as distilbert/distilgpt2");
  const char *const cache = std::getenv("XDG_CACHE_HOME"), *const home = std::getenv("HOME");
  const fs::path path = (cache != nullptr ? fs::path(cache) : fs::path(home != nullptr ? home : ".") / ".cache") /
                        "pullback/models" / model / file;
  if (fs::exists(path)) return path;

  const std::string address = "https://huggingface.co/" + model + "/resolve/main/" + file,
                    partial = path.string() + '.' + std::to_string(getpid());
  std::fprintf(stderr, "Fetching %s\n", address.c_str());
  std::vector<std::string> words{"curl",          "--fail",   "--location", "--silent", "--show-error",
                                 "--create-dirs", "--output", partial,      address};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, "curl", nullptr, nullptr, arguments.data(), environ) != 0 ||
      waitpid(child, &status, 0) < 0 || status != 0) {
    fs::remove(partial);
    throw pb::Error("curl could not fetch " + address);
  }
  fs::rename(partial, path);
  return path;
}
