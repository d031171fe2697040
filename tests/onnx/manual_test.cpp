// The tables in docs/onnx.md of what the import supports, and of what the export refuses.
#include "support/manual.hpp"

#include <cctype>

#include "core/op.hpp"
#include "onnx/export_trace.hpp"
#include "onnx/runtime/graph.hpp"
#include "program/tracer.hpp"
#include "text_models.hpp"

namespace pullback::test {
namespace {

/// The runs of letters and digits that start with a capital.
manual::Phrases capitalised_words(const std::string& text) {
  manual::Phrases words;
  std::string word;
  for (const char letter : text + " ") {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      word += letter;
      continue;
    }
    if (!word.empty() && std::isupper(static_cast<unsigned char>(word[0])) != 0) words.insert(word);
    word.clear();
  }
  return words;
}

/// The importer's table can only be asked for one name at a time, so it is asked for each word of its own source.
manual::Phrases imported_operators() {
  manual::Phrases names;
  for (const manual::SourceFile& source : manual::sources_in("lib/onnx")) names.merge(capitalised_words(source.text));
  std::erase_if(names, [](const std::string& name) {
    return detail::importing::find_operator(name) == nullptr && !detail::importing::is_control_flow(name);
  });
  return names;
}

using OfTensor = std::function<Tensor(const Tensor&)>;

OfTensor derivative_of(const OfTensor& function) {
  return [=](const Tensor& x) { return grad(sum(function(x)), x); };
}

/// Each op that the export refuses by name, with a function of a matrix [2, 2] that meets it first.
std::vector<std::pair<std::string, OfTensor>> ops_without_export() {
  using X = const Tensor&;
  const SparseTensor sparse = sparse_from_dense(eye(2));
  const auto pooled = [](X x) { return square(max_pool1d(x, 2)); };
  const auto combined = [](Combine combine) {
    return [=](X x) { return scatter_reduce(x, 0, zeros({2, 2}, i64), x, combine); };
  };
  const auto dropped = [](X x) {
    Rng rng{1};
    return dropout(x, 0.5, rng);
  };
  return {
      {"atan2", [](X x) { return atan2(x, 2); }},
      {"cbrt", [](X x) { return cbrt(x); }},
      {"erfc", [](X x) { return erfc(x); }},
      {"erfinv", [](X x) { return erfinv(x); }},
      {"floor_divide", [](X x) { return floor_divide(x, 2); }},
      {"floor_divide", derivative_of([](X x) { return remainder(2, x); })},
      {"log_ndtr", [](X x) { return log_ndtr(x); }},
      {"lgamma", [](X x) { return lgamma(x); }},
      {"polygamma", [](X x) { return digamma(x); }},
      {"gammainc", [](X x) { return gammainc(2, x); }},
      {"gammaincc", [](X x) { return gammaincc(2, x); }},
      {"betainc", [](X x) { return betainc(2, 2, x); }},
      {"bessel_j", [](X x) { return bessel_j(1, x); }},
      {"bessel_i", [](X x) { return bessel_i(1, x); }},
      {"solve", [](X x) { return inv(x); }},
      {"solve", [](X x) { return matrix_sqrt(x); }},
      {"solve", [](X x) { return matrix_log(x); }},
      {"solve", [](X x) { return polar_decomposition(x).u; }},
      {"solve_triangular", [](X x) { return cholesky_solve(x, x); }},
      {"cholesky", [](X x) { return cholesky(x); }},
      {"qr", [](X x) { return qr(x).q; }},
      {"lstsq", [](X x) { return lstsq(x, x); }},
      {"eigh", [](X x) { return eigh(x).values; }},
      {"svd", [](X x) { return pinv(x); }},
      {"slogdet", [](X x) { return slogdet(x).logabsdet; }},
      {"cofactors", derivative_of([](X x) { return det(x); })},
      {"sparse_matmul", [=](X x) { return matmul(sparse, x); }},
      {"sparse_solve", [=](X x) { return solve(sparse, x); }},
      {"searchsorted", [](X x) { return searchsorted(x, x); }},
      {"cumprod", [](X x) { return cumprod(x, 0); }},
      {"scatter_reduce", combined(Combine::max)},
      {"scatter_reduce", combined(Combine::min)},
      {"scatter_reduce", combined(Combine::prod)},
      {"dropout", dropped},
      {"hardswish_slope", derivative_of([](X x) { return hardswish(x); })},
      {"conv_weight", derivative_of([](X x) { return conv1d(x, unsqueeze(x, 0)); })},
      {"at_maxima", derivative_of(derivative_of(pooled))},
  };
}

/// Ops that have no export, but that no error names.
manual::Phrases ops_never_named() {
  manual::Phrases names{"result"};  // The exporter itself writes it.
  // No output depends on these.
  names.insert({"check", "left_out"});
  // A draw is refused as a constant that differs from call to call.
  names.insert({"rand", "randn", "randint", "randperm", "multinomial", "random_key"});
  // No export applies these. They serve jit, eager calls, and the expansion of an op that has its own export.
  names.insert({"update", "clipping_factor", "first_places", "pack", "greater_or_nan"});
  // These are in the derivatives of ops that are refused first.
  names.insert({"inverse_mills_ratio", "mills_excess", "gammainc_partial", "betainc_partial", "cofactor_slopes",
                "sampled_product"});
  return names;
}

class OnnxManual : public ReadsTextModels {
 protected:
  std::string error_of_export(const OfTensor& function, const Shape& shape,
                              const onnx::Options& options = {.fixed_batch = true}) const {
    return error_from([&] { onnx::write(folder.path("a.onnx"), function, ones(shape), options); });
  }

