#include "train/checkpoint.hpp"

#include <zlib.h>

#include <unordered_set>

#include "core/leaf.hpp"
#include "io/safetensors.hpp"
#include "nn/module_tree.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

constexpr const char* format_name = "pullback-checkpoint";
constexpr const char* format_version = "2";
constexpr std::string_view checksum_lead = R"("crc32":")", blank_checksum = "00000000";

/// Of the whole file, with zeros in the checksum's own place.
std::string checksum_of(const std::string& bytes) {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%08lx",
                crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
  return digits.data();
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
  NamedTensors entries;
  for (const auto& [name, cell] : named_cells(state)) entries[name] = value_in(cell).detach();
  for (const auto& [name, generator] : generators_of(state)) {
    const auto words = std::bit_cast<std::array<std::int64_t, 2>>(generator->state());
    entries[name] = tensor(std::span(words));
  }
  return entries;
}

/// Text as i64 bytes, so that it can stand among tensors, and back.
Tensor text_tensor(const std::string& text) { return tensor(std::vector<unsigned char>(text.begin(), text.end())); }

std::string text_in(const Tensor& bytes) {
  const std::vector<unsigned char> text = bytes.to_vector<unsigned char>();
  return {text.begin(), text.end()};
}

/// The entry that holds each of the optimizer's parameters. A shared one goes by the first of its names.
std::vector<std::string> entry_names(const TrainingState& state) {
  std::unordered_map<const Part*, std::string> name_of;
  for (const auto& [name, cell] : named_cells(state)) name_of.emplace(cell.get(), name);
  std::vector<std::string> names;
  for (const Parameter& parameter : state.optimizer->parameters()) names.push_back(name_of.at(&cell_of(parameter)));
  return names;
}

/// With the names that the optimizer itself knows its parameters by.
optim::State optimizer_state_in(const FileContext& file, const TrainingState& state, const NamedTensors& entries) {
  const std::string own = state.optimizer->description();
  if (const auto kind = entries.find("optimizer_kind"); kind != entries.end() && text_in(kind->second) != own)
    file.refuse("it was saved with the optimizer ", shortened(text_in(kind->second), 300), ", but this one is ", own);
  optim::State saved = under(entries, "optimizer/");
  NamedTensors places = under(entries, "place/");
  if (places.empty()) return saved;
  const std::vector<std::string> in_file = entry_names(state),
                                 in_optimizer = distinct_names(state.optimizer->parameters());
  for (std::size_t i = 0; i < in_file.size(); ++i) {
    const auto place = places.extract(in_file[i]);
    if (!place) file.refuse("it was saved without ", in_file[i], " in the optimizer, but this one has it");
    saved["place/" + in_optimizer[i]] = place.mapped();
  }
  if (!places.empty())
    file.refuse("it was saved with ", shortened(places.begin()->first, 100),
                " in the optimizer, but this one does not have it");
  return saved;
}

}  // namespace

nn::Module::Named<std::shared_ptr<Part>> named_cells(const nn::Module* model, const Parameters& parameters) {
  nn::Module::Named<std::shared_ptr<Part>> cells;
  std::unordered_set<const Part*> in_model;
  if (model != nullptr) cells = ModuleTree::of(*model).named_cells();
  for (auto& [name, cell] : cells) {
    name.insert(0, "model/");
    in_model.insert(cell.get());
  }
  Parameters loose = parameters;
  std::erase_if(loose, [&](const Parameter& parameter) { return in_model.contains(&cell_of(parameter)); });
  const std::vector<std::string> names = distinct_names(loose);
  for (std::size_t i = 0; i < loose.size(); ++i)
    cells.emplace_back("parameter/" + names[i], Access::member(loose[i]).part());
  return cells;
}

nn::Module::Named<std::shared_ptr<Part>> named_cells(const TrainingState& state) {
  return named_cells(state.model, state.optimizer != nullptr ? state.optimizer->parameters() : Parameters{});
}

