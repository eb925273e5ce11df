// What turns the tensor IR into code for one kind of device.
#pragma once

#include "ir/program.h"
#include "rewrite/passes.h"
#include "runtime/executable.h"

namespace xlalite::compiler {

// Gets the name and the text of each stage of a compilation.
using StageObserver = std::function<void(std::string_view stage, const std::string& content)>;

struct CodeOptions {
  StageObserver on_stage = nullptr;
  std::vector<ir::Alias> alias_requests = {};
  bool is_in_loop = false;
  // As in ir::Machine.
  bool rounds_products = false;
  bool may_limit_sizes = true;
};

// Object files, by name.
using Objects = std::map<std::string, std::string>;

// Any number of threads may use one. An executable may outlive it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const ir::Machine& machine() const = 0;
  // Back ends with equal hashes load each other's code.
  virtual Hash hash() const = 0;

  runtime::Executable compile(const ir::Program& program, const CodeOptions& options = {}) const;
  runtime::Executable compile(const ir::Graph& graph, const CodeOptions& options = {}) const {
    return compile(ir::Program{graph}, options);
  }
  virtual Objects save(const runtime::Executable& executable) const = 0;
  virtual runtime::Executable load(runtime::ProgramLayout layout, const Objects& objects) const = 0;

 private:
  // The layout gets no descriptions, and its kernels keep their bodies.
  virtual runtime::Executable generate(const ir::Program& program, const CodeOptions& options,
                                       const rewrite::Trace& trace) const = 0;
};

}  // namespace xlalite::compiler
