#include <llvm/IR/Module.h>

#include "cpu/emitter.h"
#include "runtime/code.h"

namespace xlalite::cpu {

class Emitter::ControlEmitter {
 public:
  ControlEmitter(Emitter& emitter, const ir::Plan& plan, const std::string& name)
      : emitter_(emitter), b_(emitter.b_), plan_(plan) {
    const auto count = static_cast<int>(plan.buffers.size());
    emitter.begin_function(count + 1 + static_cast<int>(plan.slots.size()), name);
    addresses_ = emitter.buffers_;
    tags_ = emitter.buffer_tags_;
    launcher_ = addresses_[count];
    scratch_tag_ = tags_[count];
    for (int id = 0; id < count; ++id) {
      // LLVM must not reorder the accesses of buffers that share a slot.
      if (plan.buffers[id].home == ir::Buffer::Home::kTemporary && !plan.slots.empty())
        tags_[id] = tags_[count + 1 + plan.buffers[id].index];
    }
    keep_small_buffers_on_the_stack();
    iterations_ = emitter.instructions_.variable(b_.getInt64Ty());
    statements_ = emitter.instructions_.variable(b_.getInt64Ty());
    b_.CreateStore(b_.getInt64(0), iterations_);
    b_.CreateStore(b_.getInt64(0), statements_);
  }

  void run() {
    for (const ir::PlannedSet& set : plan_.sets) {
      for (const ir::Index& symbol : set.sizes.symbols) emitter_.set_symbols_.insert(symbol.as_atom()->id);
    }
    emit(plan_.control);
    report_iterations();
    set_ending(Ending::kFinished);
    b_.CreateRetVoid();
  }

 private:
  using Kind = ir::Control::Kind;
  using Ending = runtime::Launcher::Ending;

  llvm::Value* field(size_t offset) { return b_.CreateConstGEP1_64(b_.getInt8Ty(), launcher_, offset); }
  void set_ending(Ending ending) {
    b_.CreateStore(b_.getInt8(static_cast<uint8_t>(ending)), field(offsetof(runtime::Launcher, ending)));
  }

  ir::Index bytes_of(int id) const { return plan_.buffers[id].elements * size_of(plan_.buffers[id].type); }

  llvm::Value* on_stack(int64_t bytes) {
    llvm::AllocaInst* memory = emitter_.instructions_.variable(llvm::ArrayType::get(b_.getInt8Ty(), bytes));
    memory->setAlignment(llvm::Align(emitter_.target_.machine.vector_bytes));
    return memory;
  }

  // From there LLVM moves them to registers. Only this function may use them.
  void keep_small_buffers_on_the_stack() {
    constexpr int64_t kMostBytes = 256;
    constexpr int kMostBuffers = 512;
    std::vector<bool> is_shared(plan_.buffers.size(), true);
    for (const bool is_inlined : {true, false}) {
      for (const ir::Launch& launch : plan_.launches) {
        if (launch.is_inlined != is_inlined) continue;
        for (const int id : launch.buffers) is_shared[id] = !is_inlined;
      }
    }
    for (const ir::PlannedSet& set : plan_.sets) {
      if (set.source >= 0) is_shared[set.source] = true;
    }
    for (const ir::LateCopy& copy : plan_.late_copies) is_shared[copy.from] = is_shared[copy.to] = true;
    for (int id = 0, left = kMostBuffers; id < std::ssize(plan_.buffers) && left > 0; ++id) {
      const ir::Buffer& buffer = plan_.buffers[id];
      const ir::Index bytes = bytes_of(id);
      const bool is_own = buffer.home == ir::Buffer::Home::kTemporary && !buffer.is_prefilled() && !is_shared[id] &&
                          std::ranges::count(plan_.checks, id) == 0;
      if (!is_own || !bytes.is_constant() || bytes.constant_term() > kMostBytes) continue;
      addresses_[id] = on_stack(bytes.constant_term());
      tags_[id] = emitter_.buffer_tags_[id];
      --left;
    }
  }

  llvm::Value* read(int id, llvm::Type* type) {
    llvm::LoadInst* load = b_.CreateLoad(type, addresses_[id]);
    load->setMetadata(llvm::LLVMContext::MD_tbaa, tags_[id]);
    return load;
  }
  llvm::Value* is_set(int id) { return b_.CreateIsNotNull(read(id, b_.getInt8Ty())); }

  void return_unless(llvm::Value* condition, std::optional<Ending> ending = std::nullopt, int failure = -1) {
    emitter_.when(b_.CreateNot(condition), [&] {
      if (ending) set_ending(*ending);
      if (failure >= 0) b_.CreateStore(b_.getInt32(failure), field(offsetof(runtime::Launcher, failure)));
      b_.CreateRetVoid();
      b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", b_.GetInsertBlock()->getParent()));
    });
  }

  llvm::Value* add_to(llvm::Value* counter, int64_t amount) {
    llvm::Value* sum = b_.CreateAdd(b_.CreateLoad(b_.getInt64Ty(), counter), b_.getInt64(amount));
    b_.CreateStore(sum, counter);
    return sum;
  }

  void report_iterations() {
    b_.CreateStore(b_.CreateLoad(b_.getInt64Ty(), iterations_), field(offsetof(runtime::Launcher, iterations)));
  }

