// Draws a history as SVG.
#include <algorithm>
#include <cmath>
#include <pullback/history.hpp>

#include "core/failure.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr double left = 70, right = 695, top = 50, bottom = 350;

/// Maps values to pixels along one side of the plot.
class Axis {
 public:
  Axis(double low, double high, bool logarithmic, double from, double to)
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
  const Axis across(first, last, false, left, right);
  const Axis up(low, high, low > 0 && high >= 10 * low, bottom, top);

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
    for (std::size_t i = 0; i < std::max<std::size_t>(series.points.size(), 2);
         ++i) {  // A lone point is drawn as a dot.
      const auto& [epoch, loss] = series.points[std::min(i, series.points.size() - 1)];
      svg += to_text(across.pixel(epoch), 5) + ',' + to_text(up.pixel(loss), 5) + ' ';
    }
    svg += "\"/>\n" +
           label(legend, top - 10, "end", sentence("━ ", series.name), sentence(" fill=\"", series.colour, "\""));
    legend += 90;
  }
  return svg;
}

}  // namespace

std::string History::svg(const std::string& title) const {
  std::vector<Series> all{{"training", "#2563eb"}, {"validation", "#ea580c"}};
  for (const Epoch& epoch : epochs) {
    const auto number = static_cast<double>(epoch.number);
    if (std::isfinite(epoch.loss)) all[0].points.emplace_back(number, epoch.loss);
    if (epoch.validation_loss && std::isfinite(*epoch.validation_loss))
      all[1].points.emplace_back(number, *epoch.validation_loss);
  }
  std::erase_if(all, [](const Series& series) { return series.points.empty(); });
  return sentence(R"(<svg xmlns="http://www.w3.org/2000/svg" width="720" height="400" viewBox="0 0 720 400" )",
                  "font-family=\"sans-serif\" font-size=\"12\" fill=\"#334155\">\n<rect width=\"720\" height=\"400\" "
                  "fill=\"white\"/>\n",
                  label(left, 28, "start", escape_xml(shortened(title, 70)), R"( font-size="16" font-weight="bold")"),
                  all.empty() ? "" : plot(all), label((left + right) / 2, bottom + 38, "middle", "epoch"), "</svg>\n");
}

}  // namespace pullback
