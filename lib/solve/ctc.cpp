// Connectionist temporal classification (Graves and others, 2006), as a loop over the frames.
//
// The state is the log of the chance that the frames so far spell the first s labels, for each s. It is kept in two
// parts, for paths that end in a blank and for those that end in label s.
#include <cmath>

#include "ops/network/losses.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

struct Spelled {
  Tensor in_blank, in_label;  ///< [batch, labels + 1]
};

struct CtcFrame {
  Tensor of_blank;    ///< [batch, 1]
  Tensor of_labels;   ///< [batch, labels + 1]
  Tensor is_counted;  ///< [batch, 1]
};

void refuse_if_blank(const Node& has_no_blank, const Attributes& /*none*/) {
  if (!*has_no_blank.elements<bool>()) fail("ctc_loss", "a target holds the blank within its length");
}

/// [batch, labels + 1], with the blank before the first label and in place of any padding.
Tensor checked_targets(const Tensor& targets, const Tensor& lengths, std::int64_t classes, std::int64_t blank) {
  if (targets.dtype() != i64) fail("ctc_loss", "the targets must be i64, but are ", targets.dtype());
  const Tensor is_label = arange(targets.shape()[1]) < unsqueeze(lengths, 1);
  const Tensor labels = where(is_label, targets, blank);
  check_indices(labels, classes, IndexRole::label, "ctc_loss");
  const Tensor has_no_blank = !any(is_label & (labels == blank));
  check_elements<refuse_if_blank, lower_as_input>(node_of(has_no_blank), {});
  return pad(labels, {{0, 0}, {1, 0}}, blank);
}

/// Column s has what column s − 1 had.
Tensor one_label_on(const Tensor& x, Number first) {
  return pad(narrow(x, 1, 0, x.shape()[1] - 1), {{0, 0}, {1, 0}}, first);
}

}  // namespace

Tensor ctc_loss(const Tensor& log_chances, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options) {
  const char* const caller = "ctc_loss";
  const Tensor scores = promote(log_chances, Domain::floats, caller);
  const Shape shape = scores.shape();
  if (shape.size() != 3 || node_of(targets, caller).rank() != 2 || targets.shape()[0] != shape[1]) {
    fail(caller, "needs log_chances [time, batch, classes] and targets [batch, labels], but got ", node_of(scores),
         " and ", node_of(targets, caller));
  }
  const std::int64_t time = shape[0], batch = shape[1], places = targets.shape()[1] + 1;
  if (options.blank < 0 || options.blank >= shape[2])
    fail(caller, "the blank ", options.blank, " is not one of the ", shape[2], " classes");
  check_sequence_lengths(input_lengths, batch, time, caller);
  check_sequence_lengths(target_lengths, batch, targets.shape()[1], caller);
  const Tensor labels = checked_targets(targets, target_lengths, shape[2], options.blank);

  // A label that repeats the one before can follow only a blank.
  const Tensor follows_label = labels != one_label_on(labels, options.blank);
  const auto take_frame = [&](const Spelled& now, const CtcFrame& frame) {
    const Tensor in_either = logaddexp(now.in_blank, now.in_label);
    const Tensor arriving =
        where(follows_label, one_label_on(in_either, -HUGE_VAL), one_label_on(now.in_blank, -HUGE_VAL));
    const Tensor in_label = logaddexp(now.in_label, arriving) + frame.of_labels;
    const Spelled next{where(frame.is_counted, in_either + frame.of_blank, now.in_blank),
                       where(frame.is_counted, in_label, now.in_label)};
    return std::pair(next, Tensor());
  };
  const Tensor columns = labels + shape[2] * unsqueeze(arange(batch), 1);
  const CtcFrame frames{narrow(scores, 2, options.blank, 1), take_unchecked(flatten(scores, 1), columns, 1),
                        reshape(arange(time), {time, 1, 1}) < unsqueeze(input_lengths, 1)};
  const Tensor never = full({batch, places}, -HUGE_VAL, scores.dtype());
  const Spelled last = scan(take_frame, Spelled{where(arange(places) == 0, 0, never), never}, frames).first;

  Tensor losses = -squeeze(gather(logaddexp(last.in_blank, last.in_label), 1, unsqueeze(target_lengths, 1)), 1);
  if (options.zero_infinity) losses = where(losses == HUGE_VAL, 0, losses);
  return reduced_loss(options.reduction == Reduce::mean ? losses / maximum(target_lengths, 1) : losses,
                      options.reduction);
}

}  // namespace pullback