  void call_launcher(int64_t begin, int64_t end) {
    report_iterations();
    auto* type = llvm::FunctionType::get(b_.getInt64Ty(), {b_.getPtrTy(), b_.getInt64Ty(), b_.getInt64Ty()}, false);
    llvm::Value* function = b_.CreateLoad(b_.getPtrTy(), launcher_);
    return_unless(b_.CreateIsNotNull(b_.CreateCall(type, function, {launcher_, b_.getInt64(begin), b_.getInt64(end)})));
  }

  void inline_launch(const ir::Launch& launch) {
    emitter_.buffers_.clear();
    emitter_.buffer_tags_.clear();
    emitter_.overwritten_.clear();
    for (const int id : launch.buffers) {
      emitter_.buffers_.push_back(addresses_[id]);
      emitter_.buffer_tags_.push_back(tags_[id]);
    }
    for (const ir::Index& bytes : launch.kernel.scratch_bytes) {
      emitter_.buffers_.push_back(on_stack(bytes.constant_term()));
      emitter_.buffer_tags_.push_back(scratch_tag_);
    }
    for (const auto& [result, operand] : launch.kernel.overwrites) emitter_.overwritten_.insert(operand);
    emitter_.grid(launch.kernel, b_.getInt64(0), emitter_.index(launch.tasks));
  }

  // A loop of inlined kernels would otherwise never hear that its step is cancelled, or that its turn is over.
  void count_iteration(const ir::Control& loop) {
    const std::vector<ir::Control>& body = loop.bodies[0];
    constexpr int64_t kStatementsBetweenLooks = 4096;
    const auto is_called = [&](const ir::Control& control) {
      return control.kind == Kind::kLaunch && !plan_.launches[control.first].is_inlined;
    };
    const auto is_host_call = [](const ir::Launch& launch) { return launch.host.has_value(); };
    const int64_t look = loop.commits ? runtime::Launcher::kCommitted : 0;
    llvm::Value* done = add_to(iterations_, 1);
    if (loop.commits) b_.CreateStore(done, field(offsetof(runtime::Launcher, committed_iterations)));
    if ((loop.commits && std::ranges::any_of(plan_.launches, is_host_call)) ||
        (plan_.commits_iterations() && std::ranges::any_of(body, is_called)))
      return call_launcher(look, look);
    llvm::Value* count = add_to(statements_, std::ssize(body) + 1);
    emitter_.when(b_.CreateICmpSGE(count, b_.getInt64(kStatementsBetweenLooks)), [&] {
      b_.CreateStore(b_.getInt64(0), statements_);
      call_launcher(look, look);
    });
  }

  void emit_loop(const ir::Control& loop) {
    if (loop.commits) {
      set_ending(Ending::kInterrupted);
      call_launcher(0, 0);
    }
    const auto iteration = [&] {
      emit(loop.bodies[0]);
      count_iteration(loop);
      if (!loop.commits) return;
      llvm::Value* must_pause = b_.CreateLoad(b_.getInt8Ty(), field(offsetof(runtime::Launcher, must_pause)));
      return_unless(b_.CreateIsNull(must_pause), Ending::kPaused);
    };
    emitter_.when(is_set(loop.first), iteration, [&] { return is_set(loop.first); });
  }

  // The two may share a slot, and an output may be its input.
  void emit_copy(int from, int to) {
    const auto move = [&] { b_.CreateMemMove(addresses_[to], {}, addresses_[from], {}, emitter_.index(bytes_of(to))); };
    if (plan_.buffers[from].home != ir::Buffer::Home::kInput || plan_.buffers[to].overwrites < 0) return move();
    emitter_.when(b_.CreateICmpNE(addresses_[from], addresses_[to]), move);
  }

  void emit(const std::vector<ir::Control>& controls) {
    for (const ir::Control& control : controls) emit(control);
  }

  void emit(const ir::Control& control) {
    const int first = control.first;
    switch (control.kind) {
      case Kind::kLaunch:
        return plan_.launches[first].is_inlined ? inline_launch(plan_.launches[first])
                                                : call_launcher(first, control.second);
      case Kind::kCopy:
        if (control.late_copy >= 0) return call_launcher(runtime::Launcher::kCopy, control.late_copy);
        return first == ir::Control::kZeros ? call_launcher(runtime::Launcher::kClear, control.second)
                                            : emit_copy(first, control.second);
      case Kind::kCheck: return return_unless(is_set(first), std::nullopt, control.second);
      case Kind::kSet: return call_launcher(runtime::Launcher::kSet, control.second);
      case Kind::kWhile: return emit_loop(control);
      case Kind::kBranch: {
        llvm::Value* choice = read(first, b_.getInt32Ty());
        for (int place = 0; const std::vector<ir::Control>& body : control.bodies)
          emitter_.when(b_.CreateICmpEQ(choice, b_.getInt32(place++)), [&] { emit(body); });
      }
    }
  }

  Emitter& emitter_;
  llvm::IRBuilder<>& b_;
  const ir::Plan& plan_;
  std::vector<llvm::Value*> addresses_;
  std::vector<llvm::MDNode*> tags_;
  llvm::MDNode* scratch_tag_;
  llvm::Value* launcher_;
  llvm::Value* iterations_;
  llvm::Value* statements_;  // Since the last look.
};

void Emitter::emit(const ir::Plan& plan, const std::string& name) { ControlEmitter(*this, plan, name).run(); }

}  // namespace xlalite::cpu
