#include "cpu/generate.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/TypeBasedAliasAnalysis.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "cpu/emitter.h"
#include "cpu/micro_kernel.h"

namespace xlalite::cpu {

namespace {

// A back end that is not linked has no options.
void set_option(const char* name, const char* value) {
  if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name)) option->addOccurrence(0, name, value);
}

}  // namespace

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    // The emitter interleaves independent chains. This scheduler would part them again, to save registers.
    set_option("enable-misched", "false");
    // Processors reorder instructions themselves. This second scheduler takes a twentieth of LLVM's time.
    set_option("disable-post-ra", "true");
    // Strength reduction takes a third of it. The emitter's addresses already have the form that it would give them.
    set_option("disable-lsr", "true");
    // This pass would regroup the integer sums of a register tile, which then spills.
    set_option("x86-machine-combiner", "false");
    llvm::InitializeNativeTargetAsmPrinter();
    // The default handler ends the process, which is not ours. This copy of LLVM is private, so the change is too.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) { throw InternalError("LLVM: {}", reason); });
  });
}

namespace {

// Creating one takes about as long as compiling a small kernel.
llvm::TargetMachine& machine_for(const Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.triple + target.cpu + target.features];
  if (machine) return *machine;
  std::string problem;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(target.triple, problem);
  if (back_end == nullptr) throw Unsupported("no back end for {}: {}", target.triple, problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  machine.reset(back_end->createTargetMachine(target.triple, target.cpu, target.features, options, llvm::Reloc::PIC_,
                                              llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
  return *machine;
}

std::string compile(llvm::function_ref<void(llvm::Module&)> emit, const Target& target, Format format) {
  initialize_llvm();
  llvm::TargetMachine& machine = machine_for(target);
  llvm::LLVMContext context;
  llvm::Module module(kEntry, context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());
  emit(module);
  for (llvm::Function& function : module) {
    if (!target.tuned_for.empty()) function.addFnAttr("tune-cpu", target.tuned_for);
    // On Arm the linker's stub for a call holds a whole address, which an export cannot have. The table needs no stub.
    if (!target.is_x86() && function.isDeclaration() && !function.isIntrinsic())
      function.addFnAttr(llvm::Attribute::NonLazyBind);
  }
  if (!target.is_x86()) module.setRtLibUseGOT();

  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream)) throw InternalError("bad LLVM IR: {}", problems);

  // Vectors and unrolling are already there, so only clean-up runs before the back end.
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream output_stream(output);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createTypeBasedAAWrapperPass());
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createInstructionCombiningPass());
  const auto file_type =
      format == Format::kObject ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  ensure(!machine.addPassesToEmitFile(passes, output_stream, nullptr, file_type), "LLVM cannot emit for {}",
         target.triple);
  passes.run(module);
  return std::string(output);
}

}  // namespace

std::string generate(const ir::Kernel& kernel, const Target& target, Format format) {
  return compile([&](llvm::Module& module) { Emitter(module, target).emit(kernel, kEntry); }, target, format);
}

std::string generate(const ir::Plan& plan, const Target& target, Format format) {
  return compile([&](llvm::Module& module) { Emitter(module, target).emit(plan, kEntry); }, target, format);
}

std::string generate(const runtime::TileShape& shape, const Target& target, Format format) {
  return compile([&](llvm::Module& module) { emit_micro_kernels(module, shape, target); }, target, format);
}

}  // namespace xlalite::cpu
