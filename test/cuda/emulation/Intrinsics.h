// What a kernel calls, on the host, in place of the GPU's special registers and
// instructions. Each function may be called only from within launch().
#pragma once

#include <cstdint>

extern "C" {

/// `axis` is 0, 1 or 2, for x, y or z.
int32_t emulatedThreadId(int32_t axis);
int32_t emulatedBlockId(int32_t axis);
int32_t emulatedBlockDim(int32_t axis);
int32_t emulatedGridDim(int32_t axis);

/// bar.sync 0. All threads of the block must reach the same call.
void emulatedBarrier();

/// shfl.sync.bfly and shfl.sync.idx over a whole warp: the value of the lane
/// `own ^ laneMask`, or of `lane`. All 32 lanes must reach the same call.
uint32_t emulatedShuffleXor(uint32_t value, int32_t laneMask);
uint32_t emulatedShuffleIndex(uint32_t value, int32_t lane);

/// The `sharedBytes` given to launch(), aligned to 16 bytes. Each block finds
/// them filled with NaN. An unreadable page follows them.
void *emulatedSharedMemory();
}
