// Instructions and constants are interned, so a common subexpression is one value.
//
// Most of this file is `gather`, which makes a vector from elements that may be lanes of other vectors, places in
// memory or numbers. It works in words of 32 bits, so that floats and doubles share it. A shuffle within the halves of
// a register is cheaper than one across them, so it first brings the wanted halves together and shuffles inside those.
// Where that cannot give the order, each source is moved by itself, by a full permutation if need be, and the parts are
// blended.
#include "kernels/codegen/code.hpp"

#include <bit>
#include <cstring>

namespace pullback::kernels {
namespace {

using Value = Code::Value;
constexpr std::size_t half_words = Code::vector_words / 2;

template <class T>
std::size_t hash_of(const T& item) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : std::bit_cast<std::array<std::uint64_t, sizeof(T) / 8>>(item))
    hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15U, 29);
  return hash * 0x9E3779B97F4A7C15U >> 32;
}

/// The place of `item` in `items`, to which it is added if it is new. `table` finds the places.
template <class T>
Value interned(const T& item, std::vector<T>& items, std::vector<Value>& table) {
  const auto slot_of = [&](const T& sought) -> Value& {
    for (std::size_t slot = hash_of(sought);; ++slot) {
      Value& place = table[slot & (table.size() - 1)];
      if (place == Code::none || items[place] == sought) return place;
    }
  };
  if (2 * items.size() >= table.size()) {
    table.assign(std::max<std::size_t>(64, 4 * table.size()), Code::none);
    for (Value place = 0; place < items.size(); ++place) slot_of(items[place]) = place;
  }
  Value& place = slot_of(item);
  if (place == Code::none) {
    place = static_cast<Value>(items.size());
    items.push_back(item);
  }
  return place;
}

/// How many elements from the first on lie side by side in one vector or array.
std::size_t adjacent(std::span<const Element> elements, std::size_t step) {
  std::size_t count = 1;
  while (count < elements.size() && elements[count].kind == elements[0].kind &&
         elements[count].source == elements[0].source && elements[count].place == elements[0].place + count * step)
    ++count;
  return count;
}

Code::Words repeated(std::uint64_t bits, bool is_double) {
  Code::Words words;
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = static_cast<std::uint32_t>(bits >> (is_double ? i % 2 * 32 : 0));
  return words;
}

}  // namespace

Value Code::add(const Instruction& instruction) { return interned(instruction, instructions, known_); }

Value Code::constant(const Words& words) {
  return add({Operation::constant, false, true, 0, {interned(words, constants, known_constants_), none, none}});
}

void Code::clear() {
  known_.assign(std::min(known_.size(), std::bit_ceil(4 * instructions.size() + 64)), none);
  instructions.clear();
  effects.clear();
  last_stores.clear();
}

bool Code::is_uniform(Value value) const { return instructions[value].operation == Operation::load_one; }

/// A vector made of a half of each of two. Without `high`, only the low half counts.
Value Code::halves(Value low, unsigned low_half, Value high, unsigned high_half, bool is_wide) {
  if (low == none) {
    low = high;
    low_half = 0;
  }
  if (high == none) {
    high = low;
    high_half = 1;
  }
  if (low_half == 0 && high_half == 1)
    return low == high ? low : add({Operation::blend, false, true, 0xF0, {low, high, none}});
  return add({Operation::pick_halves,
              false,
              is_wide,
              static_cast<std::uint8_t>(low_half | (2 + high_half) << 4),
              {low, high, none}});
}

/// In each half, two words of the first and then two of the second.
Value Code::shuffled(Value first, Value second, const std::array<unsigned, 4>& words, bool is_wide) {
  if (first == second && words == std::array{0U, 1U, 2U, 3U}) return first;
  const auto pattern = static_cast<std::uint8_t>(words[0] | words[1] << 2 | words[2] << 4 | words[3] << 6);
  return add({Operation::shuffle_in_halves, false, is_wide, pattern, {first, second, none}});
}

