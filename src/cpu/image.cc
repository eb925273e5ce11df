#include "cpu/image.h"

#include <cstring>
#include <deque>

#include "cpu/micro_kernel.h"
#include "cpu/resolver.h"
#include "runtime/imports.h"
#include "runtime/pool.h"

namespace xlalite::cpu {
namespace {

// Only distances count, and some are negative.
constexpr uint64_t kImageAddress = uint64_t{1} << 32;

// Position-independent code has whole addresses only in its table of imports.
class Sections : public llvm::RuntimeDyld::MemoryManager {
 public:
  struct Section {
    std::vector<uint8_t> bytes;
    bool is_table;
    size_t place = 0;  // In the image, or in its table.
  };

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/, llvm::StringRef name) override {
    ensure(alignment <= runtime::kAlignment, "a section must be aligned to {} bytes", alignment);
    return all.emplace_back(std::vector<uint8_t>(size), name == ".got").bytes.data();
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id, llvm::StringRef name,
                               bool /*read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }
  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string* /*error*/) override { return false; }

  std::deque<Section> all;
};

// Counted from 1, since LLVM takes 0 for a missing symbol.
uint64_t number_of(const std::string& symbol, std::vector<Image::Import>& imports) {
  const auto place = std::ranges::find(imports, symbol, &Image::Import::symbol) - imports.begin();
  if (place == std::ssize(imports)) imports.push_back({symbol});
  return place + 1;
}

// Returns where each symbol of the object starts.
std::map<std::string, int64_t> add_object(const std::string& object, int64_t table_offset, Image& image) {
  Sections sections;
  Resolver resolver([&](const std::string& name) {
    if (!runtime::tile_shape_named(name)) runtime::function_named(name);
    return number_of(name, image.imports);
  });
  llvm::RuntimeDyld loader(sections, resolver);
  link_with(loader, object, [&] {
    for (auto& [bytes, is_table, place] : sections.all) {
      place = is_table ? image.table.size() * sizeof(int64_t) : runtime::aligned(image.bytes.size());
      is_table ? image.table.resize((place + bytes.size()) / sizeof(int64_t))
               : image.bytes.resize(place + bytes.size());
      loader.mapSectionAddress(bytes.data(), kImageAddress + place + (is_table ? table_offset : 0));
    }
  });
  for (const auto& [bytes, is_table, place] : sections.all)
    std::ranges::copy(bytes, (is_table ? reinterpret_cast<char*>(image.table.data()) : image.bytes.data()) + place);
  std::map<std::string, int64_t> symbols;
  for (const auto& [name, symbol] : loader.getSymbolTable())
    symbols[name.str()] = static_cast<int64_t>(symbol.getAddress() - kImageAddress);
  return symbols;
}

}  // namespace

Image link_image(const compiler::Objects& objects, const Target& target, size_t front, int64_t table_offset) {
  Image image{std::string(front, '\0'), {}, {}, {}};
  for (const auto& [name, object] : objects) {
    const std::map<std::string, int64_t> symbols = add_object(object, table_offset, image);
    const std::optional<runtime::TileShape> shape = runtime::tile_shape_named(name);
    if (!shape) {
      image.entries[name] = symbols.at(kEntry);
      continue;
    }
    const uint64_t number = number_of(name, image.imports);
    for (const std::string& function : micro_kernel_names(*shape, target.machine))
      image.imports[number - 1].micro_kernels.push_back(symbols.at(function));
  }
  for (int64_t& number : image.table) --number;
  return image;
}

}  // namespace xlalite::cpu
