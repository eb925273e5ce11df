#include "model/contents.h"

#include "runtime/archive.h"

namespace xlalite::model {

XLALITE_FIELDS(Port, name, type, dims, holds_strings)
XLALITE_FIELDS(Weight, type, dims, offset)
XLALITE_FIELDS(StateVariable, name, weight, needs_seeds)
XLALITE_FIELDS(ServedOp, kind, type, numbers, text, name)
XLALITE_FIELDS(StoredTable, keys, values, slots)
XLALITE_FIELDS(StoredStrings, bytes, ends, slots)
XLALITE_FIELDS(WeightsHeader, magic, version, bytes, checksum, code)
XLALITE_FIELDS(StoredProgram, signature, layout, entries)
XLALITE_FIELDS(Import, symbol, micro_kernels)
XLALITE_FIELDS(Contents, level, extensions, machine, inputs, outputs, weights, weights_header, programs, requirements,
               imports, table, state, served, tables, strings)

std::string encode(Contents& contents) { return runtime::encoded(contents); }
Contents decode(std::string_view bytes) { return runtime::Reader(bytes).read<Contents>(); }

}  // namespace xlalite::model
