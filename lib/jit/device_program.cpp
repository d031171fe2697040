#include "jit/device_program.hpp"

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/remote.hpp"
#include "jit/changing_parts.hpp"
#include "jit/device_writer.hpp"

namespace pullback::detail {
namespace {

/// An input with no more elements than this goes in the table. An update has as many coefficients.
constexpr std::int64_t most_listed_elements = 8;

/// A program that needed its careful form is likely to need it again soon.
constexpr std::int64_t careful_launches = 64;

/// The status has two flags, and then any losses.
constexpr std::size_t status_flags = 2;

std::int64_t words_for(const Node& node) { return node.layout == Layout::uniform ? 1 : node.size; }

void append_words(const Node& node, std::int64_t count, std::vector<std::uint64_t>& words) {
  ensure_value(node);
  const std::optional<RowMajor> in_order = count > 1 ? std::optional<RowMajor>(std::in_place, node) : std::nullopt;
  const std::byte* const elements = in_order ? in_order->elements<std::byte>() : node.elements<std::byte>();
  const std::int64_t width = width_of(node.dtype);
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(&words.emplace_back(), elements + i * width, static_cast<std::size_t>(width));
}

CompileHints hints_for(const Program& program, bool is_awaited) {
  // Roughly those of an H100, whose compiler fuses away much of the traffic.
  constexpr double operations_a_second = 3e13;
  constexpr double bytes_a_second = 5e12;
  Cost total;
  for (Id id = 0; id < program.size(); ++id) {
    if (program.is_leaf(id)) continue;
    const Cost cost = cost_of(program.node(id), program.operands(id));
    total.arithmetic += cost.arithmetic;
    total.bytes += cost.bytes;
  }
  const double seconds = total.arithmetic / operations_a_second + total.bytes / bytes_a_second;
  return {.arithmetic = total.arithmetic, .is_short = seconds < 2e-3, .is_awaited = is_awaited};
}

}  // namespace

void check_runs_on_device(const Trace& trace) {
  if (!trace.direct_because.empty())
    fail("device", "the function cannot run on a device, since it ", trace.direct_because);
  if (!trace.effects.empty()) {
    fail("device", "the function steps a custom optimizer, whose update runs on the CPU. Return the gradients and ",
         "step it outside, or use fit");
  }
  for (const Trace::Generator& generator : trace.generators) {
    if (generator.argument == no_id && generator.of_module.expired())
      fail("device", "the function makes a module that draws random numbers. Make it once, outside");
  }
}

void bind_leaves(const Trace& trace, const JitArguments& arguments, LeafValues& values) {
  for (const auto& [tensor, leaf] : trace.arguments) values[leaf] = *Borrowed(arguments.tensors.items()[tensor]);
  for (const Trace::Variable& variable : trace.variables) values[variable.leaf] = variable.cell->value;
  for (const Trace::Input& input : trace.inputs) {
    values[input.leaf] = uninitialised(input.type.shape, input.type.dtype, "device");
    input.write(node_of(values[input.leaf]));
  }
  for (const Trace::Generator& generator : trace.generators) {
    const auto [key, draws] = RngAccess::state(rng_of(generator, arguments));
    values[generator.key] = literal(static_cast<std::int64_t>(key), i64);
    values[generator.draws] = literal(static_cast<std::int64_t>(draws), i64);
  }
}

DeviceProgram::DeviceProgram(const Recorded& recorded, std::shared_ptr<const Backend> backend, DeviceRole role)
    : backend_(std::move(backend)), role_(std::move(role)), digest_(recorded.trace->digest) {
  check_runs_on_device(*recorded.trace);
  copy_program(recorded);
  sort_leaves(*recorded.trace);
  hints_ = hints_for(program_, role_.is_awaited);
  const Writer plain(*this, {1, false});
  fixed_leaves_ = plain.lowered.fixed_leaves;
  has_plain_products_ = plain.lowered.has_plain_products;
}

// The traced nodes would keep the parameters' first values alive.
void DeviceProgram::copy_program(const Recorded& recorded) {
  const Program& traced = recorded.program;
  for (Id id = 0; id < traced.size(); ++id) {
    Node& original = traced.node(id);
    const bool is_number = recorded.is_constant[id] && original.literal;
    Node& node = node_of(nodes_.emplace_back(is_number ? *Borrowed(&original) : node_like(original)));
    if (!traced.is_leaf(id)) {
      node.op = original.op;
      node.attributes = original.attributes;
      if (is_custom(original)) node.label = retain(original.label);
    }
    program_.append(node, traced.inputs(id));
  }
  program_.outputs = traced.outputs;
}

void DeviceProgram::sort_leaves(const Trace& trace) {
  std::vector<bool> is_unsorted = needed_values(program_);
  for (const Trace::Variable& variable : trace.variables) {
    const bool learns = is_parameter(node_of(variable.cell->value).identity());
    variables_.push_back({variable.leaf, variable.next, variable.is_updated && learns, variable.is_updated && !learns});
    is_unsorted[variable.leaf] = false;
  }
  for (Id id = 0; id < program_.size(); ++id) {
    if (!is_unsorted[id] || !program_.is_leaf(id)) continue;
    const Node& node = program_.node(id);
    if (node.size > 0 && (words_for(node) <= most_listed_elements || id == role_.listed_leaf)) {
      listed_.push_back(id);
      table_width_ += words_for(node);
    } else {
      arrays_.emplace_back(id, DeviceInput());
    }
  }
  for (const Trace::Result& result : trace.results) {
    const bool is_made = result.value != no_id && result.variable == no_id && !program_.is_leaf(result.value);
    results_.push_back(is_made || role_.is_step ? result.value : no_id);
  }
}

bool DeviceProgram::serves(const Recorded& recorded) const {
  return recorded.trace->digest == digest_ && std::ranges::all_of(fixed_leaves_, [&](Id id) {
           return recorded.is_constant[id] && have_same_elements(recorded.program.node(id), program_.node(id));
         });
}

std::int64_t DeviceProgram::changing_bytes() const {
  std::int64_t bytes = 0;
  for (const Variable& variable : variables_) {
    const Node& node = program_.node(variable.leaf);
    if (variable.next != no_id) bytes += node.size * width_of(node.dtype);
  }
  return bytes;
}

DeviceProgram::Feed DeviceProgram::feed_of(const LeafValues& values) {
  const std::lock_guard lock(mutex_);
  Feed feed;
  feed.numbers.reserve(static_cast<std::size_t>(table_width_));
  for (const Id id : listed_) append_words(node_of(values[id]), words_for(program_.node(id)), feed.numbers);
  for (auto& [id, input] : arrays_) feed.arrays.push_back(input.array_for(*backend_, node_of(values[id])));
  return feed;
}

const DeviceProgram::Code& DeviceProgram::code_for(const Form& form) {
  if (const auto known = codes_.find(form); known != codes_.end()) return known->second;
  const Writer writer(*this, form);
  return codes_.emplace(form, Code{backend_->compile(writer.text, hints_), writer.has_status}).first->second;
}

std::shared_ptr<const DeviceArray> DeviceProgram::table_of(std::span<const Feed* const> feeds) {
  std::vector<std::uint64_t> table;
  for (const Feed* feed : feeds) table.insert(table.end(), feed->numbers.begin(), feed->numbers.end());
  if (last_table_array_ == nullptr || table != last_table_) {
    last_table_array_ = backend_->send(table.data(), i64, {std::ssize(feeds), table_width_});
    last_table_ = std::move(table);
  }
  return last_table_array_;
}

DeviceProgram::Launch DeviceProgram::launch(const Trace& trace, std::span<const Feed* const> feeds) {
  const std::lock_guard lock(mutex_);
  const bool is_careful = careful_launches_left_ > 0;
  const Code& code = code_for({feeds.size(), is_careful});
  if (is_careful) --careful_launches_left_;

  DeviceArrays inputs;
  std::size_t changing = 0;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Node& value = node_of(trace.variables[i].cell->value);
    const bool changes = variables_[i].next != no_id;
    inputs.push_back(changes ? array_on(*backend_, value) : variables_[i].input.array_for(*backend_, value));
    changing += changes ? 1 : 0;
  }
  inputs.insert(inputs.end(), feeds[0]->arrays.begin(), feeds[0]->arrays.end());
  inputs.push_back(table_of(feeds));

