#include "jit/cached_programs.h"

#include "compiler/serialize.h"

namespace xlalite::jit {
namespace {

constexpr size_t kPlaces = 8;  // For each generality: twice the programs that one process makes.

}  // namespace

CachedPrograms::CachedPrograms(EntryStore& cache, const Hash& source, const compiler::Options& options,
                               ops::Generality generality, std::span<const ir::Example> examples)
    : cache_(cache),
      backend_(options.backend),
      key_(Hash::of(source, options.folds_constants, options.rounds_products, backend_)),
      generality_(generality),
      examples_(examples),
      origin_(Hash::of(generality)) {
  for (const ir::Example& example : examples) origin_.add(example.dims);
}

// A program that is less general than wanted would take the place of the one that later calls need.
std::optional<runtime::CompiledProgram> CachedPrograms::find(bool is_deterministic) const {
  using enum ops::Generality;
  for (const ops::Generality generality : {kFixedSizes, kOpenSizes, kAnySizes}) {
    if (generality < generality_) continue;
    if (std::optional<runtime::CompiledProgram> program = find_among(generality, is_deterministic)) return program;
  }
  return std::nullopt;
}

std::optional<runtime::CompiledProgram> CachedPrograms::find_among(ops::Generality generality,
                                                                   bool is_deterministic) const {
  for (size_t place = 0; place < kPlaces; ++place) {
    const Hash key = Hash::of(key_, generality, place);
    try {
      const std::optional<std::string> bytes = cache_.read(key);
      if (!bytes) continue;
      compiler::CacheEntry entry = compiler::decode(*bytes);
      if (!entry.signature.guards.admit(examples_) || (is_deterministic && entry.origin != origin_)) continue;
      cache_.touch(key);
      return runtime::CompiledProgram{std::move(entry.signature),
                                      backend_.load(std::move(entry.layout), entry.objects)};
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an entry that does not load is a miss.
    }
  }
  return std::nullopt;
}

void CachedPrograms::add(const runtime::CompiledProgram& program) const {
  size_t place = 0;
  while (place < kPlaces && cache_.read(Hash::of(key_, generality_, place))) ++place;
  if (place == kPlaces) place = Hash::Bucket()(origin_) % kPlaces;
  cache_.write(Hash::of(key_, generality_, place),
               compiler::encode({origin_, program, program.executable.layout, backend_.save(program.executable)}));
}

}  // namespace xlalite::jit