/// For each word of a half, a vector that has it in the low half and its partner in the high half. None for a word that
/// is wanted in neither. `sources` has none for a word that is not wanted.
Code::HalfSources Code::joined_halves(const Sources& sources, const Words& places, bool is_wide) {
  HalfSources joined{};
  const auto is_in_both = [&](std::size_t i) { return sources[i] != none && sources[i + half_words] != none; };
  const auto join = [&](std::size_t i) {
    const std::size_t high = i + half_words;
    if (sources[i] == none && sources[high] == none) return none;
    return halves(sources[i], places[i] / half_words, sources[high], places[high] / half_words, is_wide);
  };
  for (std::size_t i = 0; i < half_words; ++i) {
    if (is_in_both(i)) joined[i] = join(i);
  }

  // A word that is wanted in only one half shares the vector of another if it can.
  const auto agrees = [&](std::size_t own, std::size_t other) {
    return sources[own] == none ||
           (sources[own] == sources[other] && places[own] / half_words == places[other] / half_words);
  };
  for (std::size_t i = 0; i < half_words; ++i) {
    if (is_in_both(i)) continue;
    const std::array others{i ^ 1U, i ^ 2U, i ^ 3U};
    const auto* const shared = std::ranges::find_if(others, [&](std::size_t k) {
      const bool is_made = k < i || is_in_both(k);
      return is_made && joined[k] != none && agrees(i, k) && agrees(i + half_words, k + half_words);
    });
    joined[i] = shared != others.end() ? joined[*shared] : join(i);
  }
  return joined;
}

/// A vector whose word i is word `places[i]` of `sources[i]`, for each i in the set `used`. None unless both halves
/// take their words in the same order. Its steps serve the neighbouring words too, so that gathering each column of a
/// matrix in turn comes to the usual transposition.
Value Code::by_halves(const Sources& sources, const Words& places, unsigned used, bool is_wide) {
  Sources wanted;
  for (std::size_t i = 0; i < vector_words; ++i) wanted[i] = (used >> i & 1U) != 0 ? sources[i] : none;
  std::array<unsigned, half_words> words{};
  for (unsigned i = 0; i < half_words; ++i) {
    const bool has_low = wanted[i] != none;
    const bool has_high = wanted[i + half_words] != none;
    if (has_low && has_high && places[i] % half_words != places[i + half_words] % half_words) return none;
    words[i] = i;
    if (has_high) words[i] = places[i + half_words] % half_words;
    if (has_low) words[i] = places[i] % half_words;
  }
  HalfSources joined = joined_halves(wanted, places, is_wide);
  for (const std::size_t flip : {1U, 2U, 3U}) {
    for (std::size_t i = 0; i < half_words; ++i) joined[i] = joined[i] == none ? joined[i ^ flip] : joined[i];
  }
  for (const std::size_t i : {0U, 2U}) {
    if (joined[i] == joined[i + 1]) continue;
    joined[i] = shuffled(joined[i], joined[i + 1], {words[i] & 2U, words[i] | 1U, words[i + 1] & 2U, words[i + 1] | 1U},
                         is_wide);
    words[i] &= 1U;
    words[i + 1] = 2 + (words[i + 1] & 1U);
  }
  return shuffled(joined[0], joined[2], words, is_wide);
}

/// For elements that lie apart in memory: loads the piece around each. None if that would not help.
Value Code::from_pieces(std::span<const Element> elements, std::size_t each) {
  const auto is_as_first = [&](const Element& e) {
    return e.source == elements[0].source && e.place == elements[0].place;
  };
  const auto has_piece = [&](const Element& e) { return e.kind == Element::Source::memory && e.words_around > each; };
  if (!std::ranges::all_of(elements, has_piece) || std::ranges::all_of(elements, is_as_first) ||
      adjacent(elements, 4 * each) > 1)
    return none;
  Sources sources;
  Words places{};
  for (std::size_t word = 0; word < elements.size() * each; ++word) {
    const Element& e = elements[word / each];
    sources[word] = add({Operation::load,
                         false,
                         false,
                         e.words_around,
                         {e.source, static_cast<Value>(e.place) - 4U * e.words_before, none}});
    places[word] = e.words_before + static_cast<std::uint32_t>(word % each);
  }
  return by_halves(sources, places, (1U << elements.size() * each) - 1, elements.size() * each > half_words);
}

