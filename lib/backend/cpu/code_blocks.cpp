// Has each small op write its code, for as long as they can. An op that cannot is left to its kernel.
//
// The ops that are written in a row make one code block. Within it each element of a result is a symbolic value, which
// later ops read directly. When the block is closed, only the results that something else will read are stored. If the
// code cannot be made executable, every op falls back to its kernel.
#include "backend/cpu/plan_graph.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"

namespace pullback::detail {
namespace {

using kernels::Elements;

class CodeBlockWriter final : private CodeWriter {
 public:
  CodeBlockWriter(const PlanGraph& program, const PlanOptions& options, Plan& plan)
      : program_(program),
        options_(options),
        plan_(plan),
        homes_(plan.homes(program.size())),
        last_reader_(program.size()),
        computed_(program.size(), no_id),
        array_numbers_(program.size()) {
    std::size_t small_ops = 1;
    for (const PlanStep& step : plan.steps) small_ops += step.small_ops.size();
    // Code that outgrows the first caches runs at half the speed.
    budget = std::clamp<std::size_t>(200'000 / small_ops, 200, 1500);
    for (Id id = 0; id < program.size(); ++id) {
      for (const Id input : program.inputs(id)) {
        if (!program.is_view(id)) last_reader_[program.array(input)] = std::max(last_reader_[program.array(input)], id);
      }
      if (program.is_live_output[id]) last_reader_[program.array(program.same_as[id])] = no_id;
    }
  }

  void run() {
    for (PlanStep& step : plan_.steps) {
      if (write_loop(program_, step.fusion, code)) {
        step.fusion.code = machine_code_.get();
        step.fusion.loop =
            machine_code_->add(code, static_cast<std::uint32_t>(step.fusion.loop_elements * step.fusion.loop_width));
        plan_.coded_ops += step.members.size();
        code.clear();
      }
      step.code_blocks.clear();
      for (const Id id : step.small_ops) {
        if (is_written(id)) {
          ++open_ops_;
          last_op_ = id;
          continue;
        }
        close(step);
        if (step.code_blocks.empty() || step.code_blocks.back().code != CodeBlock::no_code)
          step.code_blocks.emplace_back();
        ++step.code_blocks.back().ops;
      }
      close(step, &step == &plan_.steps.back());
    }
    if (plan_.coded_ops > 0 && machine_code_->seal(code)) {
      give_code_to_plan();
      return;
    }
    plan_.coded_ops = 0;
    for (PlanStep& step : plan_.steps) {
      step.fusion.code = nullptr;
      step.code_blocks = {{static_cast<std::uint32_t>(step.small_ops.size())}};
    }
  }

 private:
  static constexpr std::int64_t most_offset = 1 << 30;

  bool is_within_reach(Id id) const {
    const Node& node = program_.node(id);
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < node.rank(); ++axis) last += (node.extent(axis) - 1) * strides_of(node)[axis];
    return homes_[id].offset + 8 * last < most_offset;
  }

  bool is_written(Id id) {
    constexpr std::size_t most_instructions = std::size_t{1} << 24;
    const Node& node = program_.node(id);
    if (node.size == 0) return true;
    const auto reaches = [&](Id value) { return is_within_reach(value); };
    if (node.op->code == nullptr || instructions_ > most_instructions || !reaches(id) ||
        !std::ranges::all_of(program_.inputs(id), reaches))
      return false;
    const std::size_t instructions = code.instructions.size(), effects = code.effects.size(), results = results_.size();
    op_ = id;
    if (node.op->code(*this, node, program_.recorded.operands(id)) && code.instructions.size() - instructions <= budget)
      return true;
    code.effects.resize(effects);
    forget_results(results);
    return false;
  }

  void forget_results(std::size_t first) {
    while (results_.size() > first) {
      computed_[results_.back().first] = no_id;
      results_.pop_back();
    }
  }

  /// Stores what others will read. The last code block writes the results of updates last of all, so that they may
  /// share arrays with its inputs.
  void close(PlanStep& step, bool is_last = false) {
    for (const auto& [id, elements] : results_) {
      const bool is_next_value = program_.recorded.is_next_value(id);
      if (last_reader_[id] <= last_op_ && !is_next_value) continue;
      code.store(elements, program_.node(id).dtype == f64, array_of(id), static_cast<std::uint32_t>(homes_[id].offset),
                 is_last && is_next_value);
    }
    if (open_ops_ > 0) {
      step.code_blocks.push_back({open_ops_, static_cast<std::uint32_t>(arrays_.size()), machine_code_->add(code)});
      step.arrays.insert(step.arrays.end(), arrays_.begin(), arrays_.end());
      most_arrays_ = std::max(most_arrays_, arrays_.size());
      plan_.coded_ops += std::exchange(open_ops_, 0);
      instructions_ += code.instructions.size();
    }
    if (!code.instructions.empty()) code.clear();
    forget_results(0);
    for (const Id array : arrays_) array_numbers_[array] = 0;
    arrays_.clear();
  }

