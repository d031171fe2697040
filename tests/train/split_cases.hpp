// Each loss with each of its options, and mixtures of them, for the tests that split a batch.
#pragma once

#include <cmath>
#include <functional>
#include <pullback/pullback.hpp>
#include <string>
#include <vector>

namespace pullback::test {

inline constexpr std::int64_t split_rows = 7;
inline constexpr std::int64_t padding = -100;

struct SplitInputs {
  Tensor out;      ///< The model's, [rows, 3, 2].
  Tensor chances;  ///< Targets of the same shape.
  Tensor labels;   ///< [rows, 2]
  Tensor padded;   ///< The same with some padding. The third and fourth rows hold nothing else.
  Tensor weight;   ///< The model's parameter.
};

struct SplitCase {
  std::string name;
  std::function<Tensor(const SplitInputs&)> loss;
  bool reads_elements = false;
  bool needs_order = false;  ///< A shuffle would change it.
};

inline Tensor class_weights() { return tensor({1.0, 9.0, 0.5}); }

inline void add_elementwise_cases(std::vector<SplitCase>& cases, Reduce reduction, const std::string& suffix) {
  const auto add = [&](const char* name, auto loss) { cases.push_back({name + suffix, loss}); };
  using In = const SplitInputs&;
  add("squared", [=](In in) { return squared_loss(in.out, in.chances, {reduction}); });
  add("mse", [=](In in) { return mse_loss(in.out, in.chances, {reduction}); });
  add("l1", [=](In in) { return l1_loss(in.out, in.chances, {reduction}); });
  add("huber", [=](In in) { return huber_loss(in.out, in.chances, 0.5, {reduction}); });
  add("bce", [=](In in) { return bce_with_logits(in.out, in.chances, {.reduction = reduction}); });
  add("weighted bce", [=](In in) {
    return bce_with_logits(in.out, in.chances, {1 + in.chances, tensor({2.0, 3.0}), reduction});
  });
  add("kl", [=](In in) { return kl_div(log_softmax(in.out, 1), in.chances, {reduction}); });
  add("kl of logarithms", [=](In in) { return kl_div(log_softmax(in.out, 1), log(in.chances), {reduction, true}); });
}

/// The bits of `choice` ask for weights, smoothing, `nll_loss`, padding and soft targets.
inline Tensor class_case(const SplitInputs& in, Reduce reduction, unsigned choice) {
  ClassLossOptions options{.label_smoothing = (choice & 2) != 0 ? 0.1 : 0, .reduction = reduction};
  if ((choice & 1) != 0) options.weight = class_weights();
  Tensor targets = (choice & 16) != 0 ? in.chances : in.labels;
  if ((choice & 8) != 0) {
    options.ignore_index = padding;
    targets = in.padded;
  }
  if ((choice & 4) != 0) return nll_loss(log_softmax(in.out, 1), targets, options);
  return cross_entropy(in.out, targets, options);
}

inline Tensor by_tokens(const SplitInputs& in, Reduce reduction = Reduce::mean) { return class_case(in, reduction, 8); }

inline std::vector<SplitCase> mixed_cases() {
  using In = const SplitInputs&;
  const auto rows = [](In in) { return static_cast<double>(in.out.shape()[0]); };
  const auto masked_sum = [](In in) { return sum(class_case(in, Reduce::none, 0) * (in.padded != padding)); };
  return {
      {"scaled", [](In in) { return -(3 * by_tokens(in) / -2) + 1; }},
      {"scaled sum", [](In in) { return 0.5 * by_tokens(in, Reduce::sum) / 100; }},
      {"with a mean", [](In in) { return by_tokens(in) + 0.3 * mse_loss(in.out, in.chances); }},
      {"with a penalty", [](In in) { return by_tokens(in) + 0.1 * sum(square(in.weight)); }},
      {"with a summed penalty",
       [](In in) { return mse_loss(in.out, in.chances) + l1_loss(in.weight, 0 * in.weight, {Reduce::sum}); }},
      {"two divisors", [](In in) { return by_tokens(in) + class_case(in, Reduce::mean, 1); }},
      {"sum and mean", [](In in) { return by_tokens(in, Reduce::sum) + l1_loss(in.out, in.chances); }},
      {"stacked",
       [](In in) {
         return mean(stack(std::vector{by_tokens(in), class_case(in, Reduce::mean, 1)}));
       }},
      {"learned weight", [](In in) { return exp(-mean(in.weight)) * by_tokens(in) + mean(in.weight); }},
      {"root", [](In in) { return sqrt(mse_loss(in.out, in.chances)); }},
      {"product", [](In in) { return exp(by_tokens(in)) * l1_loss(in.out, in.chances); }},
      {"sum over rows", [=](In in) { return by_tokens(in, Reduce::sum) / rows(in); }},
      {"sum times a share", [=](In in) { return by_tokens(in, Reduce::sum) * (1 / rows(in)); }},
      {"penalty over the rows", [=](In in) { return by_tokens(in) + sum(square(in.weight)) / rows(in); }},
      {"sum times a learned share", [=](In in) { return sum(square(in.out)) * (exp(mean(in.weight)) / rows(in)); }},
      {"sum over a count", [](In in) { return by_tokens(in, Reduce::sum) / sum(in.padded != padding); }},
      {"masked", [=](In in) { return masked_sum(in) / sum(in.padded != padding); }},
      {"masked with a floor", [=](In in) { return masked_sum(in) / maximum(sum(in.padded != padding), 1); }},
      {"own sum", [](In in) { return sum(mse_loss(in.out, in.chances, {Reduce::none})); }},
      {"dice", [](In in) { return 1 - 2 * sum(sigmoid(in.out) * in.chances) / (sum(sigmoid(in.out)) + 1); }},
      {"selected by a mask", [](In in) { return mean(square(masked_select(in.out, in.chances > 0.4))); }, true},
      {"sum over a written size", [](In in) { return sum(square(in.out)) / 4; }},
      {"likelihood", [=](In in) { return 0.5 * rows(in) * log(mean(square(in.out))); }},
      {"with a norm of the weights", [](In in) { return by_tokens(in) + norm(in.weight); }},
      {"picked by position",
       [](In in) {
         const Tensor positions = 6 * arange(in.out.shape()[0]) + select(in.labels, 1, 0);
         return mean(square(take(flatten(in.out), positions, 0)));
       }},
      {"rows in the second axis",
       [](In in) {
         return mean(square(cumsum(permute(in.out, {1, 0, 2}), 0)));
       }},
      {"logged",
       [](In in) {
         static_cast<void>(sum(argmax(in.out, 1) == in.labels).item());
         return by_tokens(in);
       },
       true},
      {"plain", [](In in) { return 2 * mse_loss(in.out, in.chances) + 2 * mean(in.weight); }},
  };
}

/// Losses that no sums over parts can give, or not in a way that `fit` can establish.
inline std::vector<SplitCase> whole_batch_cases() {
  using In = const SplitInputs&;
  const auto rows = [](In in) { return static_cast<double>(in.out.shape()[0]); };
  const auto errors = [](In in) { return sum(square(in.out - in.chances), 1); };
  const auto mask = [](In in) { return (in.padded != padding).to(f64); };
  const auto selected = [](In in) {
    std::vector<std::int64_t> kept;
    for (std::int64_t row = 0; row < in.labels.shape()[0]; ++row) {
      if (in.labels.at({row, 0}) > 0) kept.push_back(row);
    }
    const Tensor picked = tensor(kept);
    return cross_entropy(take(in.out, picked, 0), take(in.labels, picked, 0));
  };
  const auto class_dice = [](In in) {
    const Tensor p = sigmoid(in.out);
    return 1 - mean((2 * sum(p * in.chances, 0) + 1) / (sum(p, 0) + sum(in.chances, 0) + 1));
  };
  const auto contrastive = [](In in) {
    const Tensor scores = matmul(flatten(in.out, 1, 2), transpose(flatten(in.chances, 1, 2)));
    return cross_entropy(scores, arange(in.out.shape()[0]));
  };
  return {
      {"normalised mask", [=](In in) { return sum(errors(in) * mask(in) / sum(mask(in))); }},
      {"mask over its mean", [=](In in) { return mean(errors(in) * (mask(in) / mean(mask(in)))); }},
      {"normalised mask of ones", [=](In in) { return sum(errors(in) * (in.labels >= 0) / sum(in.labels >= 0)); }},
      {"dice for each class", class_dice},
      {"mean for each task", [=](In in) { return mean(sum(errors(in) * mask(in), 0) / sum(mask(in), 0)); }},
      {"mean of sums", [=](In in) { return mean(sum(errors(in), 0)); }},
      {"sum of means", [](In in) { return sum(mean(square(in.out), 0)); }},
      {"mean of roots", [=](In in) { return mean(sqrt(mean(errors(in), 0))); }},
      {"sum of shares", [=](In in) { return sum(square(in.out) / rows(in)); }},
      {"einsum",
       [=](In in) {
         return einsum("ij,ij->", {errors(in), mask(in)}) / sum(mask(in));
       }},
      {"matmul", [=](In in) { return mean(matmul(transpose(errors(in)), mask(in))); }},
      {"norm", [](In in) { return norm(in.out - in.chances); }},
      {"tokens and a norm", [](In in) { return by_tokens(in) + 0.1 * norm(in.out); }},
      {"over a variance", [](In in) { return mse_loss(in.out, in.chances) / var(in.chances); }},
      {"max", [=](In in) { return max(errors(in)); }},
      {"softmax", [=](In in) { return mean(softmax(errors(in), 0) * errors(in)); }},
      {"contrastive", contrastive},
      {"hardest half", [=](In in) { return mean(topk(sum(errors(in), 1), (in.out.shape()[0] + 1) / 2).values); }},
      {"sorted alike", [=](In in) { return mse_loss(sort(errors(in), 0), sort(2 * errors(in), 0)); }},
      {"above the mean", [=](In in) { return mean(masked_select(errors(in), errors(in) >= mean(errors(in)))); }, true},
      {"over the root of the rows", [=](In in) { return sum(errors(in)) / std::sqrt(rows(in)); }},
      {"over a number", [=](In in) { return sum(errors(in) * mask(in)) / sum(mask(in)).item(); }, true},
      {"over a clamped number", [=](In in) { return sum(errors(in) * mask(in)) / std::max(1.0, sum(mask(in)).item()); },
       true},
      {"with a branch", [=](In in) { return sum(mask(in)).item() > 0 ? by_tokens(in) : 0 * sum(in.out); }, true},
      {"selected", selected, true},
      {.name = "cumsum", .loss = [=](In in) { return mean(cumsum(errors(in), 0)); }, .needs_order = true},
      {.name = "neighbours", .loss = [](In in) { return mse_loss(in.out, flip(in.out, {0})); }, .needs_order = true},
  };
}

/// A few ops of which some mix the rows, and then a reduction.
inline SplitCase random_case(std::uint64_t seed) {
  const auto loss = [seed](const SplitInputs& in) {
    using Part = std::function<Tensor(const Tensor&)>;
    const std::int64_t rows = in.out.shape()[0];
    const Tensor mask = (in.padded != padding).to(f64);
    const std::vector<Part> ops{
        [](const Tensor& e) { return tanh(e); },
        [&](const Tensor& e) { return e * mask; },
        [](const Tensor& e) { return e + softmax(e, 1); },
        [](const Tensor& e) { return cumsum(e, 1); },
        [](const Tensor& e) { return e - 0.5 * mean(e, 1, true); },
        [](const Tensor& e) { return e + softmax(e, 0); },
        [](const Tensor& e) { return cumsum(e, 0); },
        [](const Tensor& e) { return e - 0.5 * mean(e, 0, true); },
        [](const Tensor& e) { return e * flip(e, {0}); },
        [](const Tensor& e) { return e / (1 + mean(square(e)).detach()); },
        [&](const Tensor& e) {
          return e * reshape(arange(rows), {-1, 1});
        },
        [&](const Tensor& e) { return e / rows; },
        [&](const Tensor& e) {
          return e * reshape(transpose(e), {rows, 2});
        },
    };
    const std::vector<Part> reductions{
        [](const Tensor& e) { return mean(e); },
        [](const Tensor& e) { return sum(e); },
        [&](const Tensor& e) { return sum(e) / rows; },
        [&](const Tensor& e) { return sum(e * mask) / (sum(mask) + 1); },
        [&](const Tensor& e) { return log1p(mean(e)) * rows; },
        [&](const Tensor& e) { return sum(e) / (rows + 1); },
        [](const Tensor& e) { return logsumexp(flatten(e), 0); },
    };
    Rng rng(seed);
    Tensor e = mean(in.out - in.chances, 1);
    for (std::uint64_t count = 1 + rng() % 2; count > 0; --count) e = ops[rng() % ops.size()](e);
    return reductions[rng() % reductions.size()](square(e));
  };
  return {.name = "random loss " + std::to_string(seed), .loss = loss, .needs_order = true};
}

inline std::vector<SplitCase> split_cases() {
  std::vector<SplitCase> cases = mixed_cases();
  for (const auto& [each, suffix] :
       {std::pair{Reduce::mean, ", mean"}, {Reduce::sum, ", sum"}, {Reduce::batch_mean, ", batch_mean"}}) {
    const Reduce reduction = each;
    add_elementwise_cases(cases, reduction, suffix);
    for (unsigned choice = 0; choice < 24; ++choice) {
      cases.push_back({"class loss " + std::to_string(choice) + suffix,
                       [=](const SplitInputs& in) { return class_case(in, reduction, choice); }});
    }
  }
  return cases;
}

/// A linear model with its data.
struct SplitProblem {
  explicit SplitProblem(std::uint64_t seed) : rng(seed) {
    const Tensor labels = where(reshape(arange(split_rows), {-1, 1}) == 0, 1, randint(0, 3, {split_rows, 2}, rng));
    const Tensor is_padding = tensor({0, 0, 0, 1, 1, 1, 1, 1, 0, 1, 0, 0, 1, 0}, {split_rows, 2}) == 1;
    data = {randn({split_rows, 4}, rng, f64), softmax(randn({split_rows, 3, 2}, rng, f64), 1), labels,
            where(is_padding, padding, labels)};
  }

