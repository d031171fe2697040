// Weights are grouped by a key, and compared in full only within a group. With PyTorch's record, the key is the
// parameters that a tensor was made from. Without it, the key is a matrix's size and a few elements of its diagonal,
// and only a true transpose counts as a tie.
#include "onnx/ties.hpp"

#include "inspect/elements.hpp"

namespace pullback::detail::importing {

namespace {

bool have_equal_values(const Tensor& a, const Tensor& b) { return all(a == reshape(b, a.shape())).item() != 0; }

/// A transpose keeps these, so only matrices with equal keys need to be compared in full.
std::string key_of_matrix(const Tensor& matrix) {
  const Shape shape = matrix.shape();
  const std::int64_t shorter = std::min(shape[0], shape[1]);
  const auto diagonal = [&](std::int64_t i) { return std::bit_cast<std::uint64_t>(matrix.at({i, i})); };
  return sentence(shorter, " ", matrix.size(), " ", diagonal(0), " ", diagonal(shorter / 2), " ",
                  diagonal(shorter - 1));
}

class TieFinder {
 public:
  TieFinder(const Graph& graph, const PyTorchRecord& record) : graph_(graph), record_(record) {}

  /// The tie to an initializer that was shown before, or else none, and this one may then own later ones.
  std::optional<Tie> find_or_add(std::size_t position, bool may_be_copy) {
    const std::optional<std::string> key = key_of(graph_.initializers[position].id);
    if (!key) return std::nullopt;
    std::vector<std::size_t>& owners = owners_[*key];
    for (std::size_t i = 0; may_be_copy && i < owners.size(); ++i) {
      if (std::optional<Tie> tie = tie_between(owners[i], value_at(position))) return tie;
    }
    owners.push_back(position);
    return std::nullopt;
  }

 private:
  const Tensor& value_at(std::size_t position) const { return graph_.values[graph_.initializers[position].id].tensor; }

  /// Only initializers with the same key can be tied.
  std::optional<std::string> key_of(ValueId id) const {
    if (record_.empty()) {
      const Tensor& value = graph_.values[id].tensor;
      return value.rank() == 2 && value.size() > 0 ? std::optional(key_of_matrix(value)) : std::nullopt;
    }
    const PyTorchRecord::Origin* origin = record_.origin_of(id);
    if (origin == nullptr || origin->parameters.empty()) return std::nullopt;
    std::string sources;
    for (const std::string& parameter : origin->parameters) sources += parameter + '\n';
    return sources;
  }

  std::optional<Tie> tie_between(std::size_t owner, const Tensor& copy) const {
    const Tensor& weight = value_at(owner);
    if (weight.size() != copy.size() || weight.dtype() != copy.dtype() || copy.size() == 0) return std::nullopt;
    const bool is_same = have_equal_values(copy, weight);
    const bool is_transposed = weight.rank() >= 2 && have_equal_values(copy, transpose(weight));
    if (record_.empty()) {
      // Layers that were cloned are equal too. Only a tie makes a transpose, so long as it is not symmetric.
      if (!is_transposed || is_same || copy.shape() != transpose(weight).shape()) return std::nullopt;
      return Tie{owner, true};
    }
    if (!is_same && !is_transposed) return std::nullopt;
    // Where both hold, as for a matrix of zeros, the copy was made by whichever op a parameter is folded through.
    const bool is_owner_folded = record_.origin_of(graph_.initializers[owner].id)->is_folded;
    const bool is_made_by_transpose = is_transposed && !is_owner_folded && copy.shape() == transpose(weight).shape();
    return Tie{owner, !is_same || is_made_by_transpose};
  }

  const Graph& graph_;
  const PyTorchRecord& record_;
  std::map<std::string, std::vector<std::size_t>> owners_;
};

Shape index_of_largest(const Tensor& value) {
  const std::int64_t position = argmax(abs(value)).to_vector<std::int64_t>()[0];
  return index_in(value.shape(), static_cast<std::size_t>(position));
}

}  // namespace

bool is_uniform(const Tensor& value) { return max(value).item() == min(value).item(); }

void tie_copies(Graph& graph, const DataFlow& flow, const PyTorchRecord& record, const std::set<ValueId>& kept_apart) {
  // The parameter itself should be the owner. Where the file does not say which that is, it is the one that is looked
  // up.
  const auto is_original = [&](std::size_t position) {
    const ValueId id = graph.initializers[position].id;
    if (const PyTorchRecord::Origin* origin = record.origin_of(id)) return !origin->is_folded;
    return std::ranges::count(flow.readers[id], "Gather", &GraphNode::type) > 0;
  };
  std::vector<std::size_t> weights;
  for (std::size_t i = 0; i < graph.initializers.size(); ++i) {
    if (graph.initializers[i].role == Initializer::Role::weight) weights.push_back(i);
  }
  std::ranges::stable_partition(weights, is_original);

  TieFinder finder(graph, record);
  for (const std::size_t position : weights) {
    Initializer& stored = graph.initializers[position];
    stored.tie = finder.find_or_add(position, !kept_apart.contains(stored.id));
    if (!stored.tie) continue;
    Tensor& value = graph.values[stored.id].tensor;
    stored.role = Initializer::Role::copy;
    stored.tie->probe = index_of_largest(value);
    value = broadcast_to(zeros({}, value.dtype()), value.shape());
  }
}

}  // namespace pullback::detail::importing
