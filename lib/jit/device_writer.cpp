// The function's arguments are the variables, the other arrays, and one table of i64 words with a row for each call,
// from which the listed leaves are cut. For training steps the call is the body of a loop over those rows, with the
// changing variables as its state.
//
// The results are the next values of those variables, then a single call's own results, and last any status: one array
// that says whether a check failed or a value is in doubt, with each step's loss.
#include "jit/device_writer.hpp"

namespace pullback::detail {

DeviceProgram::Writer::Writer(const DeviceProgram& owner, const Form& form)
    : owner_(owner),
      form_(form),
      sharding_(owner.backend_->options.count > 1 ? "mhlo.sharding = \"{replicated}\"" : ""),
      leaves_(owner.program_.size()) {
  const Program& program = owner.program_;
  hlo::Values changing;
  for (const Variable& variable : owner.variables_) {
    leaves_[variable.leaf] = add_argument(lowered_type(program.node(variable.leaf)));
    if (variable.next != no_id) changing.push_back(leaves_[variable.leaf]);
  }
  for (const auto& array : owner.arrays_) leaves_[array.first] = add_argument(lowered_type(program.node(array.first)));
  const hlo::Value table =
      add_argument({hlo::Scalar::i64, {static_cast<std::int64_t>(form.calls), owner.table_width_}});
  const hlo::Values results = owner.role_.is_step ? write_steps(changing, table) : write_one_call(changing, table);
  text = function_.module_text(results, sharding_);
}

hlo::Value DeviceProgram::Writer::add_argument(const hlo::Type& type) {
  return function_.add_argument(type, sharding_);
}

// The compiler carries this on through the ops, and adds a sum over the devices wherever one runs over the batch.
hlo::Value DeviceProgram::Writer::split_among_devices(hlo::Value batch) const {
  const std::int64_t count = owner_.backend_->options.count;
  if (count == 1 || batch.rank() == 0) return batch;
  std::string tiles = std::to_string(count);
  for (std::int64_t axis = 1; axis < batch.rank(); ++axis) tiles += ",1";
  return hlo::apply(
      "custom_call", {batch}, batch.type(),
      sentence("call_target_name = \"Sharding\", mhlo.sharding = \"{devices=[", tiles, "]<=[", count, "]}\""));
}

void DeviceProgram::Writer::write_call(const hlo::Values& changing, hlo::Value row) {
  const Program& program = owner_.program_;
  hlo::Values leaves = leaves_;
  auto next = changing.begin();
  for (const Variable& variable : owner_.variables_) {
    if (variable.next != no_id) leaves[variable.leaf] = *next++;
  }
  std::int64_t place = 0;
  for (const Id id : owner_.listed_) {
    const Node& node = program.node(id);
    const hlo::Type type = lowered_type(node);
    const bool is_uniform = node.layout == Layout::uniform;
    const std::int64_t count = is_uniform ? 1 : node.size;
    const hlo::Value words = hlo::reshape(hlo::slice(hlo::bitcast(row, hlo::Scalar::u64), 0, place, count),
                                          is_uniform ? hlo::Dims() : type.dims);
    const hlo::Value elements = node.dtype == boolean
                                    ? hlo::not_equal(words, 0)
                                    : hlo::bitcast(hlo::convert(words, hlo::bits_of(type.scalar)), type.scalar);
    leaves[id] = hlo::broadcast(elements, type.dims);
    place += count;
  }
  for (const Id id : owner_.role_.batch_leaves) {
    if (leaves[id].defined()) leaves[id] = split_among_devices(leaves[id]);
  }
  lowered = lower(program, leaves, function_,
                  {owner_.backend_->options.precision, owner_.backend_->has_cudnn_attention(), form_.is_careful});
}

hlo::Value DeviceProgram::Writer::output(Id id) const {
  const std::vector<Id>& ids = owner_.program_.outputs;
  return lowered.outputs[static_cast<std::size_t>(std::ranges::find(ids, id) - ids.begin())].value;
}

hlo::Values DeviceProgram::Writer::next_values() const {
  hlo::Values next;
  for (const Variable& variable : owner_.variables_) {
    if (variable.next != no_id) next.push_back(output(variable.next));
  }
  return next;
}

hlo::Value DeviceProgram::Writer::status(const hlo::Values& failures, const hlo::Values& doubts, hlo::Value losses) {
  has_status = true;
  hlo::Values parts;
  for (const hlo::Values& flags : {failures, doubts})
    parts.push_back(hlo::reshape(hlo::convert(any_of(function_, flags), hlo::Scalar::f64), {1}));
  if (losses.defined()) parts.push_back(losses);
  return hlo::concat(parts, 0);
}

hlo::Values DeviceProgram::Writer::write_one_call(const hlo::Values& first, hlo::Value table) {
  write_call(first, hlo::reshape(table, {owner_.table_width_}));
  hlo::Values results = next_values();
  for (const Id id : owner_.results_) {
    if (id != no_id) results.push_back(output(id));
  }
  // A NaN in an optimizer's tensor is in its parameter too.
  std::vector<bool> is_covered(owner_.program_.size());
  for (const Variable& variable : owner_.variables_) {
    if (variable.is_optimizer_state) is_covered[variable.next] = true;
  }
  hlo::Values doubts = lowered.doubts;
  for (std::size_t i = 0; i < lowered.outputs.size(); ++i) {
    const auto [value, may_be_spoilt] = lowered.outputs[i];
    if (may_be_spoilt && !is_covered[owner_.program_.outputs[i]]) doubts.push_back(hlo::any(hlo::is_nan(value)));
  }
  if (!lowered.failures.empty() || !doubts.empty() || results.empty())
    results.push_back(status(lowered.failures, doubts));
  return results;
}

// No update makes a parameter finite again, so the parameters are looked at only after the last step.
hlo::Values DeviceProgram::Writer::write_steps(const hlo::Values& first, hlo::Value table) {
  const auto count = static_cast<std::int64_t>(form_.calls);
  const hlo::Value no = hlo::from_bits(function_, hlo::Scalar::boolean, 0);
  hlo::Values state = first;
  state.insert(state.end(), {no, no, hlo::zeros(function_, {hlo::Scalar::f64, {count}})});
  const auto step = [&](hlo::Value turn, const hlo::Values& now) {
    write_call(now, hlo::row_at(table, turn));
    const hlo::Value loss = hlo::convert(output(owner_.results_[0]), hlo::Scalar::f64);
    hlo::Values next = next_values();
    next.push_back(now[first.size()] | any_of(function_, lowered.failures));
    next.push_back(now[first.size() + 1] | any_of(function_, lowered.doubts));
    next.push_back(hlo::with_row_at(now.back(), turn, loss));
    return next;
  };
  state = count == 1 ? step(hlo::number(function_, hlo::Scalar::i64, 0), state) : hlo::repeat(count, state, step);

  const hlo::Value losses = state.back();
  hlo::Values doubts{state[first.size() + 1], !hlo::all(hlo::is_finite(losses))};
  std::size_t place = 0;
  for (const Variable& variable : owner_.variables_) {
    if (variable.next == no_id) continue;
    const hlo::Value before = first[place];
    const hlo::Value after = state[place++];
    if (variable.is_updated_parameter) doubts.push_back(!hlo::all(hlo::is_finite(after) | hlo::equal(after, before)));
  }
  const hlo::Value all = status({state[first.size()]}, doubts, losses);
  state.resize(first.size());
  state.push_back(all);
  return state;
}

}  // namespace pullback::detail