/// For each word of a vector that is being gathered, the vector that it comes from and its place there.
struct Code::WordOrigins {
  Sources sources;  ///< None for a number.
  Words places{};
  Words numbers{};
  unsigned in_place = 0;  ///< The set of those that are where they are wanted.
  unsigned anywhere = 0;  ///< Those whose vector has them in every lane.
};

/// So many adjacent elements of memory.
Value Code::loaded(const Element& first, std::size_t run, bool is_double, bool is_wide) {
  const std::array operands{first.source, static_cast<Value>(first.place), none};
  if (run == 1) return add({Operation::load_one, is_double, is_wide, 0, operands});
  const std::size_t words = run * (is_double ? 2 : 1);
  return add({Operation::load, false, words > half_words, static_cast<std::uint8_t>(words), operands});
}

Code::WordOrigins Code::origins_of(std::span<const Element> elements, bool is_double, bool is_wide) {
  const std::size_t each = is_double ? 2 : 1;
  WordOrigins origins;
  for (std::size_t i = 0; i < elements.size();) {
    const Element& element = elements[i];
    std::size_t run = 1;
    std::size_t own_lane = 0;
    Value from = none;
    if (element.kind == Element::Source::memory) {
      run = adjacent(elements.subspan(i), 4 * each);
      from = loaded(element, run, is_double, is_wide);
    } else if (element.kind == Element::Source::lane) {
      own_lane = element.place;
      from = element.source;
    }
    const bool is_anywhere = from == none || (is_uniform(from) && instructions[from].is_wide >= is_wide);
    const std::size_t first = is_anywhere ? i : own_lane;
    const unsigned set_of_run = ((1U << run * each) - 1) << i * each;
    if (first == i) origins.in_place |= set_of_run;
    if (is_anywhere) origins.anywhere |= set_of_run;
    for (std::size_t word = 0; word < run * each; ++word) {
      origins.sources[i * each + word] = from;
      origins.places[i * each + word] = static_cast<std::uint32_t>(first * each + word);
      if (from == none) origins.numbers[i * each + word] = static_cast<std::uint32_t>(element.place >> 32 * word);
    }
    i += run;
  }
  // Spare lanes repeat the first number, so that a number is one constant whatever the count.
  for (std::size_t word = elements.size() * each; word < vector_words; ++word)
    origins.numbers[word] = origins.numbers[word % each];
  return origins;
}

Value Code::gather(std::span<const Element> elements, bool is_double) {
  const std::size_t each = is_double ? 2 : 1;
  const std::size_t count = elements.size() * each;
  const bool is_wide = count > half_words;
  if (const Value whole = from_pieces(elements, each); whole != none) return whole;
  const auto [sources, places, numbers, in_place, anywhere] = origins_of(elements, is_double, is_wide);

  const unsigned all = (1U << count) - 1;
  if (in_place != all && anywhere == 0) {
    if (const Value whole = by_halves(sources, places, all, is_wide); whole != none) return whole;
  }
  Value result = none;
  for (unsigned left = all; left != 0;) {
    const Value source = sources[static_cast<std::size_t>(std::countr_zero(left))];
    unsigned used = 0;
    for (std::size_t word = 0; word < count; ++word) used |= sources[word] == source ? 1U << word : 0;
    Value part = source;
    if (source == none) {
      part = constant(numbers);
    } else if ((used & ~in_place) != 0) {
      part = by_halves(sources, places, used, is_wide);
    }
    if (part == none) part = add({Operation::permute, false, true, 0, {constant(places), source, none}});
    result = result == none
                 ? part
                 : add({Operation::blend, false, is_wide, static_cast<std::uint8_t>(used), {result, part, none}});
    left &= ~used;
  }
  return result;
}

