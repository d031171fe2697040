#include "support/equation_reader.hpp"

#include <sstream>

namespace pullback::test {
namespace {

class Reader {
 public:
  Reader(std::string_view text, const Bindings& known) : text_(text), known_(known) {}

  Tensor whole() {
    Tensor value = terms();
    if (!text_.empty()) throw std::runtime_error("cannot read " + std::string(text_));
    return value;
  }

 private:
  bool eat(std::string_view token) {
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!eat(token)) throw std::runtime_error("expected " + std::string(token) + " at " + std::string(text_));
  }

  bool at_digit() const { return !text_.empty() && text_[0] >= '0' && text_[0] <= '9'; }

  double number() {
    std::size_t length = 0;
    const double value = std::stod(std::string(text_.substr(0, 30)), &length);
    text_.remove_prefix(length);
    return value;
  }

  std::int64_t integer() { return static_cast<std::int64_t>(number()); }

  std::vector<std::int64_t> list() {
    std::vector<std::int64_t> numbers;
    for (expect("["); !eat("]"); eat(", ") || eat(",")) numbers.push_back(integer());
    return numbers;
  }

  Tensor terms() {
    Tensor value = eat("−") ? -product() : product();
    for (;;) {
      if (eat(" + ")) {
        value += product();
      } else if (eat(" − ")) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  /// Whether a space here means that two things are multiplied.
  bool eat_juxtaposition() {
    for (const char* sign : {" + ", " − ", " ⊙ ", " · ", " / "}) {
      if (text_.starts_with(sign)) return false;
    }
    return eat(" ");
  }

  Tensor product() {
    const bool has_coefficient = at_digit();
    Tensor value = has_coefficient ? scalar(number()) : matrices();
    if (has_coefficient && eat_juxtaposition()) value *= matrices();
    for (;;) {
      if (eat(" ⊙ ") || eat(" · ")) {
        value *= postfixed();
      } else if (eat(" / ")) {
        value /= postfixed();
      } else {
        return value;
      }
    }
  }

  Tensor matrices() {
    if (eat("Σ")) return summation();
    Tensor value = postfixed();
    while (eat_juxtaposition()) value = matmul(value, postfixed());
    return value;
  }

  Tensor summation() {
    if (eat(" ")) return sum(postfixed());
    if (eat("_rows ")) return sum(postfixed(), 0);
    if (eat("_columns ")) return sum(postfixed(), 1, true);
    expect("_");
    const std::vector<std::int64_t> dropped = eat("axes") ? list() : std::vector<std::int64_t>();
    const std::vector<std::int64_t> kept = eat("kept") ? list() : std::vector<std::int64_t>();
    expect(" ");
    return sum(sum(postfixed(), kept, true), dropped);
  }

  /// "[:, 2:5]" as an axis and a range.
  std::array<std::int64_t, 3> range() {
    const std::int64_t axis = eat(":, ") ? 1 : 0;
    const std::int64_t begin = integer();
    expect(":");
    const std::int64_t end = integer();
    expect("]");
    return {axis, begin, end};
  }

  Tensor postfixed() {
    Tensor value = atom();
    if (eat("ᵀ")) return transpose(value);
    if (eat("²")) return square(value);
    if (!eat("[")) return value;
    const auto [axis, begin, end] = range();
    return slice(value, axis, begin, end);
  }

  Tensor atom() {
    if (at_digit()) return scalar(number());
    std::size_t length = std::min(text_.find_first_of(" ()[,"), text_.size());
    for (const char* postfix : {"ᵀ", "²"}) length = std::min(length, text_.find(postfix));
    const std::string name(text_.substr(0, length));
    text_.remove_prefix(length);
    if (!eat("(")) return known_.at(name);
    Tensor value = call(name, terms());
    expect(")");
    return value;
  }

  Tensor call(const std::string& name, const Tensor& x) {
    const std::map<std::string, Tensor (*)(const Tensor&)> plain{{"σ", sigmoid}, {"tanh", tanh},        {"exp", exp},
                                                                 {"log", log},   {"sin", sin},          {"cos", cos},
                                                                 {"√", sqrt},    {"softplus", softplus}};
    if (name.empty()) return x;
    if (plain.contains(name)) return plain.at(name)(x);
    if (name == "softmax") return softmax(x, 1);
    expect(", ");
    if (name == "broadcast") return broadcast_to(x, list());
    if (name == "reshape") return reshape(x, list());
    if (name == "concat") {
      const Tensor second = terms();
      expect(", axis ");
      return concat({x, second}, integer());
    }
    if (name != "place") throw std::runtime_error("unknown function " + name);
    expect("[");
    const auto [axis, begin, end] = range();
    expect(" of ");
    Shape before = list(), after = before;
    after.set(axis, before[axis] - end);
    before.set(axis, begin);
    return concat({zeros(before), x, zeros(after)}, axis);
  }

  std::string_view text_;
  const Bindings& known_;
};

}  // namespace

Bindings work_out(const std::string& equations, Bindings known) {
  std::istringstream lines(equations);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t equals = line.find(" = ");
    if (equals == std::string::npos) continue;
    const Tensor value = Reader(std::string_view(line).substr(equals + 3), known).whole();
    if (!known.emplace(line.substr(2, equals - 2), value).second) throw std::runtime_error("defined twice: " + line);
  }
  return known;
}

}  // namespace pullback::test
