// Draws a history as SVG.
#include <algorithm>
#include <cmath>
#include <functional>
#include <pullback/history.hpp>
#include <set>

#include "core/failure.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr double left = 70, right = 695, top = 50, bottom = 350;

/// Maps values to pixels along one side of the plot.
class PlotAxis {
 public:
  PlotAxis(double low, double high, bool logarithmic, double from, double to)
      : logarithmic_(logarithmic), from_(from), to_(to) {
    low_ = warp(low);
    high_ = warp(high);
    const double margin =
        std::max((high_ - low_) * 0.03, high_ == low_ ? std::max(std::abs(low_), 1.0) * 0.5 : std::abs(low_) * 1e-9);
    low_ -= margin;
    high_ += margin;
  }

  double pixel(double value) const { return std::lerp(from_, to_, (warp(value) - low_) / (high_ - low_)); }

  /// Round values within the range, at least `least_gap` apart.
  std::vector<double> ticks(double least_gap) const {
    const double rough = std::max((high_ - low_) / 7, logarithmic_ ? 1 : least_gap);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    double gap = 10 * decade;
    for (const double multiple : {5, 2, 1}) {
      if (rough <= multiple * decade) gap = multiple * decade;
    }
    std::vector<double> values;
    for (int i = 0; i < 10; ++i) {
      const double place = (std::floor(low_ / gap) + i) * gap;
      for (const double multiple : {1, 2, 5}) {
        if (multiple > 1 && (!logarithmic_ || high_ - low_ > 3)) break;
        const double value = logarithmic_ ? multiple * std::pow(10, place) : place;
        if (warp(value) >= low_ && warp(value) <= high_) values.push_back(value);
      }
    }
    return values;
  }

 private:
  double warp(double value) const { return logarithmic_ ? std::log10(value) : value; }

  bool logarithmic_;
  double from_, to_, low_, high_;
};

struct Series {
  std::string_view name;
  std::string_view colour;
  std::vector<std::pair<double, double>> points{};
};

std::string label(double x, double y, std::string_view anchor, std::string_view text, std::string_view more = "") {
  return sentence("<text x=\"", to_text(x, 5), "\" y=\"", to_text(y, 5), "\" text-anchor=\"", anchor, "\"", more, ">",
                  text, "</text>\n");
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return sentence("<path d=\"M", to_text(x1, 5), " ", to_text(y1, 5), "L", to_text(x2, 5), " ", to_text(y2, 5),
                  "\" stroke=\"#e2e8f0\"/>\n");
}

std::string plot(const std::vector<Series>& all) {
  double low = HUGE_VAL, high = -HUGE_VAL, first = HUGE_VAL, last = -HUGE_VAL;
  for (const Series& series : all) {
    for (const auto& [epoch, loss] : series.points) {
      low = std::min(low, loss);
      high = std::max(high, loss);
      first = std::min(first, epoch);
      last = std::max(last, epoch);
    }
  }
  const PlotAxis across(first, last, false, left, right);
  const PlotAxis up(low, high, low > 0 && high >= 10 * low, bottom, top);

  std::string svg;
  for (const double epoch : across.ticks(1)) {
    svg += grid_line(across.pixel(epoch), top, across.pixel(epoch), bottom) +
           label(across.pixel(epoch), bottom + 18, "middle", to_text(epoch));
  }
  for (const double loss : up.ticks(0)) {
    svg += grid_line(left, up.pixel(loss), right, up.pixel(loss)) +
           label(left - 8, up.pixel(loss) + 4, "end", to_text(loss, 6));
  }
  double legend = right - 90.0 * static_cast<double>(all.size() - 1);
  for (const Series& series : all) {
    svg += sentence("<polyline fill=\"none\" stroke-linecap=\"round\" stroke-linejoin=\"round\" stroke-width=\"",
                    series.points.size() == 1 ? 7 : 2, "\" stroke=\"", series.colour, "\" points=\"");
    // A lone point is written twice, and so is drawn as a dot.
    for (std::size_t i = 0; i < std::max<std::size_t>(series.points.size(), 2); ++i) {
      const auto& [epoch, loss] = series.points[std::min(i, series.points.size() - 1)];
      svg += to_text(across.pixel(epoch), 5) + ',' + to_text(up.pixel(loss), 5) + ' ';
    }
    svg += "\"/>\n" +
           label(legend, top - 10, "end", sentence("━ ", series.name), sentence(" fill=\"", series.colour, "\""));
    legend += 90;
  }
  return svg;
}

using ValueOfEpoch = std::function<std::optional<double>(const Epoch&, bool is_validation)>;

std::string panel(const std::vector<Epoch>& epochs, const std::string& title, const ValueOfEpoch& value_of) {
  std::vector<Series> all{{"training", "#2563eb"}, {"validation", "#ea580c"}};
  for (const Epoch& epoch : epochs) {
    for (const bool is_validation : {false, true}) {
      const std::optional<double> value = value_of(epoch, is_validation);
      if (value && std::isfinite(*value)) all[is_validation ? 1 : 0].points.emplace_back(epoch.number, *value);
    }
  }
  std::erase_if(all, [](const Series& series) { return series.points.empty(); });
  return label(left, 28, "start", escape_xml(shortened(title, 70)), R"( font-size="16" font-weight="bold")") +
         (all.empty() ? "" : plot(all)) + label((left + right) / 2, bottom + 38, "middle", "epoch");
}

}  // namespace

std::string History::svg(const std::string& title) const {
  std::string panels = panel(epochs, title, [](const Epoch& epoch, bool is_validation) {
    return is_validation ? epoch.validation_loss : epoch.loss;
  });
  std::set<std::string> names;
  for (const Epoch& epoch : epochs) {
    for (const auto& entry : epoch.metrics) names.insert(entry.first);
  }
  constexpr int panel_height = 400;
  int height = panel_height;
  for (const std::string& name : names) {
    const auto value_of = [&](const Epoch& epoch, bool is_validation) {
      const auto& metrics = is_validation ? epoch.validation_metrics : epoch.metrics;
      return metrics.contains(name) ? std::optional(metrics.at(name)) : std::nullopt;
    };
    panels += sentence("<g transform=\"translate(0 ", height, ")\">\n", panel(epochs, name, value_of), "</g>\n");
    height += panel_height;
  }
  return sentence(R"(<svg xmlns="http://www.w3.org/2000/svg" width="720" height=")", height, R"(" viewBox="0 0 720 )",
                  height, R"(" font-family="sans-serif" font-size="12" fill="#334155">)",
                  "\n<rect width=\"720\" height=\"", height, "\" fill=\"white\"/>\n", panels, "</svg>\n");
}

}  // namespace pullback
