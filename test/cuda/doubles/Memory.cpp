#include "test/cuda/doubles/Memory.h"

#include "test/cuda/doubles/Machine.h"
#include "test/cuda/doubles/Streams.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

namespace hpc::doubles {
namespace {

constexpr size_t pageBytes = 4096;
/// The driver promises no more.
constexpr size_t promisedAlignment = 256;

/// It ends as near as it can to a page that always faults.
struct Allocation {
  char *pages;
  size_t pagesBytes;
  size_t bytes;
  bool onDevice;
};

std::map<const char *, Allocation> allocations;
size_t deviceBytes = 0;

size_t capacity() { return setting("HPC_DOUBLE_MEMORY", int64_t{1} << 30); }

void protectDeviceMemory(int protection) {
  for (const auto &[start, allocation] : allocations)
    if (allocation.onDevice)
      mprotect(allocation.pages, allocation.pagesBytes, protection);
}

void *allocate(size_t bytes, bool onDevice) {
  require(bytes > 0, "an allocation is empty");
  requireNoCapture("an allocation");
  note(Note::Allocation);
  size_t pagesBytes = (bytes + pageBytes - 1) / pageBytes * pageBytes;
  auto *pages =
      static_cast<char *>(mmap(nullptr, pagesBytes + pageBytes, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(pages != MAP_FAILED, "the host has too little memory");
  char *start =
      pages + (pagesBytes - bytes) / promisedAlignment * promisedAlignment;
  mprotect(pages, pagesBytes, PROT_READ | PROT_WRITE);
  if (onDevice) {
    std::memset(pages, 0xff, pagesBytes);
    mprotect(pages, pagesBytes, PROT_NONE);
    deviceBytes += bytes;
  }
  allocations[start] = {pages, pagesBytes, bytes, onDevice};
  return start;
}

CUresult release(const void *start, bool onDevice) {
  requireNoCapture("a release of memory");
  synchronizeDevice();
  auto lock = enterDriver();
  auto found = allocations.find(static_cast<const char *>(start));
  require(found != allocations.end() && found->second.onDevice == onDevice,
          "what is freed is not such an allocation");
  note(Note::Allocation);
  munmap(found->second.pages, found->second.pagesBytes + pageBytes);
  deviceBytes -= onDevice ? found->second.bytes : 0;
  allocations.erase(found);
  return CUDA_SUCCESS;
}

void *pointerTo(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

void requireOnDevice(CUdeviceptr address, size_t bytes) {
  require(isDeviceMemory({pointerTo(address), bytes}),
          "a copy or fill leaves its allocation of device memory");
}

void enqueueCopy(void *to, const void *from, size_t bytes, CUstream stream) {
  submit(stream,
         {{"a copy",
           {{from, bytes}},
           {{to, bytes}},
           [=] {
             std::memcpy(to, from, bytes);
             return true;
           }}},
         Note::Copy);
}

/// Whether the host's side of a copy is pinned.
bool isPinned(Range range, CUstream stream) {
  require(!isDeviceMemory(range), "a copy takes device memory for the host's");
  bool pinned = allocationAround(range).has_value();
  require(pinned || !isCapturing(stream), "a graph copies pageable memory");
  return pinned;
}

} // namespace

std::optional<Range> allocationAround(Range range) {
  const auto *data = static_cast<const char *>(range.data);
  auto after = allocations.upper_bound(data);
  if (after == allocations.begin())
    return std::nullopt;
  const auto &[start, allocation] = *std::prev(after);
  if (data - start + range.bytes > allocation.bytes)
    return std::nullopt;
  return Range{start, allocation.bytes};
}

bool isDeviceMemory(Range range) {
  auto lock = enterDriver();
  std::optional<Range> whole = allocationAround(range);
  return whole &&
         allocations.at(static_cast<const char *>(whole->data)).onDevice;
}

DeviceAccess::DeviceAccess() { protectDeviceMemory(PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { protectDeviceMemory(PROT_NONE); }

} // namespace hpc::doubles

using namespace hpc::doubles;

// The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  auto lock = enterDriver();
  *total = capacity();
  *free = capacity() - deviceBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  auto lock = enterDriver();
  if (deviceBytes + bytesize > capacity())
    return CUDA_ERROR_OUT_OF_MEMORY;
  *dptr = reinterpret_cast<CUdeviceptr>(allocate(bytesize, /*onDevice=*/true));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
  auto lock = enterDriver();
  *pp = allocate(bytesize, /*onDevice=*/false);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  return release(pointerTo(dptr), /*onDevice=*/true);
}

CUresult cuMemFreeHost(void *p) { return release(p, /*onDevice=*/false); }

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N,
                         CUstream hStream) {
  requireOnDevice(dstDevice, N);
  void *data = pointerTo(dstDevice);
  submit(hStream,
         {{"a fill",
           {},
           {{data, N}},
           [=] {
             std::memset(data, uc, N);
             return true;
           }}},
         Note::Copy);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream) {
  requireOnDevice(dstDevice, ByteCount);
  requireOnDevice(srcDevice, ByteCount);
  require(dstDevice + ByteCount <= srcDevice ||
              srcDevice + ByteCount <= dstDevice,
          "a copy overlaps itself");
  enqueueCopy(pointerTo(dstDevice), pointerTo(srcDevice), ByteCount, hStream);
  return CUDA_SUCCESS;
}

/// Pinned memory is read when the copy runs, and other memory at once.
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost,
                           size_t ByteCount, CUstream hStream) {
  requireOnDevice(dstDevice, ByteCount);
  void *to = pointerTo(dstDevice);
  if (isPinned({srcHost, ByteCount}, hStream)) {
    enqueueCopy(to, srcHost, ByteCount, hStream);
    return CUDA_SUCCESS;
  }
  std::string staged(static_cast<const char *>(srcHost), ByteCount);
  submit(hStream,
         {{"a copy",
           {},
           {{to, ByteCount}},
           [=] {
             staged.copy(static_cast<char *>(to), ByteCount);
             return true;
           }}},
         Note::Copy);
  return CUDA_SUCCESS;
}

/// A copy to pageable memory has ended when this returns.
CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream) {
  requireOnDevice(srcDevice, ByteCount);
  bool pinned = isPinned({dstHost, ByteCount}, hStream);
  enqueueCopy(dstHost, pointerTo(srcDevice), ByteCount, hStream);
  return pinned ? CUDA_SUCCESS : cuStreamSynchronize(hStream);
}

// NOLINTEND(readability-identifier-naming)
