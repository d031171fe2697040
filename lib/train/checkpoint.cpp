#include "train/checkpoint.hpp"

#include <zlib.h>

#include <unordered_set>

#include "core/escape.hpp"
#include "io/safetensors.hpp"
#include "pullback/creation.hpp"

namespace pullback::detail {
namespace {

constexpr const char* format_name = "pullback-checkpoint";
constexpr const char* format_version = "1";
constexpr std::string_view checksum_lead = R"("crc32":")", blank_checksum = "00000000";

/// Of the whole file, with zeros in the checksum's own place.
std::string checksum_of(const std::string& bytes) {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%08lx",
                crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
  return digits.data();
}

/// The optimizer's parameters that the model does not name, by their places in its list.
nn::Module::Named<Parameter> loose_parameters(const TrainingState& state) {
  nn::Module::Named<Parameter> loose;
  if (state.optimizer == nullptr) return loose;
  std::unordered_set<std::uint64_t> named;
  for (const Parameter& parameter : state.model != nullptr ? state.model->parameters() : Parameters{})
    named.insert(node_of(parameter).identity());
  const Parameters& all = state.optimizer->parameters();
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!named.contains(node_of(all[i]).identity())) loose.emplace_back(sentence("parameter/", i), all[i]);
  }
  return loose;
}

nn::Module::Named<Rng*> generators_of(const TrainingState& state) {
  nn::Module::Named<Rng*> all;
  for (Rng* generator : state.generators) {
    if (generator == nullptr) fail("checkpoint", "a generator is null");
    all.emplace_back(sentence("random/", all.size()), generator);
  }
  if (state.model == nullptr) return all;
  for (const auto& [name, generator] : state.model->named_generators())
    all.emplace_back("model_random/" + name, &generator.source());
  return all;
}

NamedTensors all_but_the_optimizer(const TrainingState& state) {
  NamedTensors entries = weights_of(state);
  for (const auto& [name, generator] : generators_of(state)) {
    const auto words = std::bit_cast<std::array<std::int64_t, 2>>(generator->state());
    entries[name] = tensor(std::span(words));
  }
  return entries;
}

}  // namespace

NamedTensors under(const NamedTensors& entries, const std::string& prefix) {
  NamedTensors found;
  for (auto entry = entries.lower_bound(prefix); entry != entries.end() && entry->first.starts_with(prefix); ++entry)
    found[entry->first.substr(prefix.size())] = entry->second;
  return found;
}

void add_under(NamedTensors& entries, const std::string& prefix, const NamedTensors& added) {
  for (const auto& [name, value] : added) entries[prefix + name] = value;
}

NamedTensors weights_of(const TrainingState& state) {
  NamedTensors weights;
  if (state.model != nullptr) add_under(weights, "model/", state.model->state());
  for (const auto& [name, parameter] : loose_parameters(state)) weights[name] = parameter.value().detach();
  return weights;
}

void load_weights(const TrainingState& state, const NamedTensors& weights) {
  if (state.model != nullptr) state.model->load_state(under(weights, "model/"));
  for (const auto& [name, parameter] : loose_parameters(state)) parameter.assign(weights.at(name));
}

NamedTensors entries_of(const TrainingState& state) {
  NamedTensors entries = all_but_the_optimizer(state);
  if (state.optimizer != nullptr) add_under(entries, "optimizer/", state.optimizer->state());
  return entries;
}

void load_entries(const FileContext& file, const TrainingState& state, const NamedTensors& entries) {
  NamedTensors given;
  for (const auto& [prefix, wanted] : {std::pair{"model/", state.model != nullptr},
                                       {"model_random/", state.model != nullptr},
                                       {"parameter/", state.optimizer != nullptr},
                                       {"random/", !state.generators.empty()}}) {
    if (wanted) add_under(given, prefix, under(entries, prefix));
  }
  check_same_entries(all_but_the_optimizer(state), given, sentence(file.caller, ": ", file.path));
  // The optimizer alone knows what state suits it. It goes first, since it too changes nothing unless all is well.
  try {
    if (state.optimizer != nullptr) state.optimizer->load_state(under(entries, "optimizer/"));
  } catch (const Error& error) {
    file.refuse("the optimizer's ", error.what());
  }
  load_weights(state, given);
  for (const auto& [name, generator] : generators_of(state)) {
    std::array<std::int64_t, 2> words{};
    given.at(name).copy_to(std::span(words));
    generator->load_state(std::bit_cast<std::array<std::uint64_t, 2>>(words));
  }
}

std::string encode_checkpoint(const FileContext& file, const NamedTensors& entries) {
  std::string bytes = encode_safetensors(
      file, {entries, {{"crc32", std::string(blank_checksum)}, {"format", format_name}, {"version", format_version}}});
  bytes.replace(bytes.find(checksum_lead) + checksum_lead.size(), blank_checksum.size(), checksum_of(bytes));
  return bytes;
}

NamedTensors parse_checkpoint(const FileContext& file, std::string bytes) {
  Safetensors contents = parse_safetensors(file, bytes);
  if (contents.metadata["format"] != format_name)
    file.refuse("it is not a checkpoint. For plain weights, use load_state(io::read_safetensors(path))");
  if (contents.metadata["version"] != format_version) {
    file.refuse("it is a checkpoint of version ", shortened(contents.metadata["version"], 20),
                ", and this release reads version ", format_version);
  }
  const std::size_t lead = bytes.find(checksum_lead);
  if (lead == std::string::npos || checksum_of(bytes.replace(lead + checksum_lead.size(), blank_checksum.size(),
                                                             blank_checksum)) != contents.metadata["crc32"]) {
    file.refuse("the checkpoint is damaged: its checksum does not match");
  }
  return std::move(contents.tensors);
}

}  // namespace pullback::detail

namespace pullback {

using namespace detail;

void save_checkpoint(const std::string& path, const TrainingState& state) {
  const FileContext file{"save_checkpoint", path};
  const NamedTensors entries = entries_of(state);
  if (entries.empty()) file.refuse("there is nothing to save");
  write_file(file, encode_checkpoint(file, entries));
}

void load_checkpoint(const std::string& path, const TrainingState& state) {
  const FileContext file{"load_checkpoint", path};
  load_entries(file, state, parse_checkpoint(file, read_file(file)));
}

}  // namespace pullback
