// A traced call as code on a device.
//
// The code is a pure function. It takes the variables, the other arrays, and one table of all small inputs, since each
// array that is sent costs more than a small step. It gives the next values of the variables, the results, and a
// status. It overwrites nothing, so a call that turns out to have failed is undone by keeping the old arrays.
#pragma once

#include <map>
#include <mutex>

#include "backend/device/lowering.hpp"
#include "jit/device_copy.hpp"
#include "jit/trace.hpp"

namespace pullback::detail {

/// The tensors that the leaves of a trace stand for in one call. Those of ops are undefined.
using LeafValues = std::vector<Tensor>;

/// `values` has the constants. This adds the arguments, variables, host's inputs and generators.
void bind_leaves(const Trace& trace, const JitArguments& arguments, LeafValues& values);

/// What a program is for, if it is more than a plain call.
struct DeviceRole {
  /// It is a step of training, whose one result is the loss. The status has that, and says if the step diverged.
  bool is_step = false;
  /// The host waits for each call before it makes the next.
  bool is_awaited = true;
  /// The arguments that hold a batch, which several devices split along the first axis.
  std::vector<Id> batch_leaves{};
  /// An argument that goes in the table, whatever its size.
  Id listed_leaf = no_id;
};

class DeviceProgram {
 public:
  /// What differs from call to call, besides the variables.
  struct Feed {
    std::vector<std::uint64_t> numbers;
    DeviceArrays arrays;
  };

  struct Status {
    bool has_failed = false;   ///< A check did not hold.
    bool is_doubtful = false;  ///< There is a NaN that the careful form may not have, or a step diverged.
    std::vector<double> losses{};
  };

  /// Calls that the device may still be working on.
  struct Launch {
    /// Waits, unless there is nothing that could go wrong.
    Status status() const;

    DeviceArrays next;     ///< One for each variable that changes.
    DeviceArrays results;  ///< Null for one that the device does not make.
    std::shared_ptr<const DeviceArray> status_array;
    std::size_t loss_count = 0;
    bool is_careful = false;
  };

  /// Throws if the device cannot run the trace.
  DeviceProgram(const Recorded& recorded, std::shared_ptr<const Backend> backend, DeviceRole role = {});

  /// Whether the code does for another trace.
  bool serves(const Recorded& recorded) const;

  Feed feed_of(const LeafValues& values);

  /// Starts one call for each feed, from the values that the variables have now. Only steps can take more than one
  /// feed, and those must have the same arrays.
  Launch launch(const Trace& trace, std::span<const Feed* const> feeds);

  /// Makes one call and waits for it, and makes it again in the careful form if that could give another result.
  std::pair<Launch, Status> call(const Trace& trace, const Feed& feed);

  /// Gives the variables their next values.
  void commit(const Trace& trace, const Launch& launch) const;

  const Program& program() const { return program_; }
  const CompileHints& hints() const { return hints_; }
  /// The size of the variables that change.
  std::int64_t changing_bytes() const;

 private:
  struct Code {
    std::shared_ptr<const DeviceCode> compiled;
    bool has_status;
  };
  struct Form {
    std::size_t calls;
    bool is_careful;
    auto operator<=>(const Form&) const = default;
  };
  struct Variable {
    Id leaf;
    Id next;
    bool is_updated_parameter;
    bool is_optimizer_state;
    DeviceInput input{};
  };
  class Writer;

  void copy_program(const Recorded& recorded);
  void sort_leaves(const Trace& trace);
  const Code& code_for(const Form& form);
  std::shared_ptr<const DeviceArray> table_of(std::span<const Feed* const> feeds);

  std::shared_ptr<const Backend> backend_;
  DeviceRole role_;
  std::uint64_t digest_;
  std::vector<Tensor> nodes_;  // The program's own, which hold no elements but C++ numbers.
  Program program_;
  CompileHints hints_;

  std::vector<Variable> variables_;
  std::vector<std::pair<Id, DeviceInput>> arrays_;
  std::vector<Id> listed_;  // The leaves in the table, with a word for each element.
  std::int64_t table_width_ = 0;
  std::vector<Id> results_;  // None for one that is a leaf or a variable.
  std::vector<Id> fixed_leaves_;
  bool has_plain_products_ = false;

  std::mutex mutex_;
  std::map<Form, Code> codes_;
  std::int64_t careful_launches_left_ = 0;
  std::vector<std::uint64_t> last_table_;
  std::shared_ptr<const DeviceArray> last_table_array_;
};

/// One whole call: its results, once its changes have been made. If a check fails there are none, and nothing changes.
std::optional<PoolVector<Tensor>> call_on_device(DeviceProgram& program, const Trace& trace,
                                                 const JitArguments& arguments, const LeafValues& values);

/// Throws if the function could not be traced, or steps an optimizer that a device does not have.
void check_runs_on_device(const Trace& trace);

}  // namespace pullback::detail
