// Einstein summation, made of views, sums and matrix products.
#include <algorithm>
#include <map>

#include "core/failure.hpp"
#include "ops/shapes/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// A tensor with a letter for each axis. The axes that "..." stands for get digits, counted from the right.
struct Lettered {
  Tensor tensor;
  std::string letters;
};

bool has_letter(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

/// The letters of `letters` that are, or are not, in `others`.
std::string sift(std::string letters, std::string_view others, bool within) {
  std::erase_if(letters, [&](char letter) { return has_letter(others, letter) != within; });
  return letters;
}

class Einsum {
 public:
  Einsum(std::string_view subscripts, const std::vector<Tensor>& operands) : subscripts_(subscripts) {
    const std::string text = sift(std::string(subscripts), " ", false);
    const std::size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow);
    if (const auto terms = std::ranges::count(inputs, ',') + 1; terms != std::ssize(operands))
      refuse(terms, " operands are named, but ", operands.size(), " were given");
    std::size_t begin = 0;
    for (const Tensor& operand : operands) {
      const std::size_t end = std::min(inputs.find(',', begin), inputs.size());
      add_operand(inputs.substr(begin, end - begin), operand);
      begin = end + 1;
    }
    for (Lettered& operand : operands_) operand.tensor = stretched(operand.tensor, shape_of(operand.letters));
    output_ = arrow == std::string::npos ? spelled_out("...", ellipsis_axes_)
                                         : spelled_out(text.substr(arrow + 2), ellipsis_axes_);
    for (const auto& [letter, extent] : extents_) {
      if (arrow == std::string::npos && std::ranges::count(inputs, letter) == 1) output_ += letter;
    }
    for (const char letter : output_) {
      if (!extents_.contains(letter) || std::ranges::count(output_, letter) > 1)
        refuse("the output's ", std::string(1, letter), " is repeated, or is in no operand");
    }
    if (ellipsis_axes_ > 0 && !has_letter(output_, '0')) refuse("the output leaves out the \"...\"");
  }

  Tensor result() const {
    std::vector<Lettered> rest;
    for (const Lettered& operand : operands_) rest.push_back(without_repeats(operand));
    while (rest.size() > 1) {
      const auto [first, second] = cheapest_pair(rest);
      rest[first] = contract(rest[first], rest[second], needed_after(rest, first, second));
      rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(second));
    }
    const Tensor total = arranged(rest[0], output_);
    return operands_.size() == 1 ? unchanged(total) : total;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("einsum", "\"", subscripts_, "\": ", parts...);
  }

  std::string spelled_out(std::string term, std::size_t ellipsis_axes) const {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    for (const char c : term) {
      if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z'))
        refuse("an axis is named by a letter, not by '", std::string(1, c), "'");
    }
    for (std::size_t i = 0; dots != std::string::npos && i < ellipsis_axes; ++i)
      term.insert(dots, 1, static_cast<char>('0' + i));
    return term;
  }

  void add_operand(const std::string& term, const Tensor& tensor) {
    const Node& node = node_of(tensor, "einsum");
    const std::size_t named = spelled_out(term, 0).size();
    const std::string letters = spelled_out(term, node.rank() - std::min(named, node.rank()));
    if (letters.size() != node.rank()) refuse("\"", term, "\" does not name the axes of ", node);
    ellipsis_axes_ = std::max(ellipsis_axes_, letters.size() - named);
    for (std::size_t axis = 0; axis < letters.size(); ++axis) {
      std::int64_t& extent = extents_.try_emplace(letters[axis], node.extent(axis)).first->second;
      const bool broadcasts = letters[axis] <= '9';
      if (broadcasts && extent == 1) extent = node.extent(axis);
      if (extent == node.extent(axis) || (broadcasts && node.extent(axis) == 1)) continue;
      refuse(broadcasts ? "..." : std::string(1, letters[axis]), " is ", extent, " in one place and ",
             node.extent(axis), " in ", node);
    }
    operands_.push_back({tensor, letters});
  }

  Shape shape_of(std::string_view letters) const {
    Shape shape;
    for (const char letter : letters) shape.push_back(extents_.at(letter));
    return shape;
  }

  std::int64_t size_of(std::string_view letters) const { return checked_size(shape_of(letters), "einsum"); }

  /// With the axes of `order`, in that order, and the others summed away.
  static Tensor arranged(const Lettered& x, const std::string& order) {
    const std::string kept = sift(x.letters, order, true);
    std::vector<std::size_t> summed, positions;
    for (const char letter : sift(x.letters, order, false)) summed.push_back(x.letters.find(letter));
    for (const char letter : order) positions.push_back(kept.find(letter));
    Tensor rest = summed.empty() ? x.tensor : sum(x.tensor, summed);
    if (kept == order) return rest;
    const bool swaps_last = kept.substr(0, kept.size() - 2) == order.substr(0, order.size() - 2);
    return swaps_last ? transpose(rest) : permute(rest, positions);
  }

  /// Takes the diagonal of each pair of axes that have one letter.
  Lettered without_repeats(Lettered x) const {
    for (const auto& [letter, extent] : extents_) {
      while (std::ranges::count(x.letters, letter) > 1) {
        x.letters[x.letters.find(letter)] = '#';
        x.letters[x.letters.find(letter)] = '$';
        const std::string others = sift(x.letters, "#$", false);
        Shape flat = shape_of(others);
        flat.push_back(extent * extent);
        x = {slice(reshape(arranged(x, others + "#$"), flat), -1, 0, extent * extent, extent + 1), others + letter};
      }
    }
    return x;
  }

  std::string needed_after(const std::vector<Lettered>& rest, std::size_t first, std::size_t second) const {
    std::string needed = output_;
    for (std::size_t i = 0; i < rest.size(); ++i) {
      if (i != first && i != second) needed += sift(rest[i].letters, needed, false);
    }
    return needed;
  }

  /// A product that a tensor can hold comes first, then one that sums or matches some axis, then the one that adds
  /// least to what is in memory. Ties go to the left.
  std::pair<std::size_t, std::size_t> cheapest_pair(const std::vector<Lettered>& rest) const {
    std::array<int, 128> uses{};
    for (const Lettered& operand : rest) {
      for (const char letter : operand.letters) ++uses[static_cast<unsigned char>(letter)];
    }
    const auto cost = [&](const Lettered& a, const Lettered& b) {
      const std::string both = sift(a.letters, b.letters, true);
      std::size_t rank = 0;
      double size = 1;
      for (const char letter : a.letters + sift(b.letters, both, false)) {
        if (!has_letter(output_, letter) &&
            uses[static_cast<unsigned char>(letter)] == (has_letter(both, letter) ? 2 : 1))
          continue;
        ++rank;
        size *= static_cast<double>(extents_.at(letter));
      }
      return std::tuple(rank > max_rank, both.empty(), size - static_cast<double>(a.tensor.size() + b.tensor.size()));
    };
    std::pair<std::size_t, std::size_t> best{0, 1};
    auto least = cost(rest[0], rest[1]);
    for (std::size_t second = 2; second < rest.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        if (const auto own = cost(rest[first], rest[second]); own < least) {
          least = own;
          best = {first, second};
        }
      }
    }
    return best;
  }

  Lettered contract(const Lettered& a, const Lettered& b, const std::string& needed) const {
    const std::string both = sift(a.letters, b.letters, true);
    const std::string batch = sift(both, needed, true), inner = sift(both, needed, false);
    const std::string rows = sift(sift(a.letters, both, false), needed, true);
    const std::string columns = sift(sift(b.letters, both, false), needed, true);
    // Many short dot products are too small for a matrix product each.
    if (rows.empty() && columns.empty() && !batch.empty() && size_of(inner) < 256)
      return {arranged({arranged(a, batch + inner) * arranged(b, batch + inner), batch + inner}, batch), batch};
    const auto matrices = [&](const Lettered& x, const std::string& down, const std::string& across) {
      const Tensor ordered = arranged(x, batch + down + across);
      return batch.empty() ? reshaped(ordered, {size_of(down), size_of(across)})
                           : reshaped(ordered, {size_of(batch), size_of(down), size_of(across)});
    };
    const Tensor left = matrices(a, rows, inner), right = matrices(b, inner, columns);
    return {reshaped(inner.empty() ? left * right : matmul(left, right), shape_of(batch + rows + columns)),
            batch + rows + columns};
  }

  std::string_view subscripts_;
  std::vector<Lettered> operands_;
  std::map<char, std::int64_t> extents_;
  std::size_t ellipsis_axes_ = 0;
  std::string output_;
};

}  // namespace

Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands) {
  return Einsum(subscripts, operands).result();
}

}  // namespace pullback
