#include "train/progress.hpp"

#include <algorithm>
#include <cmath>

#include "base/system.hpp"
#include "core/failure.hpp"

namespace pullback::detail {

Progress::Progress(std::FILE* stream, std::int64_t epochs, std::int64_t steps_per_epoch)
    : stream_(stream),
      terminal_(stream != nullptr && os::terminal_columns(stream).has_value()),
      epochs_(epochs),
      steps_per_epoch_(steps_per_epoch) {}

Progress::~Progress() {
  if (stream_ == nullptr) return;
  if (latest_.number > (terminal_ ? 0 : printed_epoch_))
    draw(latest_, static_cast<double>(latest_.number) / static_cast<double>(epochs_));
  if (line_open_) std::fputc('\n', stream_);
}

void Progress::show(const Step& step) {
  if (!terminal_ || seconds() < drawn_at_ + 0.1) return;
  // Once there is an epoch's mean to show, it is steadier than one batch's loss.
  draw({.number = step.epoch,
        .loss = latest_.number > 0 ? latest_.loss : step.loss,
        .validation_loss = latest_.validation_loss,
        .seconds = seconds(),
        .metrics = latest_.metrics,
        .validation_metrics = latest_.validation_metrics},
       static_cast<double>(step.number) / static_cast<double>(steps_per_epoch_) / static_cast<double>(epochs_));
}

void Progress::show(const Epoch& epoch) {
  latest_ = epoch;
  if (stream_ == nullptr || terminal_) return;
  if (epoch.number == 1 || epoch.number % ((epochs_ - 1) / 10 + 1) == 0 || epoch.seconds > drawn_at_ + 30)
    draw(epoch, 0);
}

void Progress::draw(const Epoch& epoch, double fraction) {
  std::string text = sentence("epoch ", epoch.number, "/", epochs_, "  loss ", to_text(epoch.loss, 4));
  if (epoch.validation_loss) text += "  validation " + to_text(*epoch.validation_loss, 4);
  const std::size_t without_metrics = text.size();
  for (const auto& [name, value] : epoch.metrics) {
    text += sentence("  ", name, " ", to_text(value, 4));
    if (epoch.validation_metrics.contains(name))
      text += "  validation " + to_text(epoch.validation_metrics.at(name), 4);
  }
  const auto metrics_width = static_cast<int>(text.size() - without_metrics);
  text += sentence("  ", std::round(epoch.seconds * 10) / 10, " s");
  if (terminal_) {
    // A line that wrapped could not be drawn over.
    const int columns = os::terminal_columns(stream_).value_or(80);
    const int cells = std::clamp(columns - 62 - metrics_width, 0, 30);
    std::string bar;
    for (int cell = 0; cell < cells; ++cell) bar += cell < std::lround(fraction * cells) ? "█" : "░";
    text =
        sentence("\r", bar, " ", text.substr(0, static_cast<std::size_t>(std::max(columns - cells - 2, 0))), "\x1B[K");
  } else {
    text += '\n';
  }
  std::fputs(text.c_str(), stream_);
  std::fflush(stream_);
  line_open_ = terminal_;
  drawn_at_ = seconds();
  printed_epoch_ = epoch.number;
}

}  // namespace pullback::detail
