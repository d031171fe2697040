// Runs a subprogram on plain arrays, for the kernel of the op that holds it.
//
// A turn of a loop may take tens of nanoseconds, so it makes no node and takes no memory. The caller points the
// arguments at rows and states where they lie, and each output is written straight to where it belongs if it has an
// array of its own.
#pragma once

#include "backend/cpu/executable.hpp"
#include "program/subprogram.hpp"

namespace pullback::detail {

class Runner {
 public:
  /// `fixed` are the last arguments, which stay the same for all the `runs` that are expected and may have any layout.
  /// The others are row-major.
  Runner(const Subprogram& subprogram, Inputs fixed, std::int64_t runs);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  void set_argument(std::size_t i, const void* array) { state_->frame.set_array(static_cast<Id>(i), array); }

  /// Writes each output in row-major order. Those arrays must not overlap the arguments.
  void run(std::span<std::byte* const> outputs);

  /// Whether it has run so much more often than was expected that a new runner would have machine code.
  bool is_due_for_code() const;

 private:
  struct Output {
    std::size_t number;
    Placement home;
    std::size_t bytes;
    std::optional<kernels::Strided> strides{};  ///< If it is not row-major.
  };

  /// It is kept with the subprogram between calls, unless it is large.
  struct State final : Subprogram::Attachment {
    explicit State(std::shared_ptr<const Executable> planned);

    std::array<std::uint64_t, 3> purpose{};  ///< All that its plan depends on, besides the subprogram.
    std::shared_ptr<const Executable> executable;
    Executable::Frame frame;
    std::vector<Output> in_place, copied;
    Tensors spare_arrays;  ///< For the owned values that are written nowhere else.
    std::size_t bytes;
  };

  SubprogramPtr relaid_;  // If the fixed arguments have other layouts than when it was traced.
  const Subprogram& subprogram_;
  std::unique_ptr<State> state_;
  std::int64_t runs_ = 0;
  bool has_code_ = false;
};

}  // namespace pullback::detail
