// Which of a file's tensors are trained. The records imitate those of PyTorch, whose real exports ./run interop checks.
#include <sstream>

#include "text_models.hpp"

namespace pullback::test {
namespace {

using testing::UnorderedElementsAre;

/// Adds to a model what PyTorch's default exporter would say of it.
class TorchRecord {
 public:
  /// The names are those that the module has, whether or not the graph stores them.
  TorchRecord(const std::string& graph, const std::vector<std::string>& parameters,
              const std::vector<std::string>& buffers = {})
      : message(parsed(graph)) {
    std::ostringstream signature;
    signature << "\n# inputs\n";
    for (const std::string& name : parameters) signature << "p_" << name << ": PARAMETER target='" << name << "'\n";
    for (const std::string& name : buffers)
      signature << "b_" << name << ": BUFFER target='" << name << "' persistent=True\n";
    add_field(*message.mutable_graph(), 16, entry("pkg.torch.export.ExportedProgram.graph_signature", signature.str()));
    for (const std::string& name : parameters)
      describe(name, "pkg.torch.export.graph_signature.InputSpec.kind", "PARAMETER");
    for (const std::string& name : buffers) describe(name, "pkg.torch.export.graph_signature.InputSpec.kind", "BUFFER");
  }

  TorchRecord& folded(const std::string& name, const std::string& sources) {
    describe(name, "pkg.onnxscript.optimizer.folded_from", sources);
    return *this;
  }

  TorchRecord& call(int node, const std::string& op, const std::string& arguments) {
    const std::string text = "%y : [num_users=1] = call_function[target=torch.ops.aten." + op + ".default](args = (" +
                             arguments + "), kwargs = {})";
    add_field(*message.mutable_graph()->mutable_node(node), 9, entry("pkg.torch.onnx.fx_node", text));
    return *this;
  }

  ::onnx::ModelProto message;

 private:
  static std::string entry(const std::string& key, const std::string& value) {
    ::onnx::StringStringEntryProto pair;
    pair.set_key(key);
    pair.set_value(value);
    return pair.SerializeAsString();
  }

  void describe(const std::string& name, const std::string& key, const std::string& value) {
    if (std::ranges::count(message.graph().initializer(), name, &::onnx::TensorProto::name) == 0) return;
    ::onnx::ValueInfoProto& info = *message.mutable_graph()->add_value_info();
    info.set_name(name);
    add_field(info, 4, entry(key, value));
  }
};

void step_on(const onnx::Model& model, const Tensor& x) {
  optim::Sgd(model.parameters(), {.lr = 1}).step(sum(model(x)).backward());
}

/// The parameters that get a gradient, even once all are unfrozen.
std::vector<std::string> trained_in(const onnx::Model& model, const Tensor& x) {
  model.unfreeze();
  const Gradients gradients = sum(model(x)).backward();
  std::vector<std::string> names;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (gradients.contains(parameter)) names.push_back(name);
  }
  return names;
}

std::int64_t count_of_weights(const onnx::Model& model) {
  std::int64_t count = 0;
  for (const Parameter& parameter : model.parameters()) count += parameter.frozen() ? 0 : parameter.size();
  return count;
}

class OnnxRoles : public ReadsTextModels {
 protected:
  /// y = table[ids] · tableᵀ, where the transpose has been folded.
  const std::string tied = R"((int64[n] ids) => (float[n, 3] y)
      <float[2, 3] val_1 = {1, 3, 5, 2, 4, 6}, float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
        rows = Gather(table, ids)
        y = MatMul(rows, val_1)
      })";
  const ::onnx::ModelProto tied_by_record = TorchRecord(tied, {"table", "head"}).folded("val_1", "['table']").message;

  const std::string causal = R"((float[3, 2] x) => (float[3, 2] y)
      <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}, float[3, 2] positions = {0.5, 1, 2, 3, 4, 5},
       float[3, 3] mask = {1, 0, 0, 1, 1, 0, 1, 1, 1}> {
        product = MatMul(x, w)
        shifted = Add(product, b)
        h = Add(shifted, positions)
        keys = Transpose(h)
        scores = MatMul(h, keys)
        seen = Mul(scores, mask)
        y = MatMul(seen, h)
      })";
};

TEST_F(OnnxRoles, KeepsAMaskAndATableOfPositionsFixed) {
  const Tensor x = ones({3, 2});
  EXPECT_THAT(trained_in(read(causal), x), UnorderedElementsAre("w", "b"));
  EXPECT_THAT(trained_in(read(parsed(causal), {.also_parameters = {"positions"}}), x),
              UnorderedElementsAre("w", "b", "positions"));
  const onnx::Model model = read(causal);
  EXPECT_EQ(count_of_weights(model), 6);
  step_on(model, x);
  EXPECT_TRUE(near(written_and_read(model).state().at("mask"), {1, 0, 0, 1, 1, 0, 1, 1, 1}));
}

