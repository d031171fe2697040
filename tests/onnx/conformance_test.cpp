// ONNX's own test models, read where they are installed. Each must give its expected values, or be refused by name.
#include <onnx/onnx_pb.h>

#include <cmath>
#include <pullback/onnx.hpp>

#include "io/decode.hpp"
#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

namespace fs = std::filesystem;
using ::onnx::TensorProto;

const fs::path test_data = "/usr/share/libonnx-testdata/data";  // From the Debian package of that name.

/// The declared type counts, since these files label bfloat16 as uint16.
Tensor stored_tensor(const fs::path& path, const ::onnx::ValueInfoProto& declared) {
  const std::map<int, detail::StoredType> types{
      {TensorProto::FLOAT, {'f', 4}},    {TensorProto::DOUBLE, {'f', 8}}, {TensorProto::FLOAT16, {'f', 2}},
      {TensorProto::BFLOAT16, {'B', 2}}, {TensorProto::BOOL, {'b', 1}},   {TensorProto::INT8, {'i', 1}},
      {TensorProto::INT16, {'i', 2}},    {TensorProto::INT32, {'i', 4}},  {TensorProto::INT64, {'i', 8}},
      {TensorProto::UINT8, {'u', 1}},    {TensorProto::UINT16, {'u', 2}}, {TensorProto::UINT32, {'u', 4}},
      {TensorProto::UINT64, {'u', 8}}};
  TensorProto stored;
  EXPECT_TRUE(stored.ParseFromString(contents_of(path)));
  const detail::StoredArray array{"it", types.at(declared.type().tensor_type().elem_type()),
                                  std::vector(stored.dims().begin(), stored.dims().end())};
  const std::string name = path;
  array.check_bytes({"test", name}, stored.raw_data().size());
  std::size_t done = 0;
  const auto next = [&](std::uint64_t count, void* to) {
    done += stored.raw_data().copy(static_cast<char*>(to), count, done);
  };
  return array.read({"test", name}, next, true);
}

/// With the tolerances of ONNX's own runner.
void expect_close(const Tensor& found, const Tensor& expected) {
  ASSERT_EQ(found.shape(), expected.shape());
  ASSERT_EQ(found.dtype(), expected.dtype());
  if (!is_float(expected.dtype())) {
    EXPECT_TRUE(same_bits(found, expected));
    return;
  }
  const Values a = found.to_vector<double>(), b = expected.to_vector<double>();
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool is_close = std::isfinite(b[i]) ? std::abs(a[i] - b[i]) <= 1e-7 + 1e-3 * std::abs(b[i])
                                              : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (!is_close) FAIL() << "element " << i << " is " << a[i] << ", not " << b[i];
  }
}

void check_model_in(const fs::path& folder) {
  const onnx::Model model = onnx::read(folder / "model.onnx");
  ::onnx::ModelProto message;
  ASSERT_TRUE(message.ParseFromString(contents_of(folder / "model.onnx")));
  const ::onnx::GraphProto& graph = message.graph();
  const auto file = [&](const char* role, std::size_t i) {
    return folder / "test_data_set_0" / (role + std::to_string(i) + ".pb");
  };
  std::map<std::string, Tensor> inputs;
  for (const onnx::Input& input : model.inputs()) {
    const auto declared = std::ranges::find(graph.input(), input.name, &::onnx::ValueInfoProto::name);
    inputs.emplace(input.name, stored_tensor(file("input_", inputs.size()), *declared));
  }
  const std::map<std::string, Tensor> outputs = model(inputs);
  for (std::size_t i = 0; const ::onnx::ValueInfoProto& output : graph.output())
    expect_close(outputs.at(output.name()), stored_tensor(file("output_", i++), output));
}

/// These models' own data are at fault, so they count as neither run nor refused. Four have an input of another shape
/// than they declare, and one expects bfloat16 to be truncated.
bool is_faulty(const std::string& name) {
  return name == "test_cast_FLOAT_to_BFLOAT16" ||
         (name.starts_with("test_castlike") && name.find("BFLOAT16") != name.npos);
}

/// Its data are one runtime's random numbers.
bool draws_numbers(const std::string& name) { return name.starts_with("test_bernoulli"); }

/// How many of the suite's models ran.
int count_run_in(const std::string& suite) {
  int run = 0, all = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(test_data / suite)) {
    SCOPED_TRACE(folder.path().filename().string());
    ++all;
    if (is_faulty(folder.path().filename()) || draws_numbers(folder.path().filename())) continue;
    const std::string error = error_from([&] { check_model_in(folder); });
    run += error == "no error" ? 1 : 0;
    if (error != "no error") {
      EXPECT_THAT(error, HasSubstr(" not supported"));
    }
  }
  std::cout << suite << ": " << run << " of " << all << " passed\n";
  return run;
}

TEST(OnnxConformance, NodeTestsPassOrAreRefusedByName) { EXPECT_GE(count_run_in("node"), 843); }

TEST(OnnxConformance, ModelsFromPyTorchPassOrAreRefusedByName) {
  EXPECT_GE(count_run_in("pytorch-converted"), 69);
  EXPECT_GE(count_run_in("pytorch-operator"), 28);
}

TEST(OnnxConformance, TheFaultyModelsFollowTheirDeclarations) {
  const std::string folder = test_data / "node/";
  for (const char* name :
       {"FLOAT_to_BFLOAT16", "FLOAT_to_BFLOAT16_expanded", "BFLOAT16_to_FLOAT", "BFLOAT16_to_FLOAT_expanded"})
    EXPECT_REFUSED(check_model_in(folder + "test_castlike_" + name), "the input \"like\" must be [3, 4]");
  // Between 256 and 512, bfloat16 holds the even numbers. A tie goes to the multiple of 4.
  const onnx::Model cast = onnx::read(folder + "test_cast_FLOAT_to_BFLOAT16/model.onnx");
  const Tensor x = broadcast_to(floats({256.9, 257.1, 257, 259}), {3, 4});
  EXPECT_TRUE(near(cast(x)[0], {256, 258, 256, 260}));
}

}  // namespace
}  // namespace pullback::test
