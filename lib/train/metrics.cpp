#include "train/metrics.hpp"

#include "core/option_checks.hpp"
#include "pullback/creation.hpp"
#include "text/escape.hpp"

namespace pullback::detail {

namespace {

using MetricsByName = std::map<std::string, double>;

constexpr std::array<std::pair<const char*, MetricsByName Epoch::*>, 2> metric_sets{
    {{"metrics/", &Epoch::metrics}, {"validation_metrics/", &Epoch::validation_metrics}}};

void check_metric_names(const FitOptions& options) {
  const auto count_named = [&](const std::string& name) {
    return std::ranges::count(options.metrics, name, &Metric::name);
  };
  for (const Metric& metric : options.metrics) {
    const std::string& name = metric.name();
    if (name.empty() || name == "loss" || printable(name) != name || count_named(name) > 1)
      fail("fit", "the metric's name \"", printable(name), "\" is empty, taken or not plain text");
  }
  if (options.monitor && count_named(options.monitor->metric) == 0)
    fail("fit", ".monitor names \"", printable(options.monitor->metric), "\", which is not among the .metrics");
}

/// They are drawn at random, since a dataset may be in any order.
Dataset rows_to_measure(const Dataset& data, const FitOptions& options) {
  const std::int64_t count = options.metric_rows.value_or(data.size());
  check_positive("fit", "metric_rows", count);
  if (count >= data.size() || options.metrics.empty()) return data;
  Rng rng(options.seed);
  return Dataset(data.rows(narrow(randperm(data.size(), rng), 0, 0, count)));
}

template <class Work>
void naming_metric(const Metric& metric, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    fail("fit", "the metric \"", metric.name(), "\", which is called as a loss function is, failed: ", error.what());
  }
}

NamedTensors monitor_entries(const std::optional<Monitor>& monitor) {
  if (!monitor) return {};
  return {{sentence(monitor->wants_highest ? "highest " : "lowest ", monitor->metric), zeros({}, i64)}};
}

std::string monitor_text(const NamedTensors& entries) {
  return entries.empty() ? "lowest loss" : printable(entries.begin()->first);
}

}  // namespace

Metrics::Metrics(const Dataset& data, const optim::Optimizer& optimizer, const FitOptions& options)
    : options_(options), training_rows_(rows_to_measure(data, options)) {
  check_metric_names(options);
  for (const Metric& metric : options.metrics) {
    const Loss& function = functions_.emplace_back(metric.objective(), data, optimizer, options);
    naming_metric(metric, [&] {
      function.check_fits(data, "the dataset");
      if (!options.validation.tensors().empty()) function.check_fits(options.validation, "the validation set");
    });
  }
}

void Metrics::measure(Epoch& epoch) {
  for (std::size_t i = 0; i < functions_.size(); ++i) {
    const Metric& metric = options_.metrics[i];
    Transaction undone;
    undone.note(functions_[i].generators());
    naming_metric(metric, [&] {
      epoch.metrics[metric.name()] = functions_[i].value_on(training_rows_);
      if (epoch.validation_loss) epoch.validation_metrics[metric.name()] = functions_[i].value_on(options_.validation);
    });
  }
}

NamedTensors metric_entries(const std::vector<Epoch>& epochs, const std::optional<Monitor>& monitor) {
  std::map<std::string, std::vector<double>> columns;
  for (std::size_t i = 0; i < epochs.size(); ++i) {
    for (const auto& [prefix, set] : metric_sets) {
      for (const auto& [name, value] : epochs[i].*set) {
        std::vector<double>& rows = columns.try_emplace(prefix + name, 2 * epochs.size()).first->second;
        rows[2 * i] = value;
        rows[2 * i + 1] = 1;
      }
    }
  }
  NamedTensors entries;
  for (const auto& [name, rows] : columns) entries[name] = tensor(rows, {epochs.size(), 2});
  add_under(entries, "monitor/", monitor_entries(monitor));
  return entries;
}

void load_metrics(const FileContext& file, const NamedTensors& entries, const std::optional<Monitor>& monitor,
                  std::vector<Epoch>& epochs) {
  const std::string saved = monitor_text(under(entries, "monitor/")), given = monitor_text(monitor_entries(monitor));
  if (saved != given && !epochs.empty()) {
    file.refuse("its best epoch is that of the ", saved, ", but this run wants the ", given,
                ". To start from its weights, use load_checkpoint and another path");
  }
  for (const auto& [prefix, set] : metric_sets) {
    for (const auto& [name, column] : under(entries, prefix)) {
      if (column.shape() != Shape{epochs.size(), 2}) file.refuse("its ", prefix, printable(name), " is damaged");
      const std::vector<double> rows = column.to_vector<double>();
      for (std::size_t i = 0; i < epochs.size(); ++i) {
        if (rows[2 * i + 1] != 0) (epochs[i].*set)[name] = rows[2 * i];
      }
    }
  }
}

}  // namespace pullback::detail
