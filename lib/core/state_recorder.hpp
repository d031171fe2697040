// How state enters a program that will run again.
//
// Such a program is a pure function, so all that changes between its runs must be an input or an output. The library
// has three kinds of state, and each has one way in.
//
//   cell      A tensor, such as a parameter or a momentum. Its value is a leaf, and its next value is an output.
//   count     An integer that each run raises by a known amount. The host keeps it, and works inputs out from it.
//   setting   Any other C++ value, such as a rate. No op can read or write it, so code that does is no program.
//
// Generators are counts too, and have their own interface, which loops share: see ops/random/streams.hpp.
#pragma once

#include <functional>
#include <memory>
#include <pullback/detail/member.hpp>
#include <span>

#include "core/modes.hpp"

namespace pullback::detail {

/// Work that the host does after each run of a program, with some of its results.
class HostEffect {
 public:
  HostEffect() = default;
  HostEffect(const HostEffect&) = delete;
  HostEffect& operator=(const HostEffect&) = delete;
  virtual ~HostEffect() = default;

  virtual void run(std::span<const Tensor> values) const = 0;
  /// Notes all that `run` changes.
  virtual void note_in(Transaction& transaction) const = 0;
  /// The serial number of the object that it acts on.
  virtual std::uint64_t subject() const = 0;
  virtual bool changes(const Node& parameter) const = 0;
  /// If so, it may change anything, or throw.
  virtual bool runs_users_code() const = 0;
};

/// Fills an input of a program, before each run.
using HostInput = std::function<void(const Node& input)>;

/// While one is set in `Modes`, the thread's ops make a program that will run again on other state.
class StateRecorder {
 public:
  StateRecorder(const StateRecorder&) = delete;
  StateRecorder& operator=(const StateRecorder&) = delete;

  /// Whether a node that has elements will have others in a later run, as a parameter will.
  virtual bool varies(const Node& node) const = 0;
  /// What stands for the value of a cell.
  virtual const Tensor& value_in(const std::shared_ptr<Part>& cell) = 0;
  /// A row-major copy with no history, which an op has made.
  virtual Tensor copy_of(const Tensor& value) = 0;

  /// Each run will add 1 to the count, which stays as it is for now. Returns how much it has added up to here.
  virtual std::int64_t advance(const std::shared_ptr<std::int64_t>& count) = 0;

  /// Whether the program is given the object that has this serial number. It then runs only while that object lives and
  /// keeps the number, so the next two may refer to it.
  virtual bool is_given(std::uint64_t serial) const = 0;
  virtual Tensor add_input(std::string_view name, const Shape& shape, DType dtype, HostInput write) = 0;
  virtual void add_effect(std::shared_ptr<const HostEffect> effect, std::span<const Tensor> tensors) = 0;
  /// Whether the program will run away from the host, so that an effect is a last resort.
  virtual bool is_for_device() const = 0;

  /// A user's function, which this part holds, is about to be called.
  virtual void calls(const std::shared_ptr<Part>& holder) = 0;

  /// Throws, to end the recording before something that the program could not repeat. `because` follows "since it".
  [[noreturn]] virtual void give_up(std::string_view because) = 0;

 protected:
  StateRecorder() = default;
  ~StateRecorder() = default;
};

inline bool is_for_replay() { return modes.state != nullptr; }

/// For work that is no op and no use of state, such as making a cell. `because` follows "since it".
inline void note_side_effect(std::string_view because) {
  if (is_for_replay()) modes.state->give_up(because);
}

/// Rises whenever a module may have changed its parts, its mode, or what is frozen.
inline constinit std::atomic<std::uint64_t> module_changes{1};

}  // namespace pullback::detail
