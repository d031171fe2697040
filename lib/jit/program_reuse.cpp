#include "jit/program_reuse.hpp"

namespace pullback::detail {

std::shared_ptr<DeviceProgram> DevicePrograms::serving(const Recorded& recorded,
                                                       const std::shared_ptr<const Backend>& backend,
                                                       const DeviceRole& role) {
  constexpr std::size_t most_programs = 256;
  check_runs_on_device(*recorded.trace);
  const auto known = std::ranges::find_if(programs_, [&](const auto& program) { return program->serves(recorded); });
  if (known != programs_.end()) {
    programs_.splice(programs_.begin(), programs_, known);
  } else {
    programs_.push_front(std::make_shared<DeviceProgram>(recorded, backend, role));
    if (programs_.size() > most_programs) programs_.pop_back();
  }
  return programs_.front();
}

}  // namespace pullback::detail
