#include "base/foreign_call.h"

#include <link.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <span>
#include <thread>

#include "base/forks.h"

namespace xlalite {
namespace {

constexpr std::chrono::milliseconds kPatienceForAHalt(250);

struct CodeRange {
  bool contains(uintptr_t address) const { return address - start < bytes; }

  uintptr_t start = 0;
  uintptr_t bytes = 0;
};

// A signal's handler reads these, so they have no lock.
struct ForeignCaller {
  std::atomic<pid_t> thread = 0;  // None if the place is free.
  std::atomic<int> process = 0;   // Its `fork_depth`.
  CodeRange code;
};
// One thread compiles. The other places are for tools that compile on several.
std::array<ForeignCaller, 8> foreign_callers;

int halting_signal() { return SIGRTMAX - 2; }  // Valgrind keeps the last for itself, and QEMU the last two.

pid_t id_of_this_thread() { return static_cast<pid_t>(syscall(SYS_gettid)); }

// The segment of a loaded file that has this address.
CodeRange code_around(const void* function) {
  CodeRange range{reinterpret_cast<uintptr_t>(function), 0};
  const auto visit = [](dl_phdr_info* file, size_t /*size*/, void* result) {
    CodeRange& found = *static_cast<CodeRange*>(result);
    for (const ElfW(Phdr) & part : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
      const CodeRange segment{file->dlpi_addr + part.p_vaddr, part.p_memsz};
      if (part.p_type == PT_LOAD && segment.contains(found.start)) found = segment;
    }
    return found.bytes > 0 ? 1 : 0;
  };
  dl_iterate_phdr(visit, &range);
  return range;
}

void halt_if_in_foreign_code(int /*signal*/, siginfo_t* info, void* context) {
  const mcontext_t& registers = static_cast<const ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  const auto address = static_cast<uintptr_t>(registers.gregs[REG_RIP]);
#else
  const auto address = static_cast<uintptr_t>(registers.pc);
#endif
  for (ForeignCaller& caller : foreign_callers) {
    if (info->si_value.sival_ptr != &caller || !caller.code.contains(address)) continue;
    caller.thread = 0;
    for (;;) pause();
  }
}

// A timer interrupts the thread again and again, until it meets it in the library's code. A thread that gets no core
// meanwhile finds the signal waiting when it does.
void halt(ForeignCaller& caller) {
  constexpr timespec kInterval = {0, 50'000};
  const pid_t thread = caller.thread;
  if (thread == 0 || caller.process != fork_depth()) return;
  struct sigaction action = {};
  action.sa_sigaction = halt_if_in_foreign_code;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = halting_signal();
  event.sigev_value.sival_ptr = &caller;
  event._sigev_un._tid = thread;
  const itimerspec times = {kInterval, kInterval};
  // Before glibc 2.34, the functions for timers need another library.
  int timer = 0;
  if (sigaction(event.sigev_signo, &action, nullptr) != 0 ||
      syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0)
    return;
  syscall(SYS_timer_settime, timer, 0, &times, nullptr);
  const auto end = std::chrono::steady_clock::now() + kPatienceForAHalt;
  while (caller.thread == thread && std::chrono::steady_clock::now() < end)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  // Later handlers need not wait for it again.
  caller.process = -1;
}

}  // namespace

ForeignCall::ForeignCall(const void* function) {
  halt_first_at_exit();
  const CodeRange code = code_around(function);
  for (ForeignCaller& caller : foreign_callers) {
    if (pid_t none = 0; !caller.thread.compare_exchange_strong(none, id_of_this_thread())) continue;
    caller.code = code;
    caller.process = fork_depth();
    // The thread has the mask of the one that made it, and servers block signals on most of theirs.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, halting_signal());
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    return;
  }
}

ForeignCall::~ForeignCall() {
  for (ForeignCaller& caller : foreign_callers) {
    if (caller.thread == id_of_this_thread()) caller.thread = 0;
  }
}

// The last handler to be added runs first, even if `exit` has begun.
void ForeignCall::halt_first_at_exit() {
  const auto halt_all = [](int /*status*/, void* /*nothing*/) {
    for (ForeignCaller& caller : foreign_callers) halt(caller);
  };
  on_exit(halt_all, nullptr);
}

}  // namespace xlalite
