// What one call of a function did: a program, and where its leaves come from and its results go.
#pragma once

#include <pullback/jit.hpp>

#include "backend/cpu/executable.hpp"
#include "jit/audit_schedule.hpp"
#include "jit/folded_ops.hpp"
#include "program/time_budget.hpp"

namespace pullback::detail {

struct CallOp;
class DeviceProgram;

struct Trace {
  struct Argument {
    std::uint32_t tensor;
    Id leaf;
  };

  /// A cell that the call reads or writes: a parameter, a buffer, or one of an optimizer's.
  struct Variable {
    Cell* cell = nullptr;
    Id leaf = no_id;
    Id next = no_id;                      ///< Its value after the call, if that is another.
    bool is_updated = false;              ///< `next` is the result of an update.
    std::uint32_t output_buffer = no_id;  ///< Then this is its place in `output_buffers`,
    Executable::Overwriting overwriting =
        Executable::Overwriting::never;  ///< and this says if it may take `leaf`'s array.
    std::uint64_t kind = 0;
    Tensor form{};
    std::weak_ptr<Part> owner{};
  };

  struct Generator {
    std::uint32_t argument = no_id;  ///< Or else it is a module's.
    std::weak_ptr<Rng> of_module{};
    Id key = no_id, draws = no_id;
    std::uint64_t drawn = 0;
  };

  /// A leaf that the host fills.
  struct Input {
    Id leaf;
    HostInput write;
    TensorType type;
    std::string_view name;
  };

  struct Count {
    std::int64_t* value;
    std::int64_t rise;  ///< In one call.
    std::weak_ptr<std::int64_t> owner;
  };

  /// Its tensors follow the function's own results.
  struct Effect {
    std::shared_ptr<const HostEffect> work;
    std::size_t tensors;
  };

  struct Result {
    Id value = no_id;                      ///< None for undefined.
    std::uint32_t variable = no_id;        ///< It is this parameter, after the call.
    Tensor released{};                     ///< Its traced graph, if a backward pass has used that up.
    std::shared_ptr<const CallOp> call{};  ///< Its op, if it can be differentiated.
    bool is_alone = false;                 ///< It is `released`, and no other output has its array.
    Tensor labelled{};                     ///< Holds its label.
  };

  bool has_expired() const {
    return std::ranges::any_of(variables, [](const Variable& v) { return v.owner.expired(); });
  }

  std::vector<std::uint64_t> signature;
  std::uint64_t hash = 0;      ///< Of the signature.
  std::string direct_because;  ///< If it is not empty, there is nothing else.
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<DeviceProgram> on_device;  ///< If there is one, the executable serves only to find a fault.

  std::vector<Argument> arguments;
  std::vector<Variable> variables;
  std::vector<Generator> generators;
  std::vector<Input> inputs;
  std::vector<Id> output_buffers;                ///< The results of updates, whose arrays a replay provides.
  std::vector<std::uint32_t> temporary_buffers;  ///< Those of them that no variable ends in.
  std::size_t assignments = 0;                   ///< The variables that end in something else.
  std::vector<Count> counts;
  std::vector<Effect> effects;
  bool runs_users_code = false;  ///< In an effect.
  std::vector<Result> results;
  std::size_t own_results = 0;  ///< Those that the function returned.
  std::shared_ptr<const void> form;
  /// Tensors that the function stored somewhere, which are the last results. The first run gives them their elements.
  mutable Tensors stored;

  /// If it is not null, the trace is good only for the call that made it. It follows "since the function".
  const char* single_use_because = nullptr;
  /// The tensors and stages whose addresses are in the signature, as members of a module. While they are kept, nothing
  /// else can take those addresses.
  std::vector<std::shared_ptr<Node>> member_nodes;
  std::vector<std::weak_ptr<Part>> member_stages;

  Work work;
  /// Null unless every call is audited. Its cache's mutex guards it.
  mutable std::shared_ptr<const FoldedOps> folded;
  mutable AuditRecord audits;
  std::uint64_t digest = 0;  ///< Of all that an audit compares but the constants.
  mutable std::atomic<bool> is_dropped{false};
};

/// A trace that has no executable yet.
struct Recorded {
  std::shared_ptr<Trace> trace;
  Program program{};
  std::vector<bool> is_constant{};
  FoldedOps folded{};
};

struct RecordingOptions {
  bool stands_in = true;       ///< Without stand-ins, the function reads the tensors of the arguments themselves.
  bool is_for_device = false;  ///< Every built-in update is an op on whole arrays, and `recompute` does nothing.
  bool finds_stored = false;   ///< Whether to look for tensors that the function stored somewhere.
  const FoldedOps* folded = nullptr;  ///< Those of an earlier call, if any.
};

/// Calls the function, and undoes all that it changed.
Recorded record_call(const JitArguments& arguments, const TracedFunction& function, const RecordingOptions& options);

/// Adds the tensors that something besides the trace still holds to its results. It is then good for one call.
void note_stored_tensors(Recorded& recorded);

/// Gives those the elements of `values`, and takes them off the trace.
void fill_stored_tensors(const Trace& trace, std::span<const Tensor> values);

/// Whether two calls did the same.
bool are_alike(const Recorded& again, const Trace& trace);

/// Gives the trace its executable, or a reason for having none.
void compile_trace(Recorded& recorded, const JitOptions& options);

}  // namespace pullback::detail
