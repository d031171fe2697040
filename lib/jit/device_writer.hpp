// Writes the function that a `DeviceProgram` runs.
#pragma once

#include "jit/device_program.hpp"

namespace pullback::detail {

class DeviceProgram::Writer {
 public:
  Writer(const DeviceProgram& owner, const Form& form);

  std::string text;
  bool has_status = false;
  LoweredProgram lowered;  ///< Of one call.

 private:
  hlo::Value add_argument(const hlo::Type& type);
  hlo::Value split_among_devices(hlo::Value batch) const;
  /// Lowers one call. `changing` has the variables that change, and `row` is this call's row of the table.
  void write_call(const hlo::Values& changing, hlo::Value row);
  hlo::Value output(Id id) const;
  hlo::Values next_values() const;
  hlo::Values write_one_call(const hlo::Values& first, hlo::Value table);
  hlo::Values write_steps(const hlo::Values& first, hlo::Value table);
  hlo::Value status(const hlo::Values& failures, const hlo::Values& doubts, hlo::Value losses = {});

  const DeviceProgram& owner_;
  Form form_;
  std::string sharding_;  // The attribute of an array that every device holds, if there are several.
  hlo::Function function_;
  hlo::Values leaves_;
};

}  // namespace pullback::detail
