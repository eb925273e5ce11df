// The programs of one segment in one cache. Processes or graphs that met other sizes each add their own.
#pragma once

#include "compiler/compile.h"
#include "jit/entry_store.h"

namespace xlalite::jit {

class CachedPrograms {
 public:
  // For a call like `examples` of the segment with the hash `source`, which wants a program of this generality.
  CachedPrograms(EntryStore& cache, const Hash& source, const compiler::Options& options, ops::Generality generality,
                 std::span<const ir::Example> examples);

  // With `is_deterministic`, only the program that this call would get with no cache. Others may sum in another order.
  std::optional<runtime::CompiledProgram> find(bool is_deterministic) const;
  void add(const runtime::CompiledProgram& program) const;

 private:
  std::optional<runtime::CompiledProgram> find_among(ops::Generality generality, bool is_deterministic) const;

  EntryStore& cache_;
  const compiler::Backend& backend_;
  Hash key_;
  ops::Generality generality_;
  std::span<const ir::Example> examples_;
  Hash origin_;
};

}  // namespace xlalite::jit
