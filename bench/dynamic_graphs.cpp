// Models whose graph differs for each sample: one step on 32 samples, by a plain loop and by `sum_gradients`.
// peers/dynamic_graphs.py has the first two in PyTorch, with the same samples and weights.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>
#include <random>

namespace dynamic_graphs {
namespace {

namespace pb = pullback;
namespace nn = pullback::nn;
using pb::Tensor;

constexpr std::size_t samples = 32;
constexpr int vocabulary = 5000;

/// Both languages can make its numbers.
using Random = std::minstd_rand;

std::int64_t below(std::int64_t count, Random& random) { return static_cast<std::int64_t>(random()) % count; }

Tensor patterned(const pb::Shape& shape) {
  const Tensor numbers = pb::arange(pb::zeros(shape).size(), pb::f64);
  return pb::reshape(pb::sin(numbers * numbers) / 10, shape).to(pb::f32);
}

template <class Layer>
Layer with_patterned_weights(Layer layer) {
  for (const pb::Parameter& parameter : layer.parameters()) parameter.assign(patterned(parameter.shape()));
  return layer;
}

/// A Tree-LSTM over 5 to 34 leaves, with a loss at each node.
class TreeLstm {
 public:
  TreeLstm(std::int64_t width, pb::Rng& rng)
      : words_(pb::parameter(patterned({vocabulary, width}))),
        of_leaf_(with_patterned_weights(nn::Linear(width, 3 * width, rng))),
        of_children_(with_patterned_weights(nn::Linear(2 * width, 5 * width, rng))),
        head_(with_patterned_weights(nn::Linear(width, 5, rng))) {
    Random random;
    for (std::size_t i = 0; i < samples; ++i) roots_.push_back(add_tree(5 + below(30, random), random));
  }

  Tensor loss_of(std::size_t sample) const {
    std::vector<Tensor> losses;
    encode(roots_[sample], losses);
    return pb::sum(pb::stack(losses));
  }

  /// The same for all samples, with one batch for the nodes of each height.
  Tensor loss_by_hand() const {
    std::vector<std::vector<std::size_t>> levels;
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      levels.resize(std::max(levels.size(), nodes_[node].height + 1));
      levels[nodes_[node].height].push_back(node);
    }
    std::vector<std::int64_t> row_of(nodes_.size());
    std::vector<std::int64_t> labels;
    nn::CellState all;
    for (const std::vector<std::size_t>& level : levels) {
      std::vector<std::int64_t> lefts, rights;
      for (const std::size_t node : level) {
        const TreeNode& own = nodes_[node];
        lefts.push_back(own.height == 0 ? own.word : row_of[own.left]);
        rights.push_back(row_of[own.right]);
        row_of[node] = std::ssize(labels);
        labels.push_back(own.label);
      }
      if (!all.hidden.defined()) {
        all = leaves(pb::tensor(lefts));
        continue;
      }
      const auto rows = [&](const Tensor& at) { return nn::CellState{all.hidden[at], all.cell[at]}; };
      const nn::CellState next = joined(rows(pb::tensor(lefts)), rows(pb::tensor(rights)));
      all = {pb::concat({all.hidden, next.hidden}, 0), pb::concat({all.cell, next.cell}, 0)};
    }
    return pb::cross_entropy(head_(all.hidden), pb::tensor(labels)) * labels.size();
  }

 private:
  struct TreeNode {
    std::size_t height = 0;
    std::size_t left = 0, right = 0;
    std::int64_t word = 0, label = 0;
  };

  std::size_t add_tree(std::int64_t leaf_count, Random& random) {
    TreeNode node{.word = below(vocabulary, random), .label = below(5, random)};
    if (leaf_count > 1) {
      const std::int64_t on_left = 1 + below(leaf_count - 1, random);
      node.left = add_tree(on_left, random);
      node.right = add_tree(leaf_count - on_left, random);
      node.height = 1 + std::max(nodes_[node.left].height, nodes_[node.right].height);
    }
    nodes_.push_back(node);
    return nodes_.size() - 1;
  }

  nn::CellState leaves(const Tensor& words) const {
    const std::vector<Tensor> gates = pb::split(of_leaf_(pb::embedding(words, words_)), 3, 1);
    const Tensor cell = pb::sigmoid(gates[0]) * pb::tanh(gates[1]);
    return {pb::sigmoid(gates[2]) * pb::tanh(cell), cell};
  }

  nn::CellState joined(const nn::CellState& left, const nn::CellState& right) const {
    const std::vector<Tensor> gates = pb::split(of_children_(pb::concat({left.hidden, right.hidden}, 1)), 5, 1);
    const Tensor cell = pb::sigmoid(gates[0]) * pb::tanh(gates[1]) + pb::sigmoid(gates[3]) * left.cell +
                        pb::sigmoid(gates[4]) * right.cell;
    return {pb::sigmoid(gates[2]) * pb::tanh(cell), cell};
  }

