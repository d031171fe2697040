#include "train/checkpoint.hpp"

#include <unordered_set>

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/recorder.hpp"
#include "nn/module_tree.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"
#include "pullback/ops/shapes.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

NamedTensors all_but_the_optimizer(const TrainingState& state) {
  NamedTensors entries;
  for (const auto& [name, cell] : named_cells(state)) entries[name] = value_in(cell).detach();
  for (const auto& [name, generator] : named_generators(state)) {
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

/// Parameters of one name and shape are told apart by the order of their making, and by their order in the optimizer.
/// Where those disagree, nothing says which of the two the program has changed. `places` has the saved order.
void check_namesakes_keep_order(const FileContext& file, const TrainingState& state,
                                const std::vector<std::string>& names, const NamedTensors& places) {
  std::map<std::string, std::string> last_of_kind;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!names[i].starts_with("parameter/") || !places.contains(names[i])) continue;
    const Parameter& parameter = state.optimizer->parameters()[i];
    std::string& last = last_of_kind[sentence(parameter.name(), parameter.shape())];
    if (!last.empty() && places.at(last).item() > places.at(names[i]).item()) {
      file.refuse(last, " and ", names[i],
                  " have one name, and were made or listed in another order when it was saved, ",
                  "so they could be swapped. Make and list them as before, or give them names of their own by putting ",
                  "them in one module");
    }
    last = names[i];
  }
}

