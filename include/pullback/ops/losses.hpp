/// @file
/// @ingroup topic_losses
/// Losses. Each gives a mean unless it is asked for something else, and none broadcasts: shapes that differ are an
/// error.
#pragma once

#include <optional>
#include <pullback/tensor.hpp>

namespace pullback {

/// What becomes of the losses of the elements.
enum class Reduce {
  mean,        ///< Their mean.
  sum,         ///< Their sum.
  none,        ///< They are returned as they are, one for each element.
  batch_mean,  ///< Their sum, divided by the extent of the first axis.
};

/// Options of the losses that have no others.
struct LossOptions {
  Reduce reduction = Reduce::mean;  ///< How the losses of the elements are combined.
};

/// (prediction − target)² / 2. By default their sum is divided by the extent of the first axis.
Tensor squared_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {Reduce::batch_mean});

/// (prediction − target)²
Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});

/// |prediction − target|
Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});

/// Half the squared difference, which goes on as a line past ±delta.
Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta = 1, const LossOptions& options = {});

/// Options of `cross_entropy` and `nll_loss`. For labels, the mean is over the weights of those that are not ignored.
struct ClassLossOptions {
  Tensor weight{};                             ///< A factor for each class, as [classes]. The default is all ones.
  std::optional<std::int64_t> ignore_index{};  ///< A label that counts for nothing. It need not be a class.
  double label_smoothing = 0;                  ///< The share of each target that is spread over all classes.
  Reduce reduction = Reduce::mean;             ///< How the losses of the samples are combined.
};

/// −log softmax(logits)[label], for logits [B, classes, ...] and i64 labels [B, ...], or for [classes] and one label.
/// In place of labels it takes chances, with the shape of the logits.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const ClassLossOptions& options = {});
/// −log_chances[label], for the logarithms of chances [B, classes, ...] and i64 labels [B, ...]. It takes the targets
/// and options that `cross_entropy` takes.
Tensor nll_loss(const Tensor& log_chances, const Tensor& targets, const ClassLossOptions& options = {});

/// Options of `bce_with_logits`. Both weights broadcast to the logits.
struct BceOptions {
  Tensor weight{};                  ///< A factor on the loss of each element.
  Tensor pos_weight{};              ///< A factor on the term for a target of 1.
  Reduce reduction = Reduce::mean;  ///< How the losses of the elements are combined.
};

/// The binary cross-entropy of sigmoid(logits) against targets, without overflow.
Tensor bce_with_logits(const Tensor& logits, const Tensor& targets, const BceOptions& options = {});

/// Options of `kl_div`.
struct KlOptions {
  /// How the terms are combined. The default is their mean, as in PyTorch. The divergence of each row, averaged, is
  /// `batch_mean`.
  Reduce reduction = Reduce::mean;
  bool log_target = false;  ///< The target is a logarithm too.
};

/// target · (log target − log_prediction), which is 0 where the target is.
Tensor kl_div(const Tensor& log_prediction, const Tensor& target, const KlOptions& options = {});

/// Options of `ctc_loss`.
struct CtcOptions {
  std::int64_t blank = 0;  ///< The class that spells nothing.
  /// How the losses of the sequences are combined. For the mean, each is first divided by its target's length, as in
  /// PyTorch.
  Reduce reduction = Reduce::mean;
  bool zero_infinity = false;  ///< A target that its frames cannot spell has a loss of 0, and not an infinite one.
};

/// Connectionist temporal classification: −log of the chance that frames with `log_chances` [time, batch, classes]
/// spell the i64 `targets` [batch, labels], once repeats are merged and blanks dropped. The i64 lengths are [batch],
/// and what lies past them is ignored. Throws if a target holds the blank, or a length or label is out of range.
Tensor ctc_loss(const Tensor& log_chances, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options = {});

/// The share of the i64 `labels` [B, ...] whose class has the highest of the `scores` [B, classes, ...]. It has no
/// gradient, and is meant as a metric. It is NaN if a score is.
Tensor accuracy(const Tensor& scores, const Tensor& labels);

/// The cosine of the angle between vectors along `axis`. These do broadcast. A length counts as at least `eps`.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, Index axis = 1, double eps = 1e-8);

}  // namespace pullback
