# All that the library, its samples and its tests need, from conda-forge. The optional components need more.
name: pullback
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx
  - cmake >=3.22
  - ninja
  - libboost-devel >=1.74
  - tbb-devel
  - libhwy
  - sleef
  - eigen >=3.4
  - libzip
  - nlohmann_json >=3.10
  - zlib
  - xbyak
  - pcre2
  - curl
  - gtest
  - gmock
  - benchmark
  - graphviz