  Tensor loss(const SplitCase& each, std::span<const Tensor> batch) const {
    return each.loss({reshape(matmul(batch[0], weight), {-1, 3, 2}), batch[1], batch[2], batch[3], weight});
  }

  Tensor result(double before, double after) const {
    return concat({reshape(weight, {-1}), tensor({before, after})}, 0);
  }

  Rng rng;
  Parameter weight = parameter(randn({4, 6}, rng, f64));
  Dataset data;
};

/// The weights after a step of descent, and the losses before and after it, from calls on all rows and with no `fit`.
inline Tensor whole_batch_result(const SplitCase& each, std::uint64_t seed) {
  const SplitProblem problem(seed);
  const Tensor loss = problem.loss(each, problem.data.tensors());
  problem.weight.assign(problem.weight - 0.01 * loss.backward()[problem.weight]);
  return problem.result(loss.item(), problem.loss(each, problem.data.tensors()).item());
}

/// The same from `fit`, in batches of `size`.
inline Tensor split_result(const SplitCase& each, std::uint64_t seed, std::int64_t size, FitOptions options) {
  const SplitProblem problem(seed);
  optim::Sgd sgd({problem.weight}, {.lr = 0.01});
  options.batching = Batching::mini_batch(size);
  options.epochs = 1;
  options.shuffle = seed % 2 == 0 && !each.needs_order;
  options.validation = problem.data;
  options.progress = false;
  options.accumulate = split_rows;
  const auto loss_of = [&](std::span<const Tensor> batch) { return problem.loss(each, batch); };
  const Epoch epoch = fit(loss_of, problem.data, sgd, options).epochs[0];
  return problem.result(epoch.loss, epoch.validation_loss.value_or(0));
}

}  // namespace pullback::test
