// The emulation must catch the mistakes that it is trusted to catch.
#include "test/cuda/emulation/HostCuda.h"

#include <gtest/gtest.h>

#include <set>

namespace hpc::cuda {
namespace {

void runBlock(emulation::KernelFunction kernel, void *result = nullptr) {
  emulation::launch(kernel, {}, {64}, 64 * 16, &result);
}

float *sharedFloats() { return static_cast<float *>(sharedMemory()); }

TEST(Emulation, RefusesWhatIsUndefined) {
  alignas(16) static char source[32];
  for (emulation::KernelFunction kernel :
       std::initializer_list<emulation::KernelFunction>{
           [](void **) {
             if (threadIdx.x < 32)
               __syncthreads();
           },
           [](void **) {
             if (threadIdx.x < 32)
               __syncthreads();
             if (threadIdx.x >= 32)
               __syncthreads();
           },
           [](void **) {
             if (threadIdx.x != 5)
               shuffleXor(1, 1);
           },
           [](void **) {
             uint32_t registers[4];
             loadMatrices(registers, sharedFloats() + 2);
           },
           [](void **) {
             copyAsync(sharedFloats(), source + 8, true);
             commitCopies();
             awaitCopies<0>();
           },
           [](void **) { copyAsync(sharedFloats(), source, true); }})
    EXPECT_THROW(runBlock(kernel), std::runtime_error);
}

TEST(Emulation, ExposesAMissingBarrier) {
  for (int reader : {0, 63}) {
    std::set<bool> sawNan;
    for (int i = 0; i < 16; ++i) {
      std::pair<uint32_t, float> read(reader, 0);
      runBlock(
          [](void **parameters) {
            auto &[thread, value] = *static_cast<decltype(read) *>(*parameters);
            sharedFloats()[threadIdx.x] = 1;
            if (threadIdx.x == thread)
              value = sharedFloats()[63 - thread];
          },
          &read);
      sawNan.insert(std::isnan(read.second));
    }
    EXPECT_EQ(sawNan.size(), 2U);
  }
}

TEST(Emulation, CopiesArriveOnlyAtTheirWait) {
  runBlock([](void **) {
    if (threadIdx.x != 0)
      return;
    alignas(16) float source[4] = {7};
    float *shared = sharedFloats();
    shared[4] = 1;
    copyAsync(shared, source, true);
    commitCopies();
    copyAsync(shared + 4, source, false);
    commitCopies();
    awaitCopies<1>();
    EXPECT_EQ(shared[0], 7);
    EXPECT_TRUE(std::isnan(shared[4]));
    awaitCopies<0>();
    EXPECT_EQ(shared[4], 0);
  });
}

} // namespace
} // namespace hpc::cuda
