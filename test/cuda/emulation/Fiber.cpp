#include "test/cuda/emulation/Fiber.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

// Keeps the six registers that the x86-64 System V ABI has a callee preserve.
// It leaves by a jump, as a return to another caller is always mispredicted.
asm(R"(
  .pushsection .text
  .globl switchFiber
  .hidden switchFiber
  .type switchFiber, @function
switchFiber:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

namespace hpc::emulation {

std::byte *mapBetweenGuards(size_t bytes) {
  size_t page = getpagesize();
  void *all = mmap(nullptr, bytes + 2 * page, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  std::byte *usable = static_cast<std::byte *>(all) + page;
  if (all == MAP_FAILED || mprotect(usable, bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  return usable;
}

Continuation startFiber(std::byte *stackEnd, void (*entry)()) {
  constexpr int savedRegisters = 6;
  auto *top = reinterpret_cast<void (**)()>(stackEnd);
  top[-1] = nullptr; // The return address of `entry` ends a backtrace.
  top[-2] = entry;
  return static_cast<void *>(top - 2 - savedRegisters);
}

} // namespace hpc::emulation
