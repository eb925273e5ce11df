// The C functions of xlalite.export.
#include "exporter/export.h"

#include <nlohmann/json.hpp>

#include "base/checkpoint.h"
#include "tensorflow/api/functions.h"
#include "tensorflow/process.h"
#include "tensorflow/rewrite/capture.h"

namespace xlalite::plugin {
namespace {

tf::DataType type_in(const nlohmann::json& tensor) { return tensor.at("type").get<tf::DataType>(); }

template <typename T>
const T* address_in(const nlohmann::json& tensor, const char* key) {
  return std::bit_cast<const T*>(tensor.at(key).get<uintptr_t>());
}

std::vector<model::Port> ports_in(const nlohmann::json& list) {
  std::vector<model::Port> ports;
  for (const nlohmann::json& port : list) {
    const nlohmann::json& dims = port.at("shape");
    ports.push_back({port.at("name"), exported_type(type_in(port)),
                     dims.is_null() ? std::optional<Dims>() : dims.get<Dims>(), type_in(port) == tf::DT_STRING});
  }
  return ports;
}

// Gives tensors as an export holds them. They last as long as this does, and as the elements that they came with.
class ExportedTensors {
 public:
  explicit ExportedTensors(model::Strings& strings) : strings_(strings) {}

  // The bytes of all strings lie together, and `ends` tells where each ends.
  ir::Argument of(const nlohmann::json& tensor) {
    const Dims& dims = shapes_.emplace_back(tensor.at("shape").get<Dims>());
    const char* bytes = address_in<char>(tensor, "address");
    if (type_in(tensor) != tf::DT_STRING) return {exported_type(type_in(tensor)), dims, bytes};
    const auto* ends = address_in<int64_t>(tensor, "ends");
    return of_strings(dims, [&](int64_t place) {
      return std::string_view(bytes + (place == 0 ? 0 : ends[place - 1]), bytes + ends[place]);
    });
  }

  ir::Argument of(const tf::Tensor& tensor) {
    const Dims& dims = shapes_.emplace_back(known_dims(tensor.shape()).value());
    if (tensor.dtype() != tf::DT_STRING) return {exported_type(tensor.dtype()), dims, tensor.data()};
    return of_strings(dims, [&](int64_t place) { return std::string_view(tensor.flat<tf::tstring>()(place)); });
  }

 private:
  ir::Argument of_strings(const Dims& dims, const std::function<std::string_view(int64_t)>& string_at) {
    Dims& ids = ids_.emplace_back(element_count(dims));
    for (int64_t place = 0; place < std::ssize(ids); ++place) ids[place] = strings_.id_of(string_at(place));
    return {DType::kI64, dims, ids.data()};
  }

  model::Strings& strings_;
  std::deque<Dims> shapes_;
  std::deque<Dims> ids_;
};

void export_captured(const CapturedGraph& captured, const nlohmann::json& given, const char* empty_library,
                     const char* folder) {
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
  ExportedTensors tensors(request.strings);
  for (const nlohmann::json& weight : given.at("weights")) {
    request.weights.push_back(tensors.of(weight));
    request.weight_names.push_back(weight.at("name"));
  }
  for (const tf::Tensor& constant : captured.constants) request.weights.push_back(tensors.of(constant));
  for (const nlohmann::json& table : given.at("tables"))
    request.tables.push_back(
        {table.at("argument"), table.at("shared_name"), tensors.of(table.at("keys")), tensors.of(table.at("values"))});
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
    export_captured(*process().settings.of_function(function)->capture, nlohmann::json::parse(request), empty_library,
                    folder);
  } catch (const exporter::NeedsTensorFlow& error) {
    outcome = {{"blockers", error.blockers()}};
  } catch (const std::exception& error) {
    outcome = {{"error", error.what()}};
  }
  return json_for_caller(outcome);
}

}  // namespace xlalite::plugin
