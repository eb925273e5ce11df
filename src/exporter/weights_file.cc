#include "exporter/weights_file.h"

#include "model/hashes.h"

namespace xlalite::exporter {

void write_weights_file(const Request& request, const std::string& path, const Hash& code, model::Contents& contents) {
  std::vector<std::string_view> elements;
  std::vector<model::Weight*> parts;
  const auto add = [&](model::Weight& part, const ir::Argument& tensor) {
    part = {tensor.type, {tensor.dims.begin(), tensor.dims.end()}, 0};
    parts.push_back(&part);
    elements.emplace_back(static_cast<const char*>(tensor.data), element_count(tensor.dims) * size_of(tensor.type));
  };
  const auto add_vector = [&](model::Weight& part, DType type, const auto& items) {
    add(part, {type, Dims{std::ssize(items)}, items.data()});
  };

  contents.weights.resize(request.weights.size());
  for (size_t place = 0; const ir::Argument& weight : request.weights) add(contents.weights[place++], weight);

  std::vector<std::vector<model::Slot>> slots(request.tables.size());
  contents.tables.resize(request.tables.size());
  for (size_t place = 0; place < request.tables.size(); ++place) {
    const LookupTable& table = request.tables[place];
    const auto* keys = static_cast<const int64_t*>(table.keys.data);
    slots[place] =
        model::slots_for(element_count(table.keys.dims), [&](size_t key) { return model::fingerprint_of(keys[key]); });
    add(contents.tables[place].keys, table.keys);
    add(contents.tables[place].values, table.values);
    add_vector(contents.tables[place].slots, DType::kU32, slots[place]);
  }

  std::string bytes;
  std::vector<uint64_t> ends;
  for (const std::string_view one : request.strings.own()) ends.push_back(bytes.append(one).size());
  add_vector(contents.strings.bytes, DType::kU8, bytes);
  add_vector(contents.strings.ends, DType::kU64, ends);
  add_vector(contents.strings.slots, DType::kU32, request.strings.own_slots());

  std::vector<uint64_t> offsets;
  contents.weights_header = model::write_weights(path, elements, code, offsets);
  for (size_t place = 0; model::Weight * part : parts) part->offset = offsets[place++];
}

}  // namespace xlalite::exporter