  /// Of a model with one node, which need not have the right inputs.
  std::string error_of_import(const std::string& type, int opset) const {
    return error_from([&] { read("(float[1] x) => (float[1] y) { y = " + type + "(x) }", opset); });
  }
};

TEST_F(OnnxManual, ListsEachOperatorThatIsRead) {
  manual::Phrases listed;
  for (const std::string& cell : manual::column(manual::section("onnx.md", "What is supported"), "Operators"))
    listed.merge(capitalised_words(cell));
  manual::expect_same(listed, imported_operators());
}

TEST_F(OnnxManual, GivesTheOpsetsThatAreRead) {
  const auto number_after = [](const std::string& words, const std::string& text) {
    const std::size_t at = text.find(words);
    return at == std::string::npos ? "" : std::to_string(std::stoi(text.substr(at + words.size())));
  };
  const std::string section = manual::section("onnx.md", "What is supported");
  const std::string newest = number_after("the newest known is ", error_of_import("Abs", 1000));
  EXPECT_THAT(section, HasSubstr("reads opsets up to " + newest + "."));

  const std::vector<std::string> opsets = manual::column(section, "First opset");
  const std::vector<std::string> operators = manual::column(section, "For");
  manual::Phrases listed;
  for (std::size_t row = 0; row < opsets.size(); ++row) {
    for (const std::string& type : capitalised_words(operators.at(row))) listed.insert(type + " from " + opsets[row]);
  }
  manual::Phrases found;
  for (std::string type : imported_operators()) {
    const std::string first = number_after(" before opset ", error_of_import(type, 1));
    if (!first.empty()) found.insert(type.append(" from ").append(first));
  }
  manual::expect_same(listed, found);
}

TEST_F(OnnxManual, ListsEachOpThatHasNoExport) {
  const std::string section = manual::section("onnx.md", "What cannot be written");
  const manual::Phrases listed = manual::quoted_in(manual::column(section, "The error names"));
  manual::Phrases refused;
  for (const auto& [name, function] : ops_without_export()) {
    EXPECT_THAT(error_of_export(function, {2, 2}), HasSubstr("the op " + name + " cannot be exported"));
    refused.insert(name);
  }
  const manual::Phrases never_named = ops_never_named();
  for (const detail::Op* op : detail::all_ops()) {
    const std::string name(op->name);
    const bool is_written = detail::has_export(*op) || detail::has_expansion(*op);
    if (!is_written && !never_named.contains(name)) refused.insert(name);
  }
  manual::expect_same(listed, refused);
}

TEST_F(OnnxManual, ListsEachOtherRefusalOfTheExport) {
  using X = const Tensor&;
  Rng rng{1};
  const CustomOp own = custom_op({.name = "own", .kernel = [](auto y, const auto& x) { y[0] = x[0][0]; }});
  const auto padded = [](X x) { return avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}); };
  const auto rounded_up = [](X x) { return avg_pool1d(x, 2, {.ceil_mode = true}); };
  const std::vector<manual::Outcome> outcomes{
      {"cannot be exported", error_of_export([&](X x) { return own(x); }, {1})},
      {"adaptive pooling", error_of_export([](X x) { return adaptive_avg_pool1d(x, 2); }, {1, 5})},
      {"both padding and a window", error_of_export(padded, {1, 4})},
      {"the derivative of average pooling", error_of_export(derivative_of(rounded_up), {1, 5})},
      {"a softmax over several axes", error_of_export(derivative_of([](X x) { return logsumexp(x); }), {2, 2})},
      {"has no elements", error_of_export([](X x) { return x * x.item(); }, {1})},
      {"differs from call to call", error_of_export([&](X x) { return x + rand({2}, rng); }, {2})},
  };
  const std::string section = manual::section("onnx.md", "What cannot be written");
  const manual::Phrases named_ops = manual::quoted_in(manual::column(section, "The error names"));
  std::vector<manual::Message> in_source = manual::messages_after({"fail(\"onnx\","}, manual::sources_in("lib"));
  // That folder runs imported models.
  std::erase_if(in_source,
                [](const manual::Message& message) { return message.path.starts_with("lib/onnx/runtime/"); });
  for (const std::string& name : named_ops) {
    const std::string words = "the op " + name + " cannot";
    std::erase_if(in_source, [&](const manual::Message& message) { return message.mentions(words); });
  }
  manual::expect_agreement(manual::quoted_in(manual::column(section, "The error says")), outcomes, in_source);
}

