#include "exporter/export.h"

#include <cstring>
#include <filesystem>

#include "cpu/backend.h"
#include "cpu/dot_instructions.h"
#include "cpu/image.h"
#include "exporter/library_file.h"
#include "exporter/standalone.h"
#include "exporter/weights_file.h"
#include "runtime/routines.h"

namespace xlalite::exporter {
namespace {

model::StoredProgram stored(runtime::CompiledProgram program, const cpu::Image& image) {
  runtime::ProgramLayout& layout = program.executable.layout;
  std::vector<int64_t> entries;
  for (size_t kernel = 0; kernel < layout.names.size(); ++kernel) {
    if (kernel >= layout.plan.launches.size() || !runtime::has_no_object(layout.plan.launches[kernel]))
      entries.push_back(image.entries.at(to_text(layout.names[kernel])));
  }
  layout.descriptions.clear();
  for (ir::Guards::Condition& condition : program.guards.conditions) condition.failure.clear();
  std::ranges::for_each(layout.plan.failures, drop_outer_calls);
  return {program, std::move(layout), std::move(entries)};
}

// LLVM may use the instructions for integers in any kernel. Those for floats are only in the micro-kernels that ask for
// them.
std::vector<std::string> extensions_of(const cpu::Image& image, const cpu::Target& target) {
  std::vector<std::string> features;
  for (const cpu::DotInstruction& row : cpu::dot_instructions()) {
    const auto uses_it = [&](const cpu::Image::Import& import) {
      const std::optional<runtime::TileShape> shape = runtime::tile_shape_named(import.symbol);
      return shape && shape->elements == row.elements;
    };
    if (target.has(row.feature) && (is_integer(row.elements.type) || std::ranges::any_of(image.imports, uses_it)))
      features.emplace_back(row.feature);
  }
  return features;
}

}  // namespace

void export_model(Request request, const std::string& folder) {
  cpu::Target target = cpu::portable_target(request.target);
  target.machine.rounds_products = request.rounds_products;
  LibraryFile library(request.empty_library);
  Standalone standalone = make_standalone(request);
  const cpu::Backend backend(target);
  Cases cases =
      find_cases(request.function, request.inputs, request.weights, request.usual_shapes, backend, &standalone.served);

  compiler::Objects objects;
  for (const runtime::CompiledProgram& program : cases.programs) objects.merge(backend.save(program.executable));
  cpu::Image image = cpu::link_image(objects, target, sizeof(model::ImageHeader), library.table_offset());
  if (image.table.size() > model::kMostImports) throw Unsupported("the model has too many kernels");
  model::Contents contents{.level = target.cpu,
                           .extensions = extensions_of(image, target),
                           .machine = target.machine,
                           .inputs = std::move(request.inputs),
                           .outputs = std::move(request.outputs),
                           .requirements = std::move(cases.requirements),
                           .table = image.table,
                           .state = std::move(standalone.state),
                           .served = std::move(standalone.served.all)};
  for (runtime::CompiledProgram& program : cases.programs)
    contents.programs.push_back(stored(std::move(program), image));
  for (ir::Guards& guards : contents.requirements) {
    for (ir::Guards::Condition& condition : guards.conditions) drop_outer_calls(condition.failure);
  }
  for (const auto& [symbol, micro_kernels] : image.imports) contents.imports.push_back({symbol, micro_kernels});

  std::filesystem::create_directories(folder);
  write_weights_file(request, text("{}/{}.weights", folder, request.name), Hash::of(image.bytes), contents);
  const std::string encoded = model::encode(contents);
  const model::ImageHeader header{library.table_offset(), std::ssize(image.bytes), std::ssize(encoded)};
  std::memcpy(image.bytes.data(), &header, sizeof(header));
  std::move(library).write(text("{}/lib{}.so", folder, request.name), request.name, image.bytes + encoded);
}

}  // namespace xlalite::exporter
