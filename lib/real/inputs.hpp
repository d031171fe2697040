// What a call of `real::jit` reads.
#pragma once

#include <numeric>
#include <pullback/real/jit.hpp>

namespace pullback::real::inner {

using detail::PoolVector;

/// The numbers of one call or of a batch: the point, and then each tensor among the data.
class Inputs {
 public:
  void add(const double* first, std::size_t width, std::size_t step) {
    parts_.push_back({first, width, step});
    size_ += width;
  }

  /// If it `has_rows`, each call takes one index of its first axis.
  void add(const Tensor& tensor, bool has_rows) {
    PoolVector<double>& copy = copies_.emplace_back(static_cast<std::size_t>(tensor.size()));
    tensor.copy_to(std::span(copy));
    const Shape shape = tensor.shape();
    const auto width = static_cast<std::size_t>(
        std::accumulate(shape.begin() + (has_rows ? 1 : 0), shape.end(), std::int64_t{1}, std::multiplies()));
    add(copy.data(), width, has_rows ? width : 0);
  }

  std::size_t size() const { return size_; }
  std::size_t point_size() const { return parts_.items()[0].width; }
  void describe(JitCall& call) const {
    for (const Part& part : parts_.items()) call.describe(part.width);
  }

  /// Interleaves the numbers of `lanes` calls from `row` on.
  template <std::size_t lanes>
  void copy_to(double* into, std::size_t row) const {
    for (const auto& [first, width, step] : parts_.items()) {
      for (std::size_t i = 0; i < width; ++i) {
        for (std::size_t lane = 0; lane < lanes; ++lane) into[i * lanes + lane] = first[(row + lane) * step + i];
      }
      into += width * lanes;
    }
  }

  PoolVector<double> row(std::size_t index) const {
    PoolVector<double> numbers(size_);
    copy_to<1>(numbers.data(), index);
    return numbers;
  }

  /// `data` has the numbers of all the tensors, end to end.
  template <class T>
  std::vector<T> call(const WithData<T>& function, std::span<const T> x, std::span<const T> data) const {
    PoolVector<std::span<const T>> tensors;
    for (const Part& part : parts_.items().subspan(1)) {
      tensors.push_back(data.first(part.width));
      data = data.subspan(part.width);
    }
    return function(x, tensors.data());
  }

 private:
  struct Part {
    const double* first;
    std::size_t width, step;
  };

  detail::ShortList<Part, 4> parts_;
  PoolVector<PoolVector<double>> copies_;
  std::size_t size_ = 0;
};

}  // namespace pullback::real::inner
