// What an export puts into its library, beside the machine code.
#pragma once

#include "model/served.h"
#include "model/weights.h"
#include "runtime/compiled_program.h"
#include "runtime/multiply.h"

namespace xlalite::model {

// The exporter puts a model's name in the place of this, in each symbol and in the library's own name.
#define XLALITE_PADDED(suffix) xlalite_leaves_this_room_in_each_symbol_for_the_name_of_a_model_##suffix
inline constexpr std::string_view kRoomForName = "xlalite_leaves_this_room_in_each_symbol_for_the_name_of_a_model";
inline constexpr const char* kImageSection = ".xlalite";
inline constexpr size_t kMostImports = 1 << 16;

// The start of that section. Offsets count from here.
struct ImageHeader {
  int64_t table_offset;  // Of the table of imports. The library has this before any export.
  int64_t contents_offset;
  int64_t contents_bytes;
};

struct Port {
  std::string name;
  DType type;
  std::optional<Dims> dims;    // With -1 for an open size. Only a result can have an open rank.
  bool holds_strings = false;  // Its type is then that of their ids.
};

struct Weight {
  DType type;
  Dims dims;
  uint64_t offset;  // In the file.
};

// A weight that calls write. The file has its first value.
struct StateVariable {
  std::string name;
  int weight = 0;
  bool needs_seeds = false;  // It is the stream of a random op that has none, and starts anywhere.
};

// The parts of a Table, and of the ConstantStrings.
struct StoredTable {
  Weight keys;
  Weight values;
  Weight slots;
};
struct StoredStrings {
  Weight bytes;
  Weight ends;
  Weight slots;
};

// Its arguments are the inputs, and then the weights. Its guards look only at the inputs.
struct StoredProgram {
  runtime::Signature signature;
  runtime::ProgramLayout layout;
  std::vector<int64_t> entries;  // For each kernel that has an object file.
};

struct Import {
  std::string symbol;
  std::vector<int64_t> micro_kernels;
};

struct Contents {
  std::string level;                    // Of x86-64.
  std::vector<std::string> extensions;  // That the code needs, as LLVM names them.
  ir::Machine machine;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Weight> weights = {};
  WeightsHeader weights_header = {};
  std::vector<StoredProgram> programs = {};  // The first that fits is the best.
  // The guards of the general programs, and of the ways that fail for all sizes. They tell why a call has no program.
  std::vector<ir::Guards> requirements;
  std::vector<Import> imports = {};
  std::vector<int64_t> table;  // Places in `imports`.
  std::vector<StateVariable> state = {};
  std::vector<ServedOp> served = {};  // By the ids of the host calls.
  std::vector<StoredTable> tables = {};
  StoredStrings strings = {};
};

std::string encode(Contents& contents);
Contents decode(std::string_view bytes);

}  // namespace xlalite::model
