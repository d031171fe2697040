// Records one thread's ops, and runs them when their values are needed.
#pragma once

#include <mutex>

#include "core/cell.hpp"
#include "core/recorder_pool.hpp"
#include "core/stopwatch.hpp"
#include "jit/compile/plan_cache.hpp"
#include "pullback/compile.hpp"

namespace pullback::detail {

class Tape final : public Recorder {
 public:
  /// Null if every tape is in use.
  static Tape* open(PlanCache& cache, Profile* profile);
  /// The tape must have been flushed.
  void close();

  void record(Node& result, Inputs inputs) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  void flush() override;
  bool watches() const override { return false; }

 private:
  friend class RecorderPool<Tape>;
  explicit Tape(ValueState number) : number_(number) {}

  void append(Node& result, Inputs inputs);
  Id id_of(Node& input);

  void find_outputs();
  void finish(bool ran);

  ValueState number_;
  std::mutex mutex_;
  Program program_;  ///< Its leaves are the values from outside, which have their elements already.
  Signature signature_;
  std::vector<Id> scratch_;
  UndoLog assigned_;         ///< Cells that were assigned while ops waited. If those cannot run, the cells go back.
  std::vector<Id> outside_;  ///< A hash table of the values from outside, by the address of their elements.
  std::size_t outside_count_ = 0;
  std::size_t outside_bytes_ = 0;
  bool has_deferred_ = false;  ///< Since it was opened.
  PlanCache* cache_ = nullptr;
  Profile* profile_ = nullptr;
  Stopwatch clock_;
};

}  // namespace pullback::detail
