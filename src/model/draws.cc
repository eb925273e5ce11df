#include "model/draws.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "model/served.h"

namespace xlalite::model {
namespace {

// The words of Philox 4x32 with ten rounds (Salmon et al., 2011), one at a time.
class RandomWords {
 public:
  RandomWords(uint64_t key, __uint128_t counter) : key_(key), counter_(counter) {}

  // In [0, 1), from as many bits as the type's fraction has.
  template <typename Real>
  Real uniform() {
    if constexpr (std::is_same_v<Real, float>) return static_cast<float>(next() % (1 << 23)) * 0x1p-23F;
    const uint64_t high = next() % (1 << 20);
    return static_cast<Real>(static_cast<double>(high << 32 | next()) * 0x1p-52);
  }

 private:
  uint32_t next() {
    if (used_ % block_.size() == 0) renew();
    return block_[used_++ % block_.size()];
  }

  void renew() {
    const auto word = [](auto bits, int place) { return static_cast<uint32_t>(bits >> (32 * place)); };
    block_ = {word(counter_, 0), word(counter_, 1), word(counter_, 2), word(counter_, 3)};
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t first = block_[0] * uint64_t{0xd2511f53};
      const uint64_t second = block_[2] * uint64_t{0xcd9e8d57};
      block_ = {word(second, 1) ^ block_[1] ^ (word(key_, 0) + round * 0x9e3779b9), word(second, 0),
                word(first, 1) ^ block_[3] ^ (word(key_, 1) + round * 0xbb67ae85), word(first, 0)};
    }
    ++counter_;
  }

  uint64_t key_;
  __uint128_t counter_;
  std::array<uint32_t, 4> block_ = {};
  size_t used_ = 0;
};

// Each group of 16 bytes has a part of the stream to itself, from which it draws pairs by Box and Muller's transform.
template <typename Real>
void fill_with_truncated_normals(uint64_t key, __uint128_t counter, std::span<Real> numbers) {
  constexpr size_t kGroup = 16 / sizeof(Real);
  constexpr size_t kBlocksPerNumber = 64;
  for (size_t place = 0; place < numbers.size();) {
    RandomWords words(key, counter + place * kBlocksPerNumber);
    for (const size_t end = std::min(place + kGroup, numbers.size()); place < end;) {
      const Real radius = std::sqrt(-2 * std::log(std::max(words.uniform<Real>(), static_cast<Real>(1e-7))));
      const auto angle = static_cast<Real>(2 * std::numbers::pi * words.uniform<Real>());
      for (const Real normal : {std::sin(angle) * radius, std::cos(angle) * radius}) {
        if (place < end && std::abs(normal) < 2) numbers[place++] = normal;
      }
    }
  }
}

}  // namespace

void draw_truncated_normals(const runtime::Value& key, const runtime::Value& counter, const runtime::Value& result) {
  const std::span keys = elements_of<uint64_t>(key);
  const std::span halves = elements_of<uint64_t>(counter);
  if (keys.size() != 1 || halves.size() < 2) throw InvalidInput("its key must have one element, and its counter two");
  const __uint128_t whole = __uint128_t{halves[1]} << 64 | halves[0];
  result.type == DType::kF32 ? fill_with_truncated_normals(keys[0], whole, elements_of<float>(result))
                             : fill_with_truncated_normals(keys[0], whole, elements_of<double>(result));
}

// Fisher and Yates's shuffle.
void draw_permutation(const runtime::Value& words, const runtime::Value& result) {
  const std::span random = elements_of<uint32_t>(words);
  const std::span places = elements_of<int64_t>(result);
  std::iota(places.begin(), places.end(), 0);
  for (size_t place = 0; place < places.size(); ++place)
    std::swap(places[place], places[place + random[place] % (places.size() - place)]);
}

}  // namespace xlalite::model
