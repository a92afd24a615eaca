// Stacks that take turns on one host thread. swapcontext would make a system
// call at each switch, and a warp instruction takes 64 switches.
#pragma once

#include <cstddef>

namespace hpc::emulation {

/// Readable memory between two unreadable pages. It is never released.
std::byte *mapBetweenGuards(size_t bytes);

/// Where a suspended fiber goes on.
using Continuation = void *;

/// A fiber that starts in `entry`, which must not return. `stackEnd` is aligned
/// to 16 bytes.
Continuation startFiber(std::byte *stackEnd, void (*entry)());

/// Suspends the caller into `saved`.
extern "C" void switchFiber(Continuation *saved, Continuation next);

} // namespace hpc::emulation