void Code::store(std::span<const Element> elements, bool is_double, std::uint32_t array, std::uint32_t offset,
                 bool is_last) {
  const std::size_t each = is_double ? 2 : 1;
  while (!elements.empty()) {
    std::size_t count = std::min(elements.size(), register_words / each);
    if (elements[0].kind == Element::Source::lane) count = adjacent(elements.first(count), 1);
    const auto words = static_cast<std::uint8_t>(count * each);
    const Value value = gather(elements.first(count), is_double);
    (is_last ? last_stores : effects)
        .push_back(add({Operation::store, false, words > half_words, words, {array, offset, value}}));
    elements = elements.subspan(count);
    offset += 4U * words;
  }
}

Element number_element(double value, bool is_double) {
  return {Element::Source::number, 0,
          is_double ? std::bit_cast<std::uint64_t>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value))};
}

Bundle VectorGroup::number(double value) {
  Bundle bundle{this};
  bundle.values.fill(code_.constant(repeated(number_element(value, is_double_).place, is_double_)));
  return bundle;
}

Bundle VectorGroup::apply(Operation operation, const Bundle& a, const Bundle& b, const Bundle& c, int setting) {
  Bundle result{this};
  for (std::size_t v = 0; v < vectors_; ++v) {
    const auto value_of = [&](const Bundle& x) { return x.group == nullptr ? Code::none : x.values[v]; };
    result.values[v] = code_.add({operation,
                                  is_double_,
                                  words_of(v) > half_words,
                                  static_cast<std::uint8_t>(setting),
                                  {value_of(a), value_of(b), value_of(c)}});
  }
  return result;
}

void VectorGroup::guard(const Bundle& mask, bool expected) {
  for (std::size_t v = 0; v < vectors_; ++v) {
    const bool is_wide = words_of(v) > half_words;
    Code::Words in_use{};
    std::fill_n(in_use.begin(), words_of(v), UINT32_MAX);
    Value faults = mask.values[v];
    if (expected || words_of(v) != Code::register_words) {
      const Operation select = expected ? Operation::and_not : Operation::bit_and;
      faults = code_.add({select, false, is_wide, 0, {faults, code_.constant(in_use), Code::none}});
    }
    code_.effects.push_back(code_.add({Operation::refuse_any, false, true, 0, {faults, Code::none, Code::none}}));
  }
}

// x − x has no bit set unless it is NaN.
void VectorGroup::guard_finite(const Bundle& x) { guard(write(Operation::subtract, x, x), false); }

void VectorGroup::append_to(Elements& results, const Bundle& bundle) const {
  for (std::size_t v = 0; v < vectors_; ++v) {
    for (std::size_t lane = 0; lane < lanes_[v]; ++lane)
      results.push_back({Element::Source::lane, bundle.values[v], lane});
  }
}

Bundle write(Operation operation, const Bundle& a, const Bundle& b, const Bundle& c, int setting) {
  return a.group->apply(operation, a, b, c, setting);
}

Bundle write_number(const Bundle& like, double number) { return like.group->number(number); }

void write_guard(const Bundle& mask, bool expected) { mask.group->guard(mask, expected); }

void for_each_group(Code& code, bool is_double, std::span<const Elements> operands, Body<std::span<Bundle>> body) {
  const auto is_computed = [](const Elements& x) {
    return x.size() > 1 && x[0].kind == Element::Source::lane && adjacent(std::span(x).first(2), 1) == 2;
  };
  const auto found = std::ranges::find_if(operands, is_computed);
  const std::size_t most = VectorGroup::most_lanes(is_double);
  const auto lanes_from = [&](std::size_t first) {
    if (found == operands.end()) return most;
    const std::span<const Element> rest = std::span(*found).subspan(first);
    std::size_t count = 0;
    while (count < rest.size()) {
      const std::size_t run = rest[count].kind == Element::Source::lane ? adjacent(rest.subspan(count), 1) : 1;
      if (count + run > most) break;
      count += run;
    }
    return count;
  };
  detail::PoolVector<Bundle> bundles(operands.size());
  VectorGroup::for_each(code, is_double, operands[0].size(), 3, lanes_from, [&](VectorGroup& group) {
    for (std::size_t i = 0; i < operands.size(); ++i)
      bundles[i] = group.read([&](std::size_t at) { return operands[i][at]; });
    body(bundles);
  });
}

}  // namespace pullback::kernels