TEST_F(OnnxRoles, KeepsFixedWhatOnlyLooksLikeAWeight) {
  const onnx::Model rope = read(R"((int64[3] ids) => (float[3, 2] y)
      <float[1, 2] frequencies = {1, 0.01}, float[3, 2] tokens = {1, 2, 3, 4, 5, 6}, int64[1] last = {1},
       float[3, 2] sinusoids = {0, 1, 0.841471, 0.540302, 0.909297, -0.416147},
       float[3, 3] past = {1, 0, 0, 0.5, 0.5, 0, 0.3, 0.3, 0.3}> {
        real = Cast <to = 1> (ids)
        column = Unsqueeze(real, last)
        angles = MatMul(column, frequencies)
        sine = Sin(angles)
        cosine = Cos(angles)
        rows = Gather(tokens, ids)
        places = Gather(sinusoids, ids)
        h = Sum(sine, cosine, rows, places)
        y = MatMul(past, h)
      })");
  EXPECT_THAT(trained_in(rope, tensor({0, 1, 2})), UnorderedElementsAre("tokens"));

  const onnx::Model image = read(R"((float[1, 2, 1] x) => (float[1, 2, 1] y)
      <float[2, 1] mean = {0.4, 0.5}, float[2, 1] spread = {0.2, 0.3}, float[2, 2, 1] w = {1, 2, 3, 4},
       float[2, 2, 1] pruned = {1, 0, 1, 1}, float[2] b = {1, 2}> {
        centred = Sub(x, mean)
        scaled = Div(centred, spread)
        kernel = Mul(w, pruned)
        y = Conv(scaled, kernel, b)
      })");
  EXPECT_THAT(trained_in(image, ones({1, 2, 1})), UnorderedElementsAre("w", "b"));
}

TEST_F(OnnxRoles, TrainsANormalisationThatIsSpelledOut) {
  const onnx::Model model = read(R"((float[1, 2] x) => (float[1, 2] y)
      <float[2] gain = {2, 3}, float[2] shift = {4, 5}, float[1] epsilon = {0.001}> {
        mean = ReduceMean <axes = [1]> (x)
        centred = Sub(x, mean)
        squares = Mul(centred, centred)
        variance = ReduceMean <axes = [1]> (squares)
        padded = Add(variance, epsilon)
        spread = Sqrt(padded)
        normal = Div(centred, spread)
        scaled = Mul(gain, normal)
        y = Add(scaled, shift)
      })");
  EXPECT_THAT(trained_in(model, tensor({1.F, 2.F}, {1, 2})), UnorderedElementsAre("gain", "shift"));
}

TEST_F(OnnxRoles, FollowsPyTorchsRecordOverTheUse) {
  const Tensor x = ones({3, 2});
  EXPECT_THAT(trained_in(read(TorchRecord(causal, {"b", "positions"}, {"w", "mask"}).message), x),
              UnorderedElementsAre("b", "positions"));
  TorchRecord folded(causal, {"b"}, {"frequencies", "mask"});
  folded.folded("w", "['frequencies', 'cos']").folded("positions", "['arange', 'val_0']");
  EXPECT_THAT(trained_in(read(folded.message), x), UnorderedElementsAre("b"));
}

TEST_F(OnnxRoles, TrainsWhatOurOwnExportHadAsParameters) {
  Rng rng{1};
  const Parameter positions = parameter(randn({3, 2}, rng), "positions");
  const Tensor projection = randn({2, 2}, rng);
  const auto function = [&](const Tensor& x) { return matmul(x + positions, projection); };
  onnx::write(folder.path("a.onnx"), function, ones({1, 3, 2}));
  EXPECT_THAT(trained_in(onnx::read(folder.path("a.onnx")), ones({1, 3, 2})), UnorderedElementsAre("positions"));

  onnx::write(folder.path("b.onnx"), read(causal), ones({3, 2}), {.fixed_batch = true});
  EXPECT_THAT(trained_in(onnx::read(folder.path("b.onnx")), ones({3, 2})), UnorderedElementsAre("w", "b"));
}

