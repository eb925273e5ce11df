// The C functions of xlalite.export.
#include "exporter/export.h"

#include <nlohmann/json.hpp>

#include "base/checkpoint.h"
#include "tensorflow/api/functions.h"
#include "tensorflow/process.h"
#include "tensorflow/rewrite/capture.h"

namespace xlalite::plugin {
namespace {

DType type_in(const nlohmann::json& tensor) { return dtype_of(tensor.at("type").get<tf::DataType>()); }

std::vector<model::Port> ports_in(const nlohmann::json& list) {
  std::vector<model::Port> ports;
  for (const nlohmann::json& port : list) {
    const nlohmann::json& dims = port.at("shape");
    ports.push_back({port.at("name"), type_in(port), dims.is_null() ? std::optional<Dims>() : dims.get<Dims>()});
  }
  return ports;
}

void export_captured(const CapturedGraph& captured, const nlohmann::json& given,
                                         const char* empty_library, const char* folder) {
  flags::Flags flags = process().settings.latest_flags();
  if (const nlohmann::json& precision = given.at("product_precision"); !precision.is_null())
    flags::set(flags, "product_precision", precision.get<std::string>());
  exporter::Request request{captured.function.value(),
                            ports_in(given.at("inputs")),
                            ports_in(given.at("outputs")),
                            {},
                            given.at("usual_shapes"),
                            given.at("target"),
                            given.at("name"),
                            empty_library,
                            flags.product_precision == flags::Precision::kBFloat16};
  std::deque<Dims> shapes;
  for (const nlohmann::json& weight : given.at("weights")) {
    const auto* data = std::bit_cast<const void*>(weight.at("address").get<uintptr_t>());
    request.weights.push_back({type_in(weight), shapes.emplace_back(weight.at("shape").get<Dims>()), data});
  }
  for (const tf::Tensor& constant : captured.constants)
    request.weights.push_back(
        {dtype_of(constant.dtype()), shapes.emplace_back(known_dims(constant.shape()).value()), constant.data()});
  exporter::export_model(std::move(request), folder);
}

}  // namespace

// The first call of the function fails with an AbortedError, before any op has run. No flag has a say in its graph.
XLALITE_EXPORT void xlalite_begin_capture(const char* function) {
  process().settings.set_own(
      function, {.flags = {.auto_jit = {2, 2}, .replace_xla = true}, .capture = std::make_shared<CapturedGraph>()});
}

// Returns an object: an empty one, or one with the ops that are `blockers` or with another `error`.
XLALITE_EXPORT const char* xlalite_export(const char* function, const char* request, const char* empty_library,
                                          const char* folder, const std::atomic<bool>* is_cancelled) {
  nlohmann::json outcome = nlohmann::json::object();
  try {
    const Supervision supervision([&] {
      if (*is_cancelled) throw Stopped("it was cancelled");
    });
    export_captured(*process().settings.of_function(function)->capture,
                                          nlohmann::json::parse(request), empty_library, folder);
  } catch (const exporter::NeedsTensorFlow& error) {
    outcome = {{"blockers", error.blockers()}};
  } catch (const std::exception& error) {
    outcome = {{"error", error.what()}};
  }
  return json_for_caller(outcome);
}

}  // namespace xlalite::plugin
