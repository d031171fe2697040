// An op is put off if it is large, or if it reads one that was. Its node is marked with the tape's number, and is
// appended to a program whose leaves are the values from outside. When a value is needed, the whole program runs
// through the cache of plans. Its outputs are then the nodes whose elements something still holds, so the plan is free
// to drop or fuse all the others.
#include "jit/compile/tape.hpp"

#include <algorithm>
#include <memory>

#include "base/float_traps.hpp"
#include "core/layout.hpp"
#include "kernels/simd/simd_target.hpp"

namespace pullback::detail {
namespace {

// A recording keeps nodes and outside values alive, so one that grows past these is run at once.
constexpr std::size_t most_values = std::size_t{1} << 18;
constexpr std::size_t most_outside_bytes = std::size_t{256} << 20;

bool view_same_memory(const Node& a, const Node& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && have_same_layout(a, b);
}

std::size_t slot_for(const Node& node) {
  return (reinterpret_cast<std::uintptr_t>(node.data) + static_cast<std::uint64_t>(node.size)) * 0x9E3779B97F4A7C15U >>
         32;
}

}  // namespace

Tape* Tape::open(PlanCache& cache, Profile* profile) {
  Tape* const tape = RecorderPool<Tape>::take();
  if (tape == nullptr) return nullptr;
  tape->cache_ = &cache;
  tape->profile_ = profile;
  if (profile != nullptr) tape->clock_ = {};
  return tape;
}

void Tape::close() {
  cache_->note_call(std::exchange(has_deferred_, false));
  if (profile_ != nullptr) {
    profile_->calls = 1;
    profile_->seconds = clock_.seconds();
  }
  RecorderPool<Tape>::give_back(this);
}

void Tape::record(Node& result, Inputs inputs) {
  bool waits = false;
  std::int64_t largest = result.size;
  for (const Node* input : inputs) {
    const ValueState owed_by = input->state.load(std::memory_order_acquire);
    waits = waits || owed_by == number_;
    if (owed_by != number_ && owed_by != ValueState::ready) supply_value(*input);
    largest = std::max(largest, input->size);
  }
  if (result.op->immediate) return evaluate(result, inputs);
  if (!waits && (result.op->view != nullptr || largest < cache_->options.least_elements))
    return compute(result, inputs);
  append(result, inputs);
}

void Tape::append(Node& result, Inputs inputs) {
  std::unique_lock lock(mutex_);
  has_deferred_ = true;
  if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
  scratch_.clear();
  for (Node* input : inputs) scratch_.push_back(id_of(*input));
  const Id id = program_.append(result, scratch_);
  defer(result, id, number_);
  const bool is_long = id >= most_values || outside_bytes_ > most_outside_bytes;
  lock.unlock();
  if (is_long) flush();
}

Id Tape::id_of(Node& input) {
  if (input.is(number_)) return place_in_recording(input);
  const auto find = [&](const Node& node) -> Id& {
    std::size_t slot = slot_for(node);
    for (;; ++slot) {
      Id& id = outside_[slot & (outside_.size() - 1)];
      if (id == no_id || view_same_memory(program_.node(id), node)) return id;
    }
  };
  if (2 * (outside_count_ + 1) > outside_.size()) {
    outside_.assign(std::max<std::size_t>(64, 4 * outside_.size()), no_id);
    for (Id id = 0; id < program_.size(); ++id) {
      if (program_.is_leaf(id)) find(program_.node(id)) = id;
    }
  }
  Id& id = find(input);
  if (id != no_id) return id;
  id = program_.append(input);
  retain(&input);
  ++outside_count_;
  // A parameter would be alive anyway, and a view's elements are not its own.
  if (input.identity() == 0 && input.layout == Layout::contiguous)
    outside_bytes_ += static_cast<std::size_t>(input.size * width_of(input.dtype));
  return id;
}

// The outputs are the ops whose elements something still holds.
void Tape::find_outputs() {
  std::vector<Id>& consumers_in_tape_alone = scratch_;
  consumers_in_tape_alone.assign(program_.size(), 0);
  program_.outputs.reserve(program_.size());
  for (Id id = program_.size(); id-- > 0;) {
    if (program_.is_leaf(id)) continue;
    Node& node = program_.node(id);
    const std::uint64_t counts = node.counts.load(std::memory_order_acquire) & ~Node::keeps_own_value;
    if (node.input_count > 0 && counts == (1 + consumers_in_tape_alone[id]) * Node::one_consumer) {
      // No backward pass can reach this node, so what it saved for one is not wanted.
      if (node.readers.exchange(Node::released) != Node::released) release_saved(node);
      for (const Id input : program_.inputs(id)) ++consumers_in_tape_alone[input];
    }
    if (retain_if_held(node)) program_.outputs.push_back(id);
  }
}

void Tape::assigning(const std::shared_ptr<Cell>& cell) {
  const std::lock_guard lock(mutex_);
  if (program_.size() > 0) assigned_.note(cell);
}

void Tape::flush() {
  const std::lock_guard lock(mutex_);
  if (program_.size() == 0) return;
  try {
    const kernels::NoFloatTraps quiet;
    find_outputs();
    program_.write_signature(signature_);
    signature_.push_back(kernels::choose_target());
    cache_->run(program_, signature_, {profile_, &clock_});
  } catch (...) {
    finish(false);
    throw;
  }
  finish(true);
}

void Tape::finish(bool ran) {
  auto output = program_.outputs.rbegin();
  for (Id id = 0; id < program_.size(); ++id) {
    Node* const node = &program_.node(id);
    if (program_.is_leaf(id)) {
      release(node);
      continue;
    }
    node->become(ran ? ValueState::ready : ValueState::symbolic);
    if (output != program_.outputs.rend() && *output == id) {
      release(node);
      ++output;
    }
    release_structure(node);
  }
  if (ran) {
    assigned_.forget();
  } else {
    assigned_.undo();
  }
  program_.clear();
  // A table that one long program made large is not cleared again and again for short ones.
  outside_.assign(outside_.size() > 64 * outside_count_ ? 64 : outside_.size(), no_id);
  outside_count_ = outside_bytes_ = 0;
}

Recording::Recording(PlanCache& cache, Profile* profile) {
  if (modes.recorder != nullptr && !modes.recorder->makes_way()) return;
  if (profile == nullptr && cache.is_backing_off()) return;
  modes.recorder = tape_ = Tape::open(cache, profile);
}

void Recording::finish() {
  if (tape_ == nullptr) return;
  modes.recorder = nullptr;
  const std::unique_ptr<Tape, void (*)(Tape*)> open(std::exchange(tape_, nullptr), [](Tape* tape) { tape->close(); });
  open->flush();
}

Recording::~Recording() {
  try {
    finish();
  } catch (...) {
    // The function's own error goes first.
  }
}

}  // namespace pullback::detail
