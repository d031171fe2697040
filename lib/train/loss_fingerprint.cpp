#include "train/loss_fingerprint.hpp"

#include <zlib.h>

#include "core/layout.hpp"
#include "core/op.hpp"
#include "transform/loop.hpp"

namespace pullback::detail {
namespace {

void add_to_crc(uLong& crc, const void* bytes, std::size_t size) {
  if (size > 0) crc = crc32_z(crc, static_cast<const Bytef*>(bytes), size);
}

void add_to_crc(uLong& crc, const Node& node) {
  const std::string type = sentence(node.dtype, node.shape);
  add_to_crc(crc, type.data(), type.size());
  add_to_crc(crc, RowMajor(node).elements<void>(), static_cast<std::size_t>(node.size * width_of(node.dtype)));
}

class Fingerprinter final : public Recorder {
 public:
  explicit Fingerprinter(const TrainingState& state) {
    for (const auto& [name, cell] : named_cells(state)) saved_.insert(&node_of(value_in(cell)));
  }

  void record(Node& result, Inputs inputs) override {
    evaluate(result, inputs);
    add_op(result);
    for (Node* input : inputs) add_input(*input);
    made_.insert(&result);
  }

  LossFingerprint result() const { return {crc_, outside_}; }

 private:
  /// The attributes of an op that holds something are its address.
  void add_op(const Node& result) {
    const Op& op = *result.op;
    add_to_crc(crc_, op.name.data(), op.name.size());
    add_to_crc(crc_, result.shape.begin(), result.rank() * sizeof(std::int64_t));
    if (op.programs == nullptr) {
      add_to_crc(crc_, result.attributes.words().data(), sizeof(Attributes));
      return;
    }
    const std::int64_t turns = is_loop(result) ? result.attributes.as<Loop>().turns : 0;
    add_to_crc(crc_, &turns, sizeof(turns));
    for (const Subprogram* held : op.programs(result.attributes)) {
      const Program& program = held->program();
      for (Program::Id id = program.argument_count; id < program.size(); ++id) {
        if (program.is_leaf(id)) {
          add_to_crc(crc_, program.node(id));
        } else {
          add_op(program.node(id));
        }
      }
    }
  }

  void add_input(Node& input) {
    // A node with no op may have the address of one that was made here and freed.
    if (saved_.contains(&input) || (input.op != nullptr && made_.contains(&input))) return;
    if (!read_.emplace(&input, *Borrowed(&input)).second) return;
    add_to_crc(crc_, input);
    if (!is_parameter(input.identity())) return;
    if (auto cell = input.label->cell.lock()) outside_.push_back(Access::handle<Parameter>(std::move(cell)));
  }

  uLong crc_ = 0;
  std::unordered_set<const Node*> saved_;
  std::unordered_set<const Node*> made_;
  std::unordered_map<const Node*, Tensor> read_;  // Held, so that no other gets its address.
  Parameters outside_;
};

}  // namespace

LossFingerprint fingerprint_of(Loss& loss, std::int64_t rows, const TrainingState& state) {
  std::vector<Rng*> generators;
  for (const auto& entry : named_generators(state)) generators.push_back(entry.second);
  Transaction undone;
  undone.note(generators);
  for (std::uint64_t key = 0; Rng * generator : generators) generator->load_state({key++, 0});
  Fingerprinter fingerprinter(state);
  loss.probe(rows, &fingerprinter);
  return fingerprinter.result();
}

std::int64_t fingerprint_of(const Tensor& tensor) {
  uLong crc = 0;
  add_to_crc(crc, value_of(tensor, "fit"));
  return static_cast<std::int64_t>(crc);
}

std::int64_t fingerprint_of(const Dataset& data) {
  uLong crc = 0;
  for (const Tensor& tensor : data.tensors()) add_to_crc(crc, value_of(tensor, "fit"));
  return static_cast<std::int64_t>(crc);
}

}  // namespace pullback::detail
