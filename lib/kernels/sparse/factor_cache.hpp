// Finds the factors of a sparse matrix again, by its contents.
//
// Pivoting makes the size of the factors depend on the values, so they cannot be a tensor in a program, as the dense
// ones are. A solve is therefore a pure op on the values, whose kernel looks here first. That serves the backward pass
// eagerly, in a replay and in a loop alike. Contents are compared in full, so a hit gives the bits that a miss would.
#pragma once

#include <deque>

#include "kernels/sparse/sparse_products.hpp"
#include "kernels/sparse/sparse_system.hpp"

namespace pullback::kernels {

/// The factors of matrices that share one pattern. Any number of threads may use it.
class FactorCache {
 public:
  struct Entry {
    std::vector<std::byte> values;
    SparseSystem system;
  };

  /// That of an equal pattern, if anything still holds one. Otherwise a new one.
  static std::shared_ptr<FactorCache> of(const CompressedRows& pattern);

  explicit FactorCache(const CompressedRows& pattern);

  /// Null unless it is one of the latest, or something else still holds it.
  std::shared_ptr<const Entry> find(std::span<const std::byte> values);

  /// Factorises the matrix unless `find` has it. The values are floats or doubles.
  template <class T>
  std::shared_ptr<const Entry> factors_of(std::span<const T> values) {
    if (auto known = find(std::as_bytes(values))) return known;
    return add(std::as_bytes(values), std::vector<double>(values.begin(), values.end()));
  }

 private:
  struct Listed {
    std::size_t hash;
    std::weak_ptr<const Entry> entry;
  };

  bool has_pattern(const CompressedRows& other) const;
  std::shared_ptr<const Entry> add(std::span<const std::byte> given, const std::vector<double>& values);

  AnalysedPattern analysed_;
  std::mutex mutex_;
  std::vector<Listed> listed_;
  std::deque<std::shared_ptr<const Entry>> latest_;
};

}  // namespace pullback::kernels