  nn::CellState encode(std::size_t number, std::vector<Tensor>& losses) const {
    const TreeNode& node = nodes_[number];
    nn::CellState state = node.height == 0 ? leaves(pb::tensor({node.word}))
                                           : joined(encode(node.left, losses), encode(node.right, losses));
    losses.push_back(pb::cross_entropy(head_(state.hidden), pb::tensor({node.label})));
    return state;
  }

  pb::Parameter words_;
  nn::Linear of_leaf_, of_children_, head_;
  std::vector<TreeNode> nodes_;
  std::vector<std::size_t> roots_;
};

/// A two-way LSTM and a conditional random field over 5 to 34 words, of which 15% are read by an LSTM over their
/// letters.
class Tagger {
 public:
  Tagger(std::int64_t width, pb::Rng& rng)
      : words_(pb::parameter(patterned({vocabulary, width}))),
        letters_(pb::parameter(patterned({26, 20}))),
        transitions_(pb::parameter(patterned({tags, tags}))),
        speller_(with_patterned_weights(nn::Lstm(20, width, rng))),
        reader_(with_patterned_weights(nn::Lstm(width, width, rng, {.bidirectional = true}))),
        head_(with_patterned_weights(nn::Linear(2 * width, tags, rng))),
        sentences_(samples) {
    Random random;
    for (std::vector<Word>& sentence : sentences_) {
      sentence.resize(static_cast<std::size_t>(5 + below(30, random)));
      for (Word& word : sentence) {
        word = {.number = below(vocabulary, random), .tag = below(tags, random)};
        if (below(100, random) < 15) word.letters.resize(static_cast<std::size_t>(3 + below(8, random)));
        for (std::int64_t& letter : word.letters) letter = below(26, random);
      }
    }
  }

  Tensor loss_of(std::size_t sample) const {
    std::vector<Tensor> rows;
    for (const Word& word : sentences_[sample])
      rows.push_back(word.letters.empty() ? words_[pb::tensor({word.number})]
                                          : speller_(letters_[pb::tensor(word.letters)]).hidden);
    const Tensor scores = head_(reader_(pb::concat(rows, 0)).output);
    Tensor paths = scores[0];
    for (std::size_t t = 1; t < rows.size(); ++t)
      paths = pb::logsumexp(pb::unsqueeze(paths, 1) + transitions_, 0) + scores[t];
    Gold gold;
    gold.add(sentences_[sample], 0, 1);
    return pb::logsumexp(paths, 0) - score_of(gold, scores);
  }

  /// The same for all samples, padded to one length.
  Tensor loss_by_hand() const {
    constexpr std::size_t most_words = 34, most_letters = 10;
    std::vector<std::int64_t> numbers(most_words * samples), rows(numbers.size()), lengths, letters, letter_counts;
    Gold gold;
    for (std::size_t i = 0; i < samples; ++i) {
      lengths.push_back(std::ssize(sentences_[i]));
      gold.add(sentences_[i], static_cast<std::int64_t>(i), samples);
      for (std::size_t place = i; const Word& word : sentences_[i]) {
        numbers[place] = word.number;
        rows[place] =
            word.letters.empty() ? static_cast<std::int64_t>(place) : std::ssize(numbers) + std::ssize(letter_counts);
        place += samples;
        if (word.letters.empty()) continue;
        letter_counts.push_back(std::ssize(word.letters));
        letters.insert(letters.end(), word.letters.begin(), word.letters.end());
        letters.resize(letter_counts.size() * most_letters);
      }
    }
    const Tensor spellings = letters_[pb::transpose(pb::tensor(letters, {letter_counts.size(), most_letters}))];
    const Tensor spelt = speller_(spellings, {}, {}, pb::tensor(letter_counts)).hidden[0];
    const Tensor inputs = pb::concat({words_[pb::tensor(numbers)], spelt}, 0)[pb::tensor(rows, {most_words, samples})];
    const Tensor scores = head_(reader_(inputs, {}, {}, pb::tensor(lengths)).output);
    const Tensor ends = pb::tensor(lengths, {samples, 1});
    Tensor paths = scores[0];
    for (std::size_t t = 1; t < most_words; ++t)
      paths = pb::where(ends > t, pb::logsumexp(pb::unsqueeze(paths, 2) + transitions_, 1) + scores[t], paths);
    return pb::sum(pb::logsumexp(paths, 1)) - score_of(gold, scores);
  }

 private:
  static constexpr std::int64_t tags = 10;

  struct Word {
    std::int64_t number = 0, tag = 0;
    std::vector<std::int64_t> letters{};
  };

  /// The places of the right tags among the scores, and of their pairs among the transitions.
  struct Gold {
    void add(const std::vector<Word>& sentence, std::int64_t column, std::int64_t columns) {
      for (std::size_t t = 0; t < sentence.size(); ++t) {
        scores.push_back((static_cast<std::int64_t>(t) * columns + column) * tags + sentence[t].tag);
        if (t > 0) transitions.push_back(sentence[t - 1].tag * tags + sentence[t].tag);
      }
    }

    std::vector<std::int64_t> scores, transitions;
  };

