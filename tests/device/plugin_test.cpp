// Finding plugins, the cache of executables, and the export.
#include "core/backend.hpp"
#include "core/remote.hpp"
#include "device/test_device.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

/// Sets a variable of the environment for one scope.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* outer = std::getenv(name)) outer_ = outer;
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { outer_ ? setenv(name_, outer_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> outer_;
};

TEST(DevicePlugin, OneThatIsMissingSaysWhatToInstall) {
  const ScratchFolder folder;
  const std::array nowhere{Variable("PATH", ""), Variable("HOME", folder.path("")), Variable("XDG_CACHE_HOME", ""),
                           Variable("PULLBACK_PLUGIN_PATH", "")};
  EXPECT_REFUSED(Device::find("cuda"), "pip install \"jax[cuda13]\"");
  EXPECT_REFUSED(Device::find("gpu"), "must be \"cuda\", \"rocm\" or \"cpu\"");
  EXPECT_REFUSED(Device::load(folder.path("absent.so")), "No such file");
  EXPECT_REFUSED(Device::load(folder.write("text.so", "not a library")), "cannot load the plugin");
  EXPECT_REFUSED(Device().with({}), "Use Device::find");
}

TEST(DevicePlugin, ALibraryOfAnotherKindOrVersionIsRefused) {
  const ScratchFolder folder;
  folder.write("other.cpp", "int other() { return 0; }");
  folder.write("old.cpp",
               R"(struct Table { unsigned long size, extension, version_size, version_extension; int major, minor; };
                             extern "C" const Table* GetPjrtApi() { static Table table{0, 0, 0, 0, 0, 40}; return &table; })");
  ASSERT_TRUE(folder.runs("c++ -shared -fPIC other.cpp -o other.so && c++ -shared -fPIC old.cpp -o old.so"));
  EXPECT_REFUSED(Device::load(folder.path("other.so")), "is not a PJRT plugin");
  EXPECT_REFUSED(Device::load(folder.path("old.so")), "has version 0.40 of PJRT");
}

TEST(DevicePlugin, PrintsNothing) {
  testing::internal::CaptureStderr();
  OnDevice([](const Tensors& x) { return Tensors{exp(x[0])}; })({ones({3})})[0].to_vector<float>();
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(DevicePlugin, ALackOfMemoryLosesNothing) {
  const Parameter w = parameter(ones({16}));
  const auto step = jit(
      [](const Parameter& p, std::int64_t side) {
        const NoGrad no_grad;
        p.assign(p + 1);
        return broadcast_to(sum(p), {side, side}) + 1;
      },
      {.device = test_device()}, w);
  step(2);
  EXPECT_REFUSED(step(1 << 22), "run out of memory");
  step(2);
  EXPECT_TRUE(near(w, Values(16, 3)));
}

TEST(DeviceCache, ADamagedFileIsOnlyAMiss) {
  const Device device = test_device();
  const ScratchFolder folder;
  const Variable cache("PULLBACK_DEVICE_CACHE", folder.path("cache"));
  const auto call = [&] {
    return OnDevice([](const Tensors& x) { return Tensors{x[0] * x[0]}; }, device)({full({20}, 3)})[0];
  };
  EXPECT_TRUE(near(call(), Values(20, 9)));
  const std::filesystem::path file = std::filesystem::directory_iterator(folder.path("cache"))->path();
  const std::string name = "cache/" + file.filename().string();
  const std::string whole = contents_of(file);

  // A hit leaves the same file in place, and a miss puts another there.
  const auto is_hit = [&] {
    std::filesystem::remove(folder.path("link"));
    std::filesystem::create_hard_link(file, folder.path("link"));
    EXPECT_TRUE(near(call(), Values(20, 9)));
    return std::filesystem::equivalent(file, folder.path("link"));
  };
  EXPECT_TRUE(is_hit());
  std::string flipped = whole;
  flipped[whole.size() - 100] ^= 1;
  for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2), std::string()}) {
    folder.write(name, damaged);
    EXPECT_FALSE(is_hit());
    EXPECT_TRUE(is_hit());
  }
  const Variable unusable("PULLBACK_DEVICE_CACHE", folder.write("a file", "") + "/cache");
  EXPECT_TRUE(near(call(), Values(20, 9)));
}

TEST(Stablehlo, IsAModuleThatAPluginRuns) {
  const Parameter w = parameter(tensor({1.0F, 2.0F, 3.0F}), "W");
  const Parameter count = parameter(zeros({}), "calls \"so\" far\n");
  const auto function = [&](const Tensor& rows) {
    count.assign(count + 1);
    return take(w, rows, 0) * 2;
  };
  const std::string text = stablehlo(function, tensor({0, 0}));
  EXPECT_THAT(text, HasSubstr(R"(pullback.name = "variable calls \22so\22 far\0A")"));
  EXPECT_EQ(count.value().item(), 0);

  const std::shared_ptr<const detail::Backend> backend = test_device().backend();
  const std::array<std::int64_t, 2> rows{2, 0};
  const float calls = 4;
  const detail::DeviceArrays arrays =
      backend->compile(text, {})->run({backend->send(rows.data(), i64, {2}), backend->send(&calls, f32, {})});
  const Tensors expected{full({}, 5), floats({6, 2}), zeros({}, boolean)};
  ASSERT_EQ(arrays.size(), expected.size());
  for (std::size_t i = 0; i < arrays.size(); ++i)
    EXPECT_TRUE(same_bits(detail::remote_tensor(detail::node_of(expected[i]), arrays[i]), expected[i]));
}

}  // namespace
}  // namespace pullback::test
