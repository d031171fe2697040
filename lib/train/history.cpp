#include <pullback/history.hpp>

#include <set>

#include "io/file.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

using MetricColumn = std::pair<std::string, bool>;  ///< The name, and whether it is of the validation set.

std::set<MetricColumn> metric_columns(const std::vector<Epoch>& epochs) {
  std::set<MetricColumn> columns;
  for (const Epoch& epoch : epochs) {
    for (const auto& entry : epoch.metrics) columns.emplace(entry.first, false);
    for (const auto& entry : epoch.validation_metrics) columns.emplace(entry.first, true);
  }
  return columns;
}

}  // namespace

std::string History::csv() const {
  const bool validated = !epochs.empty() && epochs.front().validation_loss;
  std::string text = validated ? "epoch,loss,validation_loss,lr,seconds" : "epoch,loss,lr,seconds";
  const std::set<MetricColumn> columns = metric_columns(epochs);
  for (const auto& [name, is_validation] : columns)
    text += "," + csv_field((is_validation ? "validation_" : "training_") + name);
  text += '\n';
  for (const Epoch& epoch : epochs) {
    text += sentence(epoch.number, ",", epoch.loss, ",");
    if (validated) text += (epoch.validation_loss ? to_text(*epoch.validation_loss) : "") + ",";
    text += sentence(epoch.lr, ",", to_text(epoch.seconds, 6));
    for (const auto& [name, is_validation] : columns) {
      const auto& metrics = is_validation ? epoch.validation_metrics : epoch.metrics;
      text += "," + (metrics.contains(name) ? to_text(metrics.at(name)) : "");
    }
    text += '\n';
  }
  return text;
}

void History::write_csv(const std::string& path) const { write_file({"write_csv", path}, csv()); }

void History::write_svg(const std::string& path, const std::string& title) const {
  write_file({"write_svg", path}, svg(title));
}

}  // namespace pullback
