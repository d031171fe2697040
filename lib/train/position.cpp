#include "train/position.hpp"

#include <cmath>

#include "pullback/creation.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t history_columns = 4;

std::vector<std::int64_t> numbers_of(const BatchOrder& order) {
  return {order.samples, order.batch_size, order.shuffle ? 1 : 0, static_cast<std::int64_t>(order.seed),
          order.drops_last ? 1 : 0};
}

std::string order_text(const std::vector<std::int64_t>& n) {
  return sentence(n[0], " samples in batches of ", n[1], n[2] != 0 ? ", shuffled" : ", unshuffled", " with seed ",
                  static_cast<std::uint64_t>(n[3]), n[4] != 0 ? " and no short batch" : "");
}

}  // namespace

NamedTensors entries_of(const Position& position, const BatchOrder& order) {
  std::vector<double> history;
  std::vector<bool> validated;
  for (const Epoch& epoch : position.epochs) {
    history.insert(history.end(), {epoch.loss, epoch.validation_loss.value_or(0), epoch.lr, epoch.seconds});
    validated.push_back(epoch.validation_loss.has_value());
  }
  std::vector<std::int64_t> numbers = numbers_of(order);
  numbers.push_back(position.earlier_epochs);
  return {{"fit/order", tensor(numbers)},
          {"fit/position", tensor({position.steps, position.batches, position.rows})},
          {"fit/total", scalar(position.total)},
          {"fit/rates", tensor({position.starting_lr, position.lr, position.applied_lr})},
          {"fit/history", tensor(history, {position.epochs.size(), history_columns})},
          {"fit/validated", tensor(validated)}};
}

Position position_in(const FileContext& file, const NamedTensors& entries, const BatchOrder& order) {
  const NamedTensors own = under(entries, "fit/");
  if (!own.contains("validated"))
    file.refuse("fit did not write this checkpoint. Read it with load_checkpoint, and give fit another path");
  Position position{.epochs = std::vector<Epoch>(static_cast<std::size_t>(own.at("validated").size()))};
  check_same_entries(under(entries_of(position, order), "fit/"), own, sentence(file.caller, ": ", file.path));
  auto saved = own.at("order").to_vector<std::int64_t>();
  position.earlier_epochs = saved.back();
  saved.pop_back();
  if (saved != numbers_of(order)) {
    file.refuse("it was saved with ", order_text(saved), ", but this run has ", order_text(numbers_of(order)),
                ". To start from its weights, use load_checkpoint and another path");
  }
  const auto counts = own.at("position").to_vector<std::int64_t>();
  if (std::ranges::min(counts) < 0 || position.earlier_epochs < 0 || counts[2] > order.samples || counts[1] > counts[2])
    file.refuse("its position is not within an epoch");
  position.steps = counts[0];
  position.batches = counts[1];
  position.rows = counts[2];
  position.total = own.at("total").item();
  const auto rates = own.at("rates").to_vector<double>();
  position.starting_lr = rates[0];
  position.lr = rates[1];
  position.applied_lr = rates[2];
  const auto history = own.at("history").to_vector<double>();
  const auto validated = own.at("validated").to_vector<bool>();
  for (std::size_t i = 0; i < position.epochs.size(); ++i) {
    const double* row = &history[i * history_columns];
    position.epochs[i] = {static_cast<std::int64_t>(i) + 1, row[0], validated[i] ? std::optional(row[1]) : std::nullopt,
                          row[2], row[3]};
  }
  return position;
}

}  // namespace pullback::detail
