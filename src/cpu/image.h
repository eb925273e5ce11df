// Links object files into one block of code that runs at any address, and that is never written to.
#pragma once

#include <vector>

#include "compiler/backend.h"
#include "cpu/target.h"

namespace xlalite::cpu {

struct Image {
  struct Import {
    std::string symbol;
    std::vector<int64_t> micro_kernels = {};  // If it stands for those: where each starts, from one row on.
  };

  std::string bytes;
  std::map<std::string, int64_t> entries;  // Where each kernel starts, by the name of its object.
  std::vector<Import> imports;
  // The code calls through a table of addresses, which its loader must fill with these imports.
  std::vector<int64_t> table;
};

// The code starts after `front` bytes of zeros. `table_offset` leads from the image's start to that table.
Image link_image(const compiler::Objects& objects, const Target& target, size_t front, int64_t table_offset);

}  // namespace xlalite::cpu