  /// Also extends the arena by what the code needs while it runs.
  void give_code_to_plan() {
    const auto take = [&](std::size_t bytes) {
      return std::exchange(plan_.arena_bytes, plan_.arena_bytes + static_cast<std::int64_t>(bytes + 63) / 64 * 64);
    };
    plan_.arrays_offset = take(most_arrays_ * sizeof(void*));
    plan_.spills_offset = take(instructions_ == 0 ? 0 : machine_code_->spill_bytes());
    plan_.code = std::move(machine_code_);
  }

  std::uint32_t array_of(Id id) {
    const Id root = homes_[id].within;
    if (root == no_id) return 0;  // The arena.
    if (array_numbers_[root] == 0) {
      arrays_.push_back(root);
      array_numbers_[root] = static_cast<std::uint32_t>(arrays_.size());
    }
    return array_numbers_[root];
  }

  Elements read(std::size_t input, const Shape& shape) override {
    const Id id = program_.inputs(op_)[input], base = program_.array(id);
    const Node& node = program_.node(id);
    const std::int64_t width = width_of(node.dtype), start = homes_[id].offset - homes_[base].offset;
    const kernels::Strided layout = collapse(shape, broadcast_strides(node, shape));
    const bool is_number = options_.is_constant[base] && program_.node(base).size <= 64;
    const std::uint32_t array = is_number || computed_[base] != no_id ? 0 : array_of(id);
    const Node& whole = program_.node(base);
    const std::int64_t row = whole.layout == Layout::contiguous && whole.rank() > 0 ? whole.shape[-1] : 1;
    Elements elements(static_cast<std::size_t>(checked_size(shape, "jit")));
    for (std::int64_t i = 0; kernels::Element & element : elements) {
      const std::int64_t offset = start + layout.offset_of(i++) * width;
      if (computed_[base] != no_id) {
        element = results_[computed_[base]].second.data()[offset / width];
      } else if (is_number) {
        element = {kernels::Element::Source::number, 0, 0};
        std::memcpy(&element.place, program_.node(base).elements<std::byte>() + offset,
                    static_cast<std::size_t>(width));
      } else {
        element = {kernels::Element::Source::memory, array, static_cast<std::uint64_t>(homes_[base].offset + offset)};
        const std::int64_t along = offset / width % row * width, first = along / 16 * 16;
        element.words_before = static_cast<std::uint8_t>((along - first) / 4);
        element.words_around = static_cast<std::uint8_t>(std::min<std::int64_t>(16, row * width - first) / 4);
      }
    }
    return elements;
  }

  bool is_constant(std::size_t input) const override { return options_.is_constant[program_.inputs(op_)[input]]; }

  void note(Id id, Elements elements) {
    computed_[id] = static_cast<Id>(results_.size());
    results_.emplace_back(id, std::move(elements));
  }
  void write(Elements elements) override { note(op_, std::move(elements)); }
  void write_next_value(std::size_t result, Elements elements) override {
    note(op_ + 1 + static_cast<Id>(result), std::move(elements));
  }

  const PlanGraph& program_;
  const PlanOptions& options_;
  Plan& plan_;
  std::vector<Placement> homes_;
  std::vector<Id> last_reader_;
  std::unique_ptr<kernels::MachineCode> machine_code_ = std::make_unique<kernels::MachineCode>();
  std::size_t instructions_ = 0, most_arrays_ = 0;

  // The code block that is open.
  std::vector<std::pair<Id, Elements>> results_;
  std::vector<Id> computed_;  // For each value, its place in `results_`.
  std::vector<Id> arrays_;
  std::vector<std::uint32_t> array_numbers_;
  std::uint32_t open_ops_ = 0;
  Id op_ = 0, last_op_ = 0;
};

}  // namespace

void write_machine_code(const PlanGraph& program, const PlanOptions& options, Plan& plan) {
  CodeBlockWriter(program, options, plan).run();
}

}  // namespace pullback::detail
