// From a function and its weights to a shared library and a file of weights.
#pragma once

#include "exporter/cases.h"
#include "exporter/lookups.h"

namespace xlalite::exporter {

struct Request {
  // Its arguments are the inputs, and then the weights. A weight that is a handle stands for a variable with that
  // value.
  graph::Graph function;
  std::vector<model::Port> inputs;
  std::vector<model::Port> outputs;
  std::vector<ir::Argument> weights;
  std::vector<std::vector<Dims>> usual_shapes = {};
  std::string target = "native";
  std::string name = "model";
  std::string empty_library;
  bool rounds_products = false;
  std::vector<std::string> weight_names = {};  // Of the first weights. Only those of variables matter.
  std::vector<LookupTable> tables = {};        // The weight in the place of a table's handle is any int64 scalar.
  model::Strings strings = model::Strings();   // Those whose ids the weights and the tables hold.
};

// Makes the folder only once all is compiled, and writes lib<name>.so and <name>.weights. Throws
// NeedsTensorFlow, or another Error.
void export_model(Request request, const std::string& folder);

}  // namespace xlalite::exporter
