// Takes the place of src/cpu in a build with no LLVM, which compiles for GPUs alone.
#include "cpu/jit.h"

#include "base/error.h"

namespace xlalite::cpu {
namespace {

[[noreturn]] void refuse() { throw Unsupported("this build has no back end for CPUs"); }

}  // namespace

const Target& host_target() {
  static const Target none;
  return none;
}

std::string generate(const ir::Kernel& /*kernel*/, const Target& /*target*/, Format /*format*/) { refuse(); }
std::string generate(const ir::Repetition& /*repetition*/, const Target& /*target*/, Format /*format*/) { refuse(); }

class Code::Pages {};
Code::Code(std::string object, const Target& /*target*/, const Objects& /*at_hand*/) : object_(std::move(object)) {
  refuse();
}
Code::Code(KernelFunction* routine) : function_(routine) {}
Code::~Code() = default;
std::span<const char> Code::memory() const { return object_; }

}  // namespace xlalite::cpu