// The export finds these by trial, so the code has no list that could show one to be missing.
TEST_F(OnnxManual, ListsOnlyWhatCannotFollowAFreeAxis) {
  using X = const Tensor&;
  const auto padded = [](std::int64_t width, PadMode mode) {
    return [=](X x) { return pad(x, {{0, 0}, {0, 0}, {width, width}}, mode); };
  };
  const auto to_multiple = [](X x) { return pad(x, {{0, 0}, {0, 0}, {0, 3 - (x.shape()[2] + 3) % 4}}); };
  const auto strided_in_depth = [](X x) {
    return conv3d(reshape(x, {2, 2, -1, 1, 1}), ones({1, 2, 2, 1, 1}), {}, {.stride = {2, 1, 1}});
  };
  const auto strided = [](X x) { return square(conv1d(x, ones({1, 2, 2}), {}, {.stride = 2})); };
  const std::vector<std::pair<std::string, OfTensor>> cases{
      {"pad", to_multiple},
      {"pad", padded(1, PadMode::reflect)},
      {"pad", padded(2, PadMode::circular)},
      {"roll", [](X x) { return roll(x, 2, 2); }},
      {"interpolate", [](X x) { return interpolate(x, {.scale = 2}); }},
      {"grid_sample",
       [](X x) {
         return grid_sample(x, zeros({2, 3, 1}));
       }},
      {"rfft", [](X x) { return rfft(x).re; }},
      {"stft", [](X x) { return stft(x, 4).re; }},
      {"adaptive_max_pool1d", [](X x) { return adaptive_max_pool1d(x, 1); }},
      {"adaptive_avg_pool1d", [](X x) { return adaptive_avg_pool1d(x, 2); }},
      {"max_pool1d", [](X x) { return max_pool1d(x, 2, {.ceil_mode = true}); }},
      {"avg_pool1d", [](X x) { return avg_pool1d(x, 2, {.ceil_mode = true}); }},
      {"conv3d", strided_in_depth},
      {"var", derivative_of([](X x) { return var(x, 2); })},
      {"conv1d", derivative_of(strided)},
      {"avg_pool1d", derivative_of([](X x) { return square(avg_pool1d(x, 2)); })},
  };
  manual::Phrases refused;
  for (const auto& [name, function] : cases) {
    EXPECT_EQ(error_of_export(function, {2, 2, 8}), "no error") << name;
    EXPECT_NE(error_of_export(function, {2, 2, 8}, {.free_axes = {{"", "", "length"}}}), "no error") << name;
    refused.insert(name);
  }
  manual::expect_same(manual::quoted_in(manual::column(manual::section("onnx.md", "Free axes"), "Op")), refused);
}

}  // namespace
}  // namespace pullback::test
