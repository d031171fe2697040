// What an op is given in order to write itself in StableHLO, which is what a device runs.
#pragma once

#include <pullback/device/handle.hpp>

#include "core/node.hpp"
#include "stablehlo/arrays.hpp"

namespace pullback::detail {

class Program;

/// What belongs to the whole program that is being written.
class LoweringContext {
 public:
  /// Whether the input stands for a C++ number, whose element may then be read. The program serves only that value.
  virtual bool fixes(const Node& input) = 0;
  /// The program fails unless all these flags hold. The CPU then runs it, and finds the cause.
  virtual void require(hlo::Value flags) = 0;

  /// Writes a program that an op holds, within a region of that op, and gives its outputs. No value may leave a region
  /// but as a result, so `status` has what its checks found. The op must hand that on to `report` outside the region.
  virtual hlo::Values write_inner(const Program& program, const hlo::Values& arguments, hlo::Values& status) = 0;
  /// The status before any check, as scalar flags that are not set.
  virtual hlo::Values clean_status() = 0;
  virtual void report(const hlo::Values& status) = 0;

  /// Whether products must apply selected zeros. If not, the op that asks may give NaN where the CPU would not.
  virtual bool applies_selection() = 0;

  Precision precision = Precision::full;
  bool has_cudnn_attention = false;

 protected:
  ~LoweringContext() = default;
};

struct LoweredOp {
  hlo::Dims dims() const { return {node.shape.begin(), node.shape.end()}; }
  hlo::Scalar scalar() const { return hlo::scalar_of(node.dtype); }
  hlo::Type type() const { return {scalar(), dims()}; }
  hlo::Function& function() const { return *x[0].function; }
  /// A scalar of the result's dtype.
  hlo::Value number(double value) const { return hlo::number(function(), scalar(), value); }

  const Node& node;
  Inputs inputs;
  hlo::Values x;  ///< Those of a pointwise op have the shape of its result.
  LoweringContext& context;
};

/// One op of StableHLO on the same inputs, or a function that writes several. With neither, the op's expansion is used,
/// as it is where the function gives no value.
struct StablehloForm {
  std::string_view name{};
  hlo::Value (*write)(const LoweredOp& op) = nullptr;

  constexpr bool exists() const { return !name.empty() || write != nullptr; }
};

/// The form of an op whose result is its first input.
inline hlo::Value lower_as_input(const LoweredOp& op) { return op.x[0]; }

}  // namespace pullback::detail