TEST_F(OnnxRoles, TiesAFoldedTransposeToItsWeight) {
  for (const ::onnx::ModelProto& message : {tied_by_record, parsed(tied)}) {
    const onnx::Model model = read(message);
    const auto jitted = jit([](const onnx::Model& net, const Tensor& ids) { return net(ids); });
    EXPECT_EQ(count_of_weights(model), 6);
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(jitted(model, tensor({0})), {5, 11, 17}));
    // Each row's gradient is row 0, and row 0 gets the sum of the rows too.
    step_on(model, tensor({0}));
    EXPECT_TRUE(near(model.state().at("table"), {-9, -12, 2, 2, 4, 4}));
    EXPECT_TRUE(near(jitted(model, tensor({1})), {-42, 8, 16}));

    const onnx::Model written = written_and_read(model);
    const onnx::Model loaded = read(message);
    loaded.load_state(model.state());
    for (const onnx::Model& same : {written, loaded, model.clone()}) {
      EXPECT_TRUE(near(same(tensor({1})), {-42, 8, 16}));
      EXPECT_THAT(trained_in(same, tensor({1})), UnorderedElementsAre("table"));
    }
  }
}

TEST_F(OnnxRoles, TiesOnlyWhatPyTorchTied) {
  const Tensor ids = tensor({0});
  EXPECT_THAT(trained_in(read(TorchRecord(tied, {"table", "head"}).folded("val_1", "['head']").message), ids),
              UnorderedElementsAre("table", "val_1"));
  TorchRecord twice(
      R"((float[1, 2] x) => (float[1, 2] y) <float[2, 2] val_1 = {1, 2, 3, 4}, float[2, 2] val_2 = {1, 2, 3, 4}> {
        h = MatMul(x, val_1)
        y = MatMul(h, val_2)
      })",
      {"w"});
  const onnx::Model model = read(twice.folded("val_1", "['w']").folded("val_2", "['w']").message);
  step_on(model, tensor({1.F, 0.F}, {1, 2}));
  EXPECT_TRUE(near(model.state().at("val_1"), {-3, -6, 1, 2}));
}

TEST_F(OnnxRoles, LeavesThePaddingRowOfAnEmbedding) {
  TorchRecord record("(int64[2] ids) => (float[2, 1] y) <float[2, 1] table = {5, 7}> { y = Gather(table, ids) }",
                     {"table"});
  const onnx::Model model = read(record.call(0, "embedding", "%p_table, %ids, 1").message);
  step_on(model, tensor({0, 1}));
  EXPECT_TRUE(near(model.state().at("table"), {4, 7}));
}

TEST_F(OnnxRoles, RefusesToTrainTensorsThatWereMerged) {
  const std::string graph = R"((float[1, 2] x) => (float[1, 2] y) <float[2, 2] first = {1, 2, 3, 4}> {
        h = MatMul(x, first)
        y = MatMul(h, first)
      })";
  const Tensor x = ones({1, 2});
  TorchRecord merged(graph, {"first", "second"});
  merged.call(0, "matmul", "%x, %p_first").call(1, "matmul", "%h, %p_second");
  const onnx::Model model = read(merged.message);
  EXPECT_TRUE(near(model(x), {22, 32}));
  const Tensor input = variable(x);
  EXPECT_TRUE(near(grad(sum(model(input)), input), {17, 37}));
  EXPECT_REFUSED(step_on(model, x),
                 "\"first\" cannot be trained as in the original model, since the export merged it with \"second\"");
  optim::Adam adam(model.parameters());
  EXPECT_REFUSED(fit([&](const Tensor& rows) { return sum(model(rows)); }, {x}, adam, {.progress = false}),
                 "merged it");
  EXPECT_TRUE(near(model.state().at("first"), {1, 2, 3, 4}));
  model.freeze();
  EXPECT_TRUE(near(slope_of(model, x), {17, 37}));
  EXPECT_THAT(trained_in(read(merged.message, {.also_parameters = {"first"}}), x), UnorderedElementsAre("first"));

  TorchRecord shared(graph, {"first", "second"});
  shared.call(0, "matmul", "%x, %p_first").call(1, "matmul", "%h, %p_first");
  EXPECT_THAT(trained_in(read(shared.message), x), UnorderedElementsAre("first"));
}

TEST_F(OnnxRoles, FindsMergedTensorsWithoutARecord) {
  const Tensor x = tensor({1.F, 2.F}, {1, 2});
  const onnx::Model renamed = read(R"((float[1, 2] x) => (float[1, 2] y) <float[2, 2] first = {1, 2, 3, 4}> {
        second = Identity(first)
        h = MatMul(x, first)
        y = MatMul(h, second)
      })");
  EXPECT_REFUSED(step_on(renamed, x), "merged it with \"second\"");
  const onnx::Model statistics = read(R"((float[1, 2] x) => (float[1, 2] y)
      <float[2, 2] w = {1, 2, 3, 4}, float[2] one = {1, 1}, float[2] zero = {0, 0}> {
        h = MatMul(x, w)
        y = BatchNormalization(h, one, zero, zero, one)
      })");
  EXPECT_REFUSED(step_on(statistics, x), "\"one\" cannot be trained");
}