  Tensor score_of(const Gold& gold, const Tensor& scores) const {
    return pb::sum(pb::flatten(scores)[pb::tensor(gold.scores)]) +
           pb::sum(pb::flatten(transitions_)[pb::tensor(gold.transitions)]);
  }

  pb::Parameter words_, letters_, transitions_;
  nn::Lstm speller_, reader_;
  nn::Linear head_;
  std::vector<std::vector<Word>> sentences_;
};

/// Three rounds of messages between the 10 to 39 atoms of a molecule. Each sample's tensors have a size of their own.
class Molecules {
 public:
  Molecules(std::int64_t width, pb::Rng& rng) : message_(width, width, rng), update_(2 * width, width, rng) {
    Random random;
    for (std::size_t i = 0; i < samples; ++i) {
      const std::int64_t atoms = 10 + below(30, random);
      features_.push_back(pb::randn({atoms, width}, rng));
      bonds_.push_back((pb::rand({atoms, atoms}, rng) < 0.1).to(pb::f32));
    }
  }

  Tensor loss_of(std::size_t sample) const {
    Tensor h = features_[sample];
    for (int round = 0; round < 3; ++round)
      h = pb::tanh(update_(pb::concat({h, pb::matmul(bonds_[sample], pb::relu(message_(h)))}, 1)));
    return pb::square(pb::mean(h) - 1);
  }

 private:
  nn::Linear message_, update_;
  std::vector<Tensor> features_, bonds_;
};

/// Shifts and reduces 10 to 29 words, with an LSTM over its actions. If it `is_greedy`, it follows its own scores.
template <bool is_greedy>
class StackParser {
 public:
  StackParser(std::int64_t width, pb::Rng& rng)
      : words_(pb::parameter(pb::randn({vocabulary, width}, rng))),
        compose_(2 * width, width, rng),
        history_(width, width, rng),
        head_(width, 2, rng) {}

  Tensor loss_of(std::size_t sample) const {
    Random random(sample + 1);
    std::int64_t words_left = 10 + below(20, random);
    std::vector<Tensor> stack;
    nn::CellState state;
    Tensor loss = pb::zeros({});
    while (words_left > 0 || stack.size() > 1) {
      std::int64_t shifts = below(2, random);
      if (state.hidden.defined()) {
        const Tensor scores = head_(state.hidden);
        loss += pb::cross_entropy(scores, pb::tensor({shifts}));
        if (is_greedy) shifts = static_cast<std::int64_t>(pb::argmax(scores).item());
      }
      if (stack.size() < 2 || (shifts == 1 && words_left > 0)) {
        stack.push_back(pb::embedding(pb::tensor({below(vocabulary, random)}), words_));
        --words_left;
      } else {
        const Tensor right = std::move(stack.back());
        stack.pop_back();
        stack.back() = pb::tanh(compose_(pb::concat({stack.back(), right}, 1)));
      }
      state = history_(stack.back(), state);
    }
    return loss;
  }

 private:
  pb::Parameter words_;
  nn::Linear compose_;
  nn::LstmCell history_;
  nn::Linear head_;
};

template <class Model>
void time_steps(benchmark::State& state, pb::Evaluation (*step)(const Model&)) {
  pb::Rng rng(1);
  const Model model(state.range(0), rng);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(step(model));
  state.counters["loss"] = step(model).loss.item();
}

template <class Model>
void in_a_loop(benchmark::State& state) {
  time_steps<Model>(state, [](const Model& model) {
    Tensor total = model.loss_of(0);
    for (std::size_t i = 1; i < samples; ++i) total += model.loss_of(i);
    return pb::Evaluation(total);
  });
}

template <class Model>
void by_sum_gradients(benchmark::State& state) {
  time_steps<Model>(state, [](const Model& model) {
    return pb::sum_gradients(samples, [&](std::size_t i) { return model.loss_of(i); });
  });
}

template <class Model>
void by_hand(benchmark::State& state) {
  time_steps<Model>(state, [](const Model& model) { return pb::Evaluation(model.loss_by_hand()); });
}

template <class Model>
bool add_model(const std::string& name, std::initializer_list<std::int64_t> widths) {
  const auto add_way = [&](const char* way, void (*time)(benchmark::State&)) {
    auto* const added = benchmark::RegisterBenchmark(("dynamic/" + name + way).c_str(), time);
    for (const std::int64_t width : widths) added->Arg(width);
    added->UseRealTime()->Unit(benchmark::kMillisecond);
  };
  add_way("/loop", in_a_loop<Model>);
  add_way("/sum_gradients", by_sum_gradients<Model>);
  if constexpr (requires { &Model::loss_by_hand; }) add_way("/by_hand", by_hand<Model>);
  return true;
}

[[maybe_unused]] const bool are_added =
    add_model<TreeLstm>("tree_lstm", {16, 150, 256}) && add_model<Tagger>("tagger", {32, 200}) &&
    add_model<Molecules>("molecules", {16, 128}) && add_model<StackParser<false>>("parser", {16, 128}) &&
    add_model<StackParser<true>>("greedy_parser", {16, 128});

}  // namespace
}  // namespace dynamic_graphs
