// The arguments of a call, with zeros in the place of the caller's tensors. Small integers keep their values.
#pragma once

#include "ops/core/assumptions.h"
#include "runtime/value.h"

namespace xlalite::jit {

class PlaceholderArguments {
 public:
  // Keeps shapes and small integers alone.
  explicit PlaceholderArguments(std::span<const runtime::Value> arguments);

  // Allocates them. They refer to `variables`.
  std::vector<runtime::Value> values(std::deque<runtime::Variable>& variables) const;

  // Zeros may give sizes far beyond those of any real call, as in 1 / (x + 1e-9). A run that needs more is given up.
  size_t most_bytes_of_a_run() const;

 private:
  struct Sketch {
    std::optional<ir::Example> tensor = std::nullopt;
    std::optional<runtime::List> list = std::nullopt;  // With no items.
    std::vector<Sketch> items = {};
    int variable = -1;  // Its first handle.
  };

  static Sketch sketch_of(const runtime::Value& value);
  static runtime::Value value_of(const Sketch& sketch);

  static size_t bytes_of(const Sketch& sketch);

  std::vector<Sketch> sketches_;
};

}  // namespace xlalite::jit
