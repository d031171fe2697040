#include <filesystem>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

TEST(TensorFile, ListsAndReadsSingleTensorsAndMetadata) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.safetensors");
  io::write_safetensors(path, {{"w", floats({1, -2.5}).to(bf16)}, {"n", tensor({3})}}, {{"format", "pt"}});
  const io::TensorFile file(path);
  EXPECT_EQ(file.metadata().at("format"), "pt");
  EXPECT_EQ(file.entries().at("w").shape, Shape{2});
  EXPECT_TRUE(same_bits(file.read("w"), floats({1, -2.5})));
  EXPECT_EQ(io::read_safetensors(path, {.keep_half = true}).at("w").dtype(), bf16);
  EXPECT_REFUSED(file.read("v"), "there is no tensor named v");
  std::filesystem::resize_file(path, 20);
  EXPECT_REFUSED(file.read("w"), "truncated");
  EXPECT_REFUSED(io::write_safetensors(path, {}, {{"\xFF", ""}}), "valid UTF-8");
  EXPECT_REFUSED(io::write_npy(path, ones({1}, bf16)), "NumPy has no bf16");
}

TEST(TensorFile, RefusesAFileThatWasOverwrittenWhileOpen) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Linear layer(3, 4, rng), other(3, 4, rng);
  const Tensor before = layer.weight + 0;
  const std::string path = folder.path("a");
  io::write_safetensors(folder.path("other"), other.state());
  for (const bool keeps_time : {false, true}) {
    io::write_safetensors(path, layer.state());
    const io::TensorFile file(path);
    const auto time = fs::last_write_time(path);
    folder.write("a", contents_of(folder.path("other")));
    if (keeps_time) fs::last_write_time(path, time);
    EXPECT_REFUSED(file.read("weight"), "overwritten or truncated after it was opened");
    EXPECT_REFUSED(layer.load_state(file), "overwritten");
    EXPECT_TRUE(same_bits(layer.weight, before));
  }
}

TEST(TensorFile, GoesOnReadingAFileThatOnlyChangedItsNamesOrRights) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const std::string path = folder.path("a");
  const std::vector<std::function<void()>> changes{[&] {
                                                     io::write_safetensors(path, {{"w", floats({2})}});
                                                   },
                                                   [&] { fs::rename(path, folder.path("moved")); },
                                                   [&] { fs::create_hard_link(path, folder.path("link")); },
                                                   [&] { fs::permissions(path, fs::perms(0400)); }};
  for (const auto& change : changes) {
    io::write_safetensors(path, {{"w", floats({1})}});
    const io::TensorFile file(path);
    change();
    EXPECT_TRUE(same_bits(file.read("w"), floats({1})));
  }
  fs::permissions(path, fs::perms(0600));  // Windows would not delete it.
}

TEST(TensorFile, FollowsAnIndexOnlyWithinItsFolder) {
  const ScratchFolder folder;
  io::write_safetensors(folder.path("1.safetensors"), {{"a", floats({1})}});
  io::write_safetensors(folder.path("2.safetensors"), {{"b", floats({2})}, {"c", floats({3})}});
  const auto read = [&](const std::string& map) {
    return io::read_safetensors(
        folder.write("m.index.json", R"({"metadata": {"total_size": 12}, "weight_map": {)" + map + "}}"));
  };
  EXPECT_TRUE(near(read(R"("a": "1.safetensors", "b": "2.safetensors", "c": "2.safetensors")").at("c"), {3}));
  EXPECT_REFUSED(read(R"("b": "1.safetensors")"), "b is not in 1.safetensors");
  EXPECT_REFUSED(read(R"("b": "2.safetensors")"), "c is in 2.safetensors, but the index does not say so");
  EXPECT_REFUSED(read(R"("a": "../1.safetensors")"), "the index's own folder");
  EXPECT_REFUSED(read(R"("a": "3.safetensors")"), "3.safetensors: cannot open");
  EXPECT_REFUSED(read("["), "not valid JSON");
  EXPECT_REFUSED(io::read_safetensors(folder.write("config.json", "{}")), "weight_map");
}

TEST(TensorFile, LoadsAModuleWithNoSecondCopy) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Mlp saved(1000, {1000, 1000}, rng), model(1000, {1000, 1000}, rng);
  io::write_safetensors(folder.path("a"), saved.state());
  const Tensor held = model.parameters()[1], before = held + 0;
  EXPECT_LT(peak_bytes_of([&] { model.load_state(io::TensorFile(folder.path("a"))); }), 500'000);
  EXPECT_TRUE(same_bits(values_of(model.parameters()), values_of(saved.parameters())));
  EXPECT_TRUE(same_bits(held, before));
  EXPECT_LT(peak_bytes_of([&] { io::read_safetensors(folder.path("a")); }), 8'008'000 * 6 / 5);
}

TEST(LoadState, NarrowsAFileInPieces) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Linear saved(2000, 1001, rng), layer(2000, 1001, rng);
  layer.to(bf16);
  io::write_safetensors(folder.path("a"), saved.state());
  EXPECT_LT(peak_bytes_of([&] { layer.load_state(io::TensorFile(folder.path("a"))); }), 3'000'000);
  EXPECT_TRUE(same_bits(layer.weight.value().to(f32), saved.weight.value().to(bf16).to(f32)));
}

TEST(LoadState, TakesAPrefixOrPartAndSaysWhatItLeft) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::State state{{"body.0.weight", ones({2, 3}, f64)},
                        {"body.0.bias", ones({2}, bf16)},
                        {"body.mask", ones({1})},
                        {"head.weight", ones({5})}};
  io::write_safetensors(folder.path("a"), state);
  const auto check = [&](const auto& source) {
    const nn::Mlp model(3, {2, 1}, rng);
    const Tensor first = sum(model.parameters()[0]).detach();
    EXPECT_REFUSED(model.load_state(source, {.prefix = "body."}), "missing: 2.weight");
    EXPECT_REFUSED(model.load_state(source, {.prefix = "trunk.", .partial = true}), "missing: 0.weight");
    EXPECT_TRUE(same_bits(sum(model.parameters()[0]), first));
    const nn::LoadReport report = model.load_state(source, {.prefix = "body.", .partial = true});
    EXPECT_THAT(report.missing, testing::ElementsAre("2.weight", "2.bias"));
    EXPECT_THAT(report.unused, testing::ElementsAre("body.mask", "head.weight"));
    EXPECT_TRUE(same_bits(model.parameters()[0], ones({2, 3})));
    EXPECT_TRUE(same_bits(model.parameters()[1], ones({2})));
    EXPECT_REFUSED(nn::Linear(4, 1, rng).load_state(source, {.prefix = "head.", .partial = true}),
                   "mis-shaped: weight");
  };
  check(state);
  check(io::TensorFile(folder.path("a")));
}

TEST(LoadState, FromAFileChangesNothingIfAValueIsOutOfRange) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Linear layer(3, 4, rng);
  const Tensor before = layer.weight + 0;
  io::write_safetensors(folder.path("a"), {{"weight", ones({4, 3})}, {"bias", full({4}, 1e300, f64)}});
  EXPECT_REFUSED(layer.load_state(io::TensorFile(folder.path("a"))), "too large for f32");
  EXPECT_TRUE(same_bits(layer.weight, before));
}

}  // namespace
}  // namespace pullback::test
