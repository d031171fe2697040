// Graphs that are more than a list of nodes in order.
#include <onnx/checker.h>

#include "text_models.hpp"

namespace pullback::test {
namespace {

using OnnxGraphForms = ReadsTextModels;

::onnx::FunctionProto& add_function(::onnx::ModelProto& model, const std::string& text) {
  const std::string whole = R"(<domain: "own", opset_import: ["" : 17, "own" : 1]> )" + text;
  const auto status = ::onnx::OnnxParser::Parse(*model.add_functions(), whole.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return *model.mutable_functions()->rbegin();
}

TEST_F(OnnxGraphForms, RunsNodesThatAreOutOfOrder) {
  const onnx::Model model = read("(float[2] x) => (float[2] y) { y = Sub(b, a) b = Mul(a, a) a = Relu(x) }");
  EXPECT_TRUE(near(model(floats({3, -1})), {6, 0}));
  onnx::write(folder.path("b.onnx"), model);
  ::onnx::checker::check_model(folder.path("b.onnx"));

  const onnx::Model branching = read(R"((float[1] x) => (float[1] y) {
        y = If <then_branch = a () => (float[1] z) { z = Neg(t) t = Mul(late, x) },
                else_branch = b () => (float[1] z) { z = Identity(x) }> (is_set)
        is_set = Cast <to = 9> (x)
        late = Add(x, x)
      })");
  EXPECT_TRUE(near(branching(floats({3})), {-18}));
}

TEST_F(OnnxGraphForms, CallsTheModelsOwnFunctions) {
  ::onnx::ModelProto message = parsed(R"((float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, 2}> {
        t = own.Leak <slope = 0.5> (x)
        u, same = own.Layer <inner = 0.25> (t, w)
        y = Identity(u)
      })");
  add_function(message, "Leak <slope> (a) => (t) { t = LeakyRelu <alpha: float = @slope> (a) }");
  add_function(message,
               "Layer <inner> (a, w, b) => (y, a) { t = Gemm(a, w, b) y = own.Leak <slope: float = @inner> (t) }");
  const onnx::Model model = read(message);
  const Tensor x = tensor({2.F, -10.F}, {1, 2});
  EXPECT_TRUE(near(model(x), {-2}));
  EXPECT_TRUE(near(sum(model(x)).backward()[model.parameters().at(0)], {0.5, -1.25}));
  EXPECT_TRUE(near(written_and_read(model)(x), {-2}));
}

TEST_F(OnnxGraphForms, TakesAFunctionsDefaultsAndOverloads) {
  constexpr int defaults_field = 11;
  constexpr int function_overload_field = 13;
  constexpr int node_overload_field = 8;
  ::onnx::ModelProto message = parsed("(float[1] x) => (float[1] y) { t = own.F(x) y = own.F(t) }");
  ::onnx::AttributeProto slope;
  slope.set_name("slope");
  slope.set_type(::onnx::AttributeProto::FLOAT);
  slope.set_f(0.5F);
  add_field(add_function(message, "F (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"), defaults_field,
            slope.SerializeAsString());
  add_field(add_function(message, "F (a) => (b) { b = Mul(a, a) }"), function_overload_field, "square");
  add_field(*message.mutable_graph()->mutable_node(1), node_overload_field, "square");
  EXPECT_TRUE(near(read(message)(floats({-6})), {9}));
}

TEST_F(OnnxGraphForms, RefusesFunctionsWithoutEnd) {
  ::onnx::ModelProto message = parsed("(float[1] x) => (float[1] y) { y = own.F0(x) }");
  ::onnx::ModelProto recursive = message;
  add_function(recursive, "F0 (a) => (b) { b = own.F0(a) }");
  EXPECT_REFUSED(read(recursive), "its functions call themselves");
  for (int level = 0; level < 25; ++level) {
    std::ostringstream text;
    text << 'F' << level << " (a) => (b) { t = own.F" << level + 1 << "(a) b = own.F" << level + 1 << "(t) }";
    add_function(message, text.str()).set_doc_string(std::string(1 << 20, ' '));
  }
  EXPECT_REFUSED(read(message), "more than 256 MiB");
}

TEST_F(OnnxGraphForms, PassesOverWhatNoOutputNeeds) {
  const onnx::Model model = read(R"((float[2] x) => (float[2] y) <string[1] names = {"a"}, float[2] w = {1, 2}> {
        a = Unique(x)
        b = com.example.Label(a, names)
        c = Relu <slope = 2.0> (x)
        d = Add(b, c)
        y = Add(x, w)
      })");
  EXPECT_TRUE(near(model(floats({1, 1})), {2, 3}));
  EXPECT_TRUE(near(written_and_read(model)(floats({1, 1})), {2, 3}));

  ::onnx::ModelProto message = parsed("(float[2] x) => (float[2] y) { y, unused = own.Both(x) }");
  add_function(message, "Both (a) => (b, c) { b = Neg(a) c = DFT(a) }");
  EXPECT_TRUE(near(read(message)(floats({1, 2})), {-1, -2}));
}

TEST_F(OnnxGraphForms, LetsACallReplaceADefault) {
  const ::onnx::ModelProto message = parsed(R"((float[1, 2] x, float[1, 2] w, float gain) => (float[1, 1] y)
      <float[1, 2] w = {1, 2}, float gain = {10}> {
        column = Transpose(w)
        product = MatMul(x, column)
        y = Mul(product, gain)
      })");
  const Tensor x = tensor({3.F, 4.F}, {1, 2});
  for (const bool constant_weights : {false, true}) {
    const onnx::Model model = read(message, {.constant_weights = constant_weights});
    EXPECT_EQ(model.inputs().size(), 1);
    EXPECT_EQ(model.optional_inputs().at(1).name, "gain");
    EXPECT_TRUE(near(model({{"x", x}, {"gain", full({}, 2)}}).at("y"), {22}));
    EXPECT_TRUE(near(model({{"x", x}, {"w", x}}).at("y"), {250}));
    EXPECT_TRUE(near(model(x), {110}));
    EXPECT_REFUSED(model({{"x", x}, {"w", ones({2})}}), "the input \"w\" must be [1, 2]");
  }
}

}  // namespace
}  // namespace pullback::test
