// The device's real ceiling for bandwidth, and the aids to timing.

#include "nanoseconds.cuh"

constexpr int kThreads = 256;

// Each thread has all its loads in flight before its first store.
extern "C" __global__ __launch_bounds__(kThreads) void copy(const uint4* __restrict__ from, uint4* __restrict__ to, int64_t chunks) {
  constexpr int kPerThread = 4;
  const int64_t first = int64_t(blockIdx.x) * kPerThread * kThreads + threadIdx.x;
  uint4 loaded[kPerThread] = {};
#pragma unroll
  for (int i = 0; i < kPerThread; i++) {
    if (first + i * kThreads < chunks) loaded[i] = from[first + i * kThreads];
  }
#pragma unroll
  for (int i = 0; i < kPerThread; i++) {
    if (first + i * kThreads < chunks) to[first + i * kThreads] = loaded[i];
  }
}

// Pulls a buffer through L2. Its words are all even, so the store never
// happens; it is there so that the load cannot be optimized away.
extern "C" __global__ __launch_bounds__(kThreads) void flush_l2(uint4* buffer, int64_t chunks) {
  const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (i >= chunks) return;
  const uint4 x = __ldcg(buffer + i);
  if ((x.x | x.y | x.z | x.w) & 1) buffer[i].x = 0;
}

extern "C" __global__ void spin(uint64_t duration) {
  const uint64_t start = nanoseconds();
  while (nanoseconds() - start < duration) {}
}

// Each block notes its SM, that SM's count of cycles, and the time.
extern "C" __global__ void stamp(uint64_t (*stamps)[3], int first) {
  uint32_t sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  const uint64_t time = nanoseconds(), cycles = clock64();
  uint64_t* own = stamps[first + blockIdx.x];
  own[0] = sm, own[1] = cycles, own[2] = time;
}

extern "C" __global__ void empty() {}
