// What each function of a script has done, for `xlalite run --report`. Unlike a trial's record, it changes no decision.
#pragma once

#include <atomic>
#include <chrono>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

namespace xlalite::bridge {
struct Outcome;
}
namespace xlalite::graph {
struct Graph;
}

namespace xlalite::plugin {

// How often something has happened, and how long that took. Any number of threads may add to one.
struct Tally {
  using Time = std::chrono::steady_clock::time_point;

  // Asks the clock only if somebody is counting.
  static Time start_if(bool is_counted) { return is_counted ? std::chrono::steady_clock::now() : Time(); }
  void add(int64_t taken) {
    count.fetch_add(1, std::memory_order_relaxed);
    nanoseconds.fetch_add(taken, std::memory_order_relaxed);
  }
  void add_since(Time start) { add(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count()); }

  std::atomic<int64_t> count = 0;
  std::atomic<int64_t> nanoseconds = 0;
};

// That of one traced function. It lasts as long as the process.
struct Usage {
  Tally direct_calls;
  Tally warm_starts;
  // Each run of one of its clusters is in one of these three.
  Tally runs_with_code;
  Tally runs_before_code;
  Tally runs_handed_back;
  Tally steps_in_tensorflow;  // Within the runs with code.
};

// Until this is called, the functions below keep nothing, and return null.
void keep_usage();

Usage* usage_of_function(const std::string& function);
Usage* usage_of_cluster(const std::string& cluster);
Tally* usage_of_host_call(const std::string& cluster, const std::string& path, const std::string& op,
                          const std::string& reason);

void note_graph_in_usage(const std::string& function, const graph::Graph& graph, const bridge::Outcome& outcome,
                         std::span<const std::string> clusters);
void note_cluster_in_usage(const std::string& function, const std::string& cluster);

// By the names of the functions. It has that one, or all if the name is empty.
nlohmann::json usage_as_json(const std::string& function);

}  // namespace xlalite::plugin