TEST_F(OnnxRoles, RefusesToTrainWhatWasWorkedOutFromAParameter) {
  const std::string graph =
      R"((float[1, 2] x) => (float[1, 2] y) <float[2, 2] val_1 = {1, 2, 1, 2}> { y = Gemm(x, val_1) })";
  const auto folded_from = [&](const std::string& sources) {
    return TorchRecord(graph, {"w", "bias"}, {"mask"}).folded("val_1", sources);
  };
  const Tensor x = ones({1, 2});
  EXPECT_REFUSED(step_on(read(folded_from("['mask', 'mul_3', 'w']").message), x), "worked it out from \"w\" by mul");
  EXPECT_REFUSED(step_on(read(folded_from("['expand', 'val_0', 'w']").message), x), "by repeating \"w\"");
  EXPECT_REFUSED(step_on(read(folded_from("['w']").call(0, "linear", "%x, %p_w, %p_bias").message), x),
                 "dropped its bias");
  EXPECT_THAT(trained_in(read(folded_from("['slice_1', 'val_0', 'w']").message), x), UnorderedElementsAre("val_1"));
  EXPECT_THAT(trained_in(read(folded_from("['exp', 'w']").message, {.also_parameters = {"w"}}), x),
              UnorderedElementsAre("val_1"));
}

// Saves every stored array as a parameter, as older checkpoints do.
struct EveryArray : nn::Module {
  explicit EveryArray(const nn::State& state) {
    for (const auto& [name, value] : state) held.push_back(add_parameter(name, value));
  }
  Parameters held;
};

TEST_F(OnnxRoles, LoadsWhatWasSavedWhenEveryArrayWasTrained) {
  const auto load = [&](const onnx::Model& model, const nn::State& state) {
    const EveryArray saved(state);
    optim::Adam saved_adam(saved.parameters());
    save_checkpoint(folder.path("checkpoint"), {&saved, &saved_adam});
    optim::Adam adam(model.parameters());
    load_checkpoint(folder.path("checkpoint"), {&model, &adam});
  };
  const onnx::Model masked = read(causal);
  load(masked, {{"w", eye(2)}, {"b", zeros({2})}, {"positions", zeros({3, 2})}, {"mask", 2 * ones({3, 3})}});
  EXPECT_TRUE(near(masked(ones({3, 2})), Values(6, 12)));

  const onnx::Model apart = read(tied_by_record);
  load(apart, {{"table", ones({3, 2})}, {"val_1", 3 * ones({2, 3})}});
  EXPECT_TRUE(near(apart(tensor({0})), {6, 6, 6}));
  EXPECT_TRUE(near(written_and_read(apart)(tensor({0})), {6, 6, 6}));
  EXPECT_REFUSED(step_on(apart, tensor({0})), "Unfreeze it to train the two apart");
  EXPECT_THAT(trained_in(apart, tensor({0})), UnorderedElementsAre("table", "val_1"));
}

TEST_F(OnnxRoles, NeverReplaysATieThatHasEnded) {
  const onnx::Model model = read(tied_by_record);
  const auto jitted = jit([](const onnx::Model& net, const Tensor& ids) { return net(ids); });
  for (int call = 0; call < 3; ++call) jitted(model, tensor({0}));
  model.load_state({{"table", ones({3, 2})}, {"val_1", 3 * ones({2, 3})}});
  Tensor y;
  const std::string error = error_from([&] { y = jitted(model, tensor({0})); });
  if (y.defined()) {
    EXPECT_TRUE(near(y, {6, 6, 6}));
  } else {
    EXPECT_THAT(error, testing::AnyOf(HasSubstr("after jit had traced"), HasSubstr("when it was traced")));
  }
}

TEST_F(OnnxRoles, ListsEachStoredTensor) {
  std::ostringstream text;
  text << read(tied_by_record) << read(causal);
  for (const char* row : {"val_1 \\(from table\\) +f32 \\[2, 3\\] +tied +the transpose of table",
                          "table +f32 \\[3, 2\\] +weight", "mask +f32 \\[3, 3\\] +fixed +it is not used as a weight"})
    EXPECT_THAT(text.str(), testing::ContainsRegex(row));
}

}  // namespace
}  // namespace pullback::test
