// Prints how fast all cores together read memory, which bounds the speed of generating text.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

using Line = uint64_t __attribute__((vector_size(64), aligned(8)));
constexpr size_t kWordsOfALine = sizeof(Line) / sizeof(uint64_t);

// Processors prefetch further for several streams than for one.
uint64_t read(const uint64_t* words, size_t count, size_t streams) {
  const size_t each = count / streams / kWordsOfALine * kWordsOfALine;
  Line total = {};
  for (size_t at = 0; at < each; at += kWordsOfALine) {
    for (size_t stream = 0; stream < streams; ++stream)
      total += *reinterpret_cast<const Line*>(words + stream * each + at);
  }
  uint64_t sum = 0;
  for (size_t word = 0; word < kWordsOfALine; ++word) sum += total[word];
  return sum;
}

}  // namespace

int main() {
  constexpr size_t kBytes = 1'000'000'000;
  constexpr int kRounds = 11;
  const std::vector<uint64_t> words(kBytes / sizeof(uint64_t), 1);
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const size_t share = words.size() / cores;
  double best = 0;
  for (const size_t streams : {1, 2, 4, 8}) {
    std::vector<double> rates;
    for (int round = 0; round < kRounds; ++round) {
      std::vector<uint64_t> counts(cores);
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::jthread> threads;
      for (size_t core = 0; core < cores; ++core)
        threads.emplace_back([&, core] { counts[core] = read(&words[core * share], share, streams); });
      threads.clear();
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      rates.push_back(static_cast<double>(counts[0] * cores * sizeof(uint64_t)) / seconds.count());
    }
    std::ranges::sort(rates);
    best = std::max(best, rates[kRounds / 2]);
  }
  std::printf("%.1f GB a second on %zu cores\n", best / 1e9, cores);
}
