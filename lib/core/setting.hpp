// State that only C++ code can read or write.
#pragma once

#include "core/failure.hpp"
#include "core/state_recorder.hpp"

namespace pullback::detail {

/// A program would freeze what was read from it, and would not repeat a change. So either ends any recording of one.
template <class Value>
class Setting {
 public:
  /// `name` follows "reads" or "changes".
  explicit Setting(const char* name, Value value = {}) : name_(name), value_(std::move(value)) {}

  const Value& read() const {
    note_use("reads ");
    return value_;
  }

  Value& change() {
    note_use("changes ");
    return value_;
  }

  /// For code that makes the value a part of a program's signature, or of its inputs.
  const Value& declared() const { return value_; }

 private:
  void note_use(const char* verb) const {
    if (is_for_replay()) modes.state->give_up(sentence(verb, name_));
  }

  const char* name_;
  Value value_;
};

}  // namespace pullback::detail
