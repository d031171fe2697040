#include "stablehlo/function.hpp"

#include <array>
#include <cstdio>
#include <numeric>

namespace pullback::hlo {
namespace {

template <class Items, class Text>
std::string joined(const Items& items, Text text_of) {
  std::string all;
  for (const auto& item : items) {
    if (!all.empty()) all += ", ";
    all += text_of(item);
  }
  return all;
}

std::string name_of(Value value) { return "%" + std::to_string(value.id); }
std::string names_of(const Values& values) { return joined(values, name_of); }

std::string types_of(const Values& values) {
  return joined(values, [](Value value) { return value.type().text(); });
}

std::string declaration_of(Value value) { return name_of(value) + ": " + value.type().text(); }

std::string in_braces(std::string_view attributes) {
  return attributes.empty() ? "" : " {" + std::string(attributes) + "}";
}

std::string returning(std::string_view dialect, const Values& results) {
  return "  \"" + std::string(dialect) + ".return\"(" + names_of(results) + ") : (" + types_of(results) + ") -> ()\n";
}

}  // namespace

Scalar scalar_of(DType dtype) {
  switch (dtype) {
    case f32:
      return Scalar::f32;
    case f64:
      return Scalar::f64;
    case i64:
      return Scalar::i64;
    case boolean:
      return Scalar::boolean;
    case bf16:
      return Scalar::bf16;
    case f16:
      return Scalar::f16;
  }
  __builtin_unreachable();
}

bool is_real(Scalar scalar) { return scalar >= Scalar::bf16 && scalar <= Scalar::f64; }

Scalar bits_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::boolean:
    case Scalar::u8:
      return Scalar::u8;
    case Scalar::u16:
    case Scalar::bf16:
    case Scalar::f16:
      return Scalar::u16;
    case Scalar::i32:
    case Scalar::u32:
    case Scalar::f32:
      return Scalar::u32;
    case Scalar::i64:
    case Scalar::u64:
    case Scalar::f64:
    case Scalar::complex_f32:
      return Scalar::u64;
    case Scalar::complex_f64:
      break;  // No integer is as wide.
  }
  __builtin_unreachable();
}

std::int64_t size_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
}

Dims common_dims(Dims a, Dims b) {
  if (a.size() < b.size()) std::swap(a, b);
  const std::size_t lead = a.size() - b.size();
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    if (a[lead + axis] == 1) a[lead + axis] = b[axis];
  }
  return a;
}

Dims counted(std::int64_t begin, std::int64_t end) {
  Dims numbers;
  for (std::int64_t number = begin; number < end; ++number) numbers.push_back(number);
  return numbers;
}

std::string listed(const Dims& numbers) {
  return joined(numbers, [](std::int64_t number) { return std::to_string(number); });
}

std::string array_attribute(std::string_view name, const Dims& numbers) {
  return std::string(name) + (numbers.empty() ? " = array<i64>" : " = array<i64: " + listed(numbers) + ">");
}

std::string integer_attribute(std::string_view name, std::int64_t number) {
  return std::string(name) + " = " + std::to_string(number) + " : i64";
}

std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= ' ' && byte <= '~' && letter != '"' && letter != '\\') {
      literal += letter;
      continue;
    }
    std::array<char, 4> escape{};
    std::snprintf(escape.data(), escape.size(), "\\%02X", byte);
    literal += escape.data();
  }
  return literal + '"';
}

std::string Type::text() const {
  constexpr std::array names{"i1",   "ui8", "ui16", "i32", "ui32",         "i64",         "ui64",
                             "bf16", "f16", "f32",  "f64", "complex<f32>", "complex<f64>"};
  std::string all = "tensor<";
  for (const std::int64_t extent : dims) all += std::to_string(extent) + "x";
  return all + names[static_cast<std::size_t>(scalar)] + ">";
}

const Type& Value::type() const { return function->type_of(*this); }

std::int64_t Value::extent(std::int64_t axis) const {
  return dims()[static_cast<std::size_t>(axis < 0 ? axis + rank() : axis)];
}

Value Function::new_value(const Type& type) {
  types_.push_back(type);
  return {this, static_cast<std::uint32_t>(types_.size() - 1)};
}

Value Function::add_argument(const Type& type, std::string_view attributes) {
  const Value argument = new_value(type);
  if (!arguments_.empty()) arguments_ += ", ";
  arguments_ += declaration_of(argument) + in_braces(attributes);
  return argument;
}

Values Function::add(std::string_view name, const Values& inputs, const std::vector<Type>& results,
                     std::string_view attributes, std::string_view regions) {
  std::string op = name.find('.') == std::string_view::npos ? "\"stablehlo." : "\"";
  op += std::string(name) + "\"(" + names_of(inputs) + ")";
  if (!regions.empty()) op += " (" + std::string(regions) + ")";
  op += in_braces(attributes) + " : (" + types_of(inputs) + ") -> (" + joined(results, std::mem_fn(&Type::text)) + ")";

  Block& block = blocks_.back();
  const auto [known, is_new] = block.ops.try_emplace(std::move(op));
  if (is_new) {
    for (const Type& type : results) known->second.push_back(new_value(type));
    block.text += "  " + names_of(known->second) + " = " + known->first + "\n";
  }
  return known->second;
}

std::string Function::region(const std::vector<Type>& arguments, const std::function<Values(const Values&)>& body) {
  Values given;
  for (const Type& type : arguments) given.push_back(new_value(type));
  blocks_.emplace_back();
  const Values results = body(given);
  const std::string ops = std::move(blocks_.back().text);
  blocks_.pop_back();
  return "{\n^bb0(" + joined(given, declaration_of) + "):\n" + ops + returning("stablehlo", results) + "}";
}

std::string Function::module_text(const Values& results, std::string_view result_attributes) const {
  const auto declared = [&](Value result) { return result.type().text() + in_braces(result_attributes); };
  return "module @pullback {\nfunc.func @main(" + arguments_ + ") -> (" + joined(results, declared) + ") {\n" +
         blocks_.front().text + returning("func", results) + "}\n}\n";
}

Value apply(std::string_view name, const Values& inputs, const Type& result, std::string_view attributes,
            std::string_view regions) {
  return inputs.front().function->add(name, inputs, {result}, attributes, regions).front();
}

}  // namespace pullback::hlo