  const DeviceArrays outputs = code.compiled->run(inputs);
  auto output = outputs.begin() + static_cast<std::ptrdiff_t>(changing);
  Launch launch{.next = {outputs.begin(), output},
                .results = {},
                .status_array = code.has_status ? outputs.back() : nullptr,
                .loss_count = role_.is_step ? feeds.size() : 0,
                .is_careful = is_careful};
  for (const Id id : results_) launch.results.push_back(id != no_id && !role_.is_step ? *output++ : nullptr);
  return launch;
}

DeviceProgram::Status DeviceProgram::Launch::status() const {
  if (status_array == nullptr) return {};
  std::vector<double> numbers(status_flags + loss_count);
  status_array->fetch(std::as_writable_bytes(std::span(numbers)));
  return {numbers[0] != 0, numbers[1] != 0, {numbers.begin() + status_flags, numbers.end()}};
}

std::pair<DeviceProgram::Launch, DeviceProgram::Status> DeviceProgram::call(const Trace& trace, const Feed& feed) {
  while (true) {
    const Launch started = launch(trace, std::array{&feed});
    const Status status = started.status();
    if (!status.is_doubtful || !has_plain_products_ || started.is_careful) return {started, status};
    const std::lock_guard lock(mutex_);
    careful_launches_left_ = careful_launches;
  }
}

void DeviceProgram::commit(const Trace& trace, const Launch& launch) const {
  // All are made before any is given, in case memory runs out.
  std::vector<Tensor> values;
  auto array = launch.next.begin();
  for (const Trace::Variable& variable : trace.variables) {
    if (variable.next == no_id) continue;
    const Node& old = node_of(variable.cell->value);
    Node& node = node_of(values.emplace_back(remote_tensor(old, *array++)));
    if (is_parameter(old.identity())) node.label = retain(old.label);
    node.tracked = old.tracked;
  }
  auto value = values.begin();
  for (const Trace::Variable& variable : trace.variables) {
    if (variable.next == no_id) continue;
    if (variable.is_updated) {
      put(*variable.cell, std::move(*value++));
    } else {
      write(variable.owner.lock(), std::move(*value++));
    }
  }
}

std::optional<PoolVector<Tensor>> call_on_device(DeviceProgram& program, const Trace& trace,
                                                 const JitArguments& arguments, const LeafValues& values) {
  const auto [launch, status] = program.call(trace, program.feed_of(values));
  if (status.has_failed) return std::nullopt;
  PoolVector<Tensor> results;
  for (std::size_t i = 0; i < trace.results.size(); ++i) {
    const Id id = trace.results[i].value;
    if (launch.results[i] != nullptr) {
      results.push_back(remote_tensor(program.program().node(id), launch.results[i]));
    } else {
      results.push_back(id != no_id ? values[id] : Tensor());
    }
  }
  program.commit(trace, launch);
  count_calls(trace, arguments, 1);
  return results;
}

}  // namespace pullback::detail