NamedTensors entries_of(const TrainingState& state) {
  NamedTensors entries = all_but_the_optimizer(state);
  if (state.optimizer == nullptr) return entries;
  add_under(entries, "optimizer/", state.optimizer->state());
  entries["optimizer_kind"] = text_tensor(state.optimizer->description());
  const std::vector<std::string> names = entry_names(state);
  std::erase_if(entries, [](const auto& entry) { return entry.first.starts_with("optimizer/place/"); });
  for (std::size_t i = 0; i < names.size(); ++i) entries["place/" + names[i]] = full({}, i, i64);
  return entries;
}

void load_entries(const FileContext& file, const TrainingState& state, const NamedTensors& entries,
                  const std::function<void()>& verify) {
  NamedTensors given;
  for (const auto& [prefix, wanted] : {std::pair{"model/", state.model != nullptr},
                                       {"model_random/", state.model != nullptr},
                                       {"parameter/", state.optimizer != nullptr},
                                       {"random/", !state.generators.empty()}}) {
    if (wanted) add_under(given, prefix, under(entries, prefix));
  }
  check_same_entries(all_but_the_optimizer(state), given, sentence(file.caller, ": ", file.path));
  const optim::State of_optimizer =
      state.optimizer != nullptr ? optimizer_state_in(file, state, entries) : optim::State{};
  const auto naming_the_file = [&](std::string_view part, const auto& load) {
    try {
      load();
    } catch (const Error& error) {
      file.refuse("the ", part, "'s ", error.what());
    }
  };
  const auto generators = generators_of(state);
  Transaction transaction;
  if (state.model != nullptr) naming_the_file("model", [&] { state.model->load_state(under(given, "model/")); });
  for (const auto& [name, cell] : named_cells(state)) {
    if (name.starts_with("parameter/")) give_value(cell, given.at(name));
  }
  for (const auto& [name, generator] : generators) {
    std::array<std::int64_t, 2> words{};
    given.at(name).copy_to(std::span(words));
    transaction.note(std::vector{generator});
    generator->load_state(std::bit_cast<std::array<std::uint64_t, 2>>(words));
  }
  if (verify) verify();
  // It goes last, since it alone knows what state suits it, and changes nothing unless all is well.
  if (state.optimizer != nullptr) naming_the_file("optimizer", [&] { state.optimizer->load_state(of_optimizer); });
  transaction.commit();
}

std::string encode_checkpoint(const FileContext& file, const NamedTensors& entries) {
  std::string bytes = encode_safetensors(
      file, {entries, {{"crc32", std::string(blank_checksum)}, {"format", format_name}, {"version", format_version}}});
  bytes.replace(bytes.find(checksum_lead) + checksum_lead.size(), blank_checksum.size(), checksum_of(bytes));
  return bytes;
}

NamedTensors parse_checkpoint(const FileContext& file, std::string bytes, const TrainingState& state) {
  Safetensors contents = parse_safetensors(file, bytes);
  if (contents.metadata["format"] != format_name)
    file.refuse("it is not a checkpoint. For plain weights, use load_state(io::read_safetensors(path))");
  const std::string& version = contents.metadata["version"];
  if (version != "1" && version != format_version) {
    file.refuse("it is a checkpoint of version ", shortened(version, 20), ", and this release reads versions 1 to ",
                format_version);
  }
  const std::size_t lead = bytes.find(checksum_lead);
  if (lead == std::string::npos || checksum_of(bytes.replace(lead + checksum_lead.size(), blank_checksum.size(),
                                                             blank_checksum)) != contents.metadata["crc32"]) {
    file.refuse("the checkpoint is damaged: its checksum does not match");
  }
  return version == "1" ? from_version_1(std::move(contents.tensors), state) : std::move(contents.tensors);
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
  load_entries(file, state, parse_checkpoint(file, read_file(file), state));
}

}  // namespace pullback
