#include "backend/cpu/runner.hpp"

#include "core/layout.hpp"
#include "program/interpret.hpp"

namespace pullback::detail {
namespace {

/// Machine code takes about as long to write as it saves in this many runs.
constexpr std::int64_t runs_for_code = 512;

constexpr std::size_t most_kept_bytes = 256 << 10;

/// Null if the subprogram serves as it is. A transform may give an op inputs that lie in another way.
SubprogramPtr for_layouts_of(const Subprogram& subprogram, Inputs fixed) {
  const std::size_t first = subprogram.argument_count() - fixed.size();
  bool are_alike = true;
  for (std::size_t i = 0; i < fixed.size(); ++i)
    are_alike = are_alike && have_same_layout(subprogram.argument(first + i), *fixed[i]);
  if (are_alike) return nullptr;

  CacheKey key("layouts", subprogram.serial, first);
  for (const Node* node : fixed) {
    const Strides strides = strides_of(*node);
    key.add(static_cast<unsigned>(node->layout));
    key.add_bytes(strides.data(), node->rank() * sizeof(std::int64_t));
  }
  return cached(key, [&] {
    Tensors stand_ins = stand_ins_for(subprogram);
    for (std::size_t i = 0; i < fixed.size(); ++i) stand_ins[first + i] = stand_in_like(*fixed[i]);
    return trace_subprogram(stand_ins, [&] { return interpret_with_checks(subprogram.program(), stand_ins); });
  });
}

std::shared_ptr<const Executable> planned_for(const Subprogram& subprogram, std::size_t first_fixed, bool with_code) {
  const Program& program = subprogram.program();
  PlanOptions options{.gathers_small_ops = true, .writes_machine_code = with_code};
  for (Id id = 0; id < program.size(); ++id) {
    options.is_constant.push_back(id >= program.argument_count && program.is_leaf(id));
    // With no argument that changes, it runs only once.
    options.is_invariant.push_back(first_fixed > 0 && id >= first_fixed && program.is_leaf(id));
  }
  return std::make_shared<const Executable>(program, options);
}

std::size_t bytes_in(const Node& node) { return static_cast<std::size_t>(node.size * width_of(node.dtype)); }

}  // namespace

Runner::State::State(std::shared_ptr<const Executable> planned)
    : executable(std::move(planned)), frame(*executable), bytes(executable->frame_bytes()) {
  const Program& program = executable->program();
  Flags is_placed(program.size());
  for (std::size_t number = 0; number < program.outputs.size(); ++number) {
    const Node& node = program.node(program.outputs[number]);
    if (node.size == 0) continue;
    Output output{number, executable->home_of(program.outputs[number]), bytes_in(node)};
    if (node.layout != Layout::contiguous) output.strides = collapse(node.shape, node.strides);
    const Id home = output.home.within;
    const bool fills_home = !output.strides && output.bytes == bytes_in(program.node(home));
    if (fills_home && !program.is_leaf(home) && !is_placed[home]) {
      is_placed[home] = true;
      in_place.push_back(output);
    } else {
      copied.push_back(output);
    }
  }
  for (const Id id : executable->plan().owned) {
    if (is_placed[id]) continue;
    const Node& node = program.node(id);
    frame.set_array(id, node_of(spare_arrays.emplace_back(uninitialised(node.shape, node.dtype, "loop"))).data);
    bytes += bytes_in(node);
  }
}

Runner::Runner(const Subprogram& subprogram, Inputs fixed, std::int64_t runs)
    : relaid_(for_layouts_of(subprogram, fixed)), subprogram_(relaid_ != nullptr ? *relaid_ : subprogram) {
  const std::size_t first_fixed = subprogram_.argument_count() - fixed.size();
  has_code_ = subprogram_.runs.load(std::memory_order_relaxed) + runs >= runs_for_code;
  const std::array<std::uint64_t, 3> purpose{first_fixed, has_code_ ? 1U : 0U, kernels::choose_target()};
  state_.reset(static_cast<State*>(subprogram_.attachment.exchange(nullptr, std::memory_order_acquire)));
  if (state_ == nullptr || state_->purpose != purpose) {
    const CacheKey key("plan", subprogram_.serial, purpose[0], purpose[1], purpose[2]);
    state_ = std::make_unique<State>(cached(key, [&] { return planned_for(subprogram_, first_fixed, has_code_); }));
    state_->purpose = purpose;
  }
  for (std::size_t i = 0; i < fixed.size(); ++i) set_argument(first_fixed + i, fixed[i]->data);
  if (state_->executable->plan().packed_arrays > 0) state_->frame.pack_ahead();
}

Runner::~Runner() {
  if (subprogram_.runs.load(std::memory_order_relaxed) < runs_for_code)
    subprogram_.runs.fetch_add(runs_, std::memory_order_relaxed);
  if (state_->bytes <= most_kept_bytes)
    delete subprogram_.attachment.exchange(state_.release(), std::memory_order_acq_rel);
}

bool Runner::is_due_for_code() const { return !has_code_ && runs_ >= runs_for_code; }

void Runner::run(std::span<std::byte* const> outputs) {
  Executable::Frame& frame = state_->frame;
  for (const Output& output : state_->in_place) frame.set_array(output.home.within, outputs[output.number]);
  const auto nothing = [] {};
  frame.run_on_set_arrays({}, kernels::Body<>(nothing));
  for (const Output& output : state_->copied) {
    const std::byte* const source = frame.array(output.home.within) + output.home.offset;
    if (output.strides) {
      kernels::gather_all({source, width_of(subprogram_.output(output.number).dtype), *output.strides},
                          outputs[output.number]);
    } else {
      std::memcpy(outputs[output.number], source, output.bytes);
    }
  }
  ++runs_;
}

}  // namespace pullback::detail
