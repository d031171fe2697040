#include <pullback/history.hpp>

#include "io/file.hpp"

namespace pullback {

using namespace detail;

std::string History::csv() const {
  const bool validated = !epochs.empty() && epochs.front().validation_loss;
  std::string text = validated ? "epoch,loss,validation_loss,lr,seconds\n" : "epoch,loss,lr,seconds\n";
  for (const Epoch& epoch : epochs) {
    text += sentence(epoch.number, ",", epoch.loss, ",");
    if (validated) text += (epoch.validation_loss ? to_text(*epoch.validation_loss) : "") + ",";
    text += sentence(epoch.lr, ",", to_text(epoch.seconds, 6), "\n");
  }
  return text;
}

void History::write_csv(const std::string& path) const { write_file({"write_csv", path}, csv()); }

void History::write_svg(const std::string& path, const std::string& title) const {
  write_file({"write_svg", path}, svg(title));
}

}  // namespace pullback