/// With the names that the optimizer itself knows its parameters by.
optim::State optimizer_state_in(const FileContext& file, const TrainingState& state, const NamedTensors& entries) {
  const std::string own = state.optimizer->description();
  if (const auto kind = entries.find("optimizer_kind"); kind != entries.end() && text_in(kind->second) != own)
    file.refuse("it was saved with the optimizer ", shortened(text_in(kind->second), 300), ", but this one is ", own);
  optim::State saved = under(entries, "optimizer/");
  NamedTensors places = under(entries, "place/");
  if (places.empty()) return saved;
  const std::vector<std::string> in_file = entry_names(state);
  const std::vector<std::string> in_optimizer = distinct_names(state.optimizer->parameters());
  check_namesakes_keep_order(file, state, in_file, places);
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

/// Throws unless the weights and generators in the file are those of `state`.
void check_entries_fit(const FileContext& file, const TrainingState& state, const NamedTensors& entries) {
  NamedTensors given;
  for (const auto& [prefix, wanted] : {std::pair{"model/", state.model != nullptr},
                                       {"model_random/", state.model != nullptr},
                                       {"parameter/", state.optimizer != nullptr},
                                       {"random/", !state.generators.empty()}}) {
    if (wanted) add_under(given, prefix, under(entries, prefix));
  }
  const NamedTensors expected = all_but_the_optimizer(state);
  for (auto& [name, entry] : given) {
    if (is_half(entry.dtype()) && expected.contains(name) && expected.at(name).dtype() == f32)
      entry = broadcast_to(zeros({}, f32), entry.shape());
  }
  check_same_entries(expected, given, sentence(file.caller, ": ", file.path));
}

template <class Load>
void naming_the_file(const FileContext& file, std::string_view part, const Load& load) {
  try {
    load();
  } catch (const Error& error) {
    file.refuse("the ", part, "'s ", error.what());
  }
}

/// The cells that get their values from these entries.
using CellEntries = std::vector<std::pair<std::shared_ptr<Part>, Tensor>>;

/// Gives the cells their values. If it `may_leave_large` arrays, it returns those, which nothing can refuse.
CellEntries load_cells(const FileContext& file, const TrainingState& state, const CheckpointFile& checkpoint,
                       bool may_leave_large) {
  const auto cells = named_cells(state);
  std::unordered_map<const Part*, int> name_counts;
  for (const auto& entry : cells) ++name_counts[entry.second.get()];
  CellEntries left;
  NamedTensors values;
  for (const auto& [name, cell] : cells) {
    const Tensor& entry = checkpoint.entries().at(name);
    const Tensor old = value_in(cell).detach();
    const bool is_tied = name_counts[cell.get()] > 1;
    if (may_leave_large && checkpoint.is_unread(entry) && !is_tied) {
      left.emplace_back(cell, entry);
      values[name] = old;
      continue;
    }
    // What has not changed, such as a frozen model, is not held twice.
    const Tensor value = widened_for(old, checkpoint.read(entry));
    values[name] = have_same_elements(value_of(old, file.caller), node_of(value)) ? old : value;
  }
  if (state.model != nullptr) naming_the_file(file, "model", [&] { state.model->load_state(under(values, "model/")); });
  for (const auto& [name, cell] : cells) {
    if (name.starts_with("parameter/")) give_value(cell, values.at(name));
  }
  return left;
}

/// Over the old value, unless something else can see that.
void load_in_place(const std::shared_ptr<Part>& cell, const Tensor& entry, const CheckpointFile& checkpoint) {
  const Node& node = node_of(value_in(cell));
  if (!may_load_over(node) || node.dtype != entry.dtype())
    return give_value(cell, widened_for(value_in(cell), checkpoint.read(entry)));
  checkpoint.read_into(entry, node);
  if (is_parameter(node.identity())) ++node.label->version;
}

void load_generators(const TrainingState& state, const NamedTensors& entries, Transaction& transaction) {
  for (const auto& [name, generator] : named_generators(state)) {
    std::array<std::int64_t, 2> words{};
    entries.at(name).copy_to(std::span(words));
    transaction.note(std::vector{generator});
    generator->load_state(std::bit_cast<std::array<std::uint64_t, 2>>(words));
  }
}

optim::State read_all(const CheckpointFile& checkpoint, optim::State state) {
  for (auto& entry : state) entry.second = checkpoint.read(entry.second);
  return state;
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

std::vector<std::string> entry_names(const TrainingState& state) {
  std::unordered_map<const Part*, std::string> name_of;
  for (const auto& [name, cell] : named_cells(state)) name_of.emplace(cell.get(), name);
  std::vector<std::string> names;
  for (const Parameter& parameter : state.optimizer->parameters()) names.push_back(name_of.at(&cell_of(parameter)));
  return names;
}

nn::Module::Named<Rng*> named_generators(const TrainingState& state) {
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

Tensor widened_for(const Tensor& value, const Tensor& entry) {
  return is_half(entry.dtype()) && value.dtype() == f32 ? entry.to(f32) : entry;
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

// All that can be refused is tried first, on stand-ins for the large arrays. Those then replace the old ones one at
// a time, so the two states are never both in memory.
void load_entries(const FileContext& file, const TrainingState& state, const CheckpointFile& checkpoint,
                  const std::function<void()>& verify) {
  check_entries_fit(file, state, checkpoint.entries());
  optim::Optimizer* const optimizer = state.optimizer;
  optim::State of_optimizer;
  if (optimizer != nullptr) of_optimizer = optimizer_state_in(file, state, checkpoint.entries());
  // The built-in rules look only at the shapes and dtypes of their buffers.
  const bool takes_stand_ins = optimizer != nullptr && is_built_in(*optimizer);
  CellEntries large;
  {
    Transaction transaction;
    large = load_cells(file, state, checkpoint, !verify);
    load_generators(state, checkpoint.entries(), transaction);
    if (verify) verify();
    // It goes last, since it alone knows what state suits it, and changes nothing unless all is well.
    if (!takes_stand_ins) of_optimizer = read_all(checkpoint, of_optimizer);
    if (optimizer != nullptr) naming_the_file(file, "optimizer", [&] { optimizer->load_state(of_optimizer); });
    transaction.commit();
  }
  for (const auto& [cell, entry] : large) load_in_place(cell, entry, checkpoint);
  if (takes_stand_ins) optimizer->load_state(read_all(checkpoint, of_optimizer));
}

}  // namespace pullback::detail

namespace pullback {

using namespace detail;

void save_checkpoint(const std::string& path, const TrainingState& state) {
  const FileContext file{"save_checkpoint", path};
  const NamedTensors entries = entries_of(state);
  if (entries.empty()) file.refuse("there is nothing to save");
  write_file(file, checkpoint_contents(file, entries));
}

void load_checkpoint(const std::string& path, const TrainingState& state) {
  const FileContext file{"load_checkpoint", path};
  load_entries(file, state, CheckpointFile(std::make_shared<const ByteSource>(file), state));
}

}  // namespace pullback
