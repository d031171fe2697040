// Loads the plugin that it is given, and calls it from two threads.
#include <dlfcn.h>

#include <cstdio>
#include <future>

int main(int /*argc*/, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == nullptr) {
    std::puts(dlerror());
    return 1;
  }
  const auto slope = reinterpret_cast<double (*)(double)>(dlsym(plugin, "slope_of_square"));
  return slope(3) == 6 && std::async(std::launch::async, slope, 4).get() == 8 ? 0 : 1;
}
