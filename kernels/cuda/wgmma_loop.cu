// Hopper's ceiling for arithmetic, which mma.sync does not reach. As in
// mma_loop.cu, the operands are random.

#include "hopper.cuh"

constexpr int kColumns = 128, kThreads = 2 * kGroupThreads;

extern "C" __global__ __launch_bounds__(kThreads, 2) void KERNEL(wgmma_loop, )(const uint4* operands, float* out, int iterations) {
  const Panels<kColumns, kPanelColumns> tile{aligned_shared_base()};
  for (int i = threadIdx.x; i < tile.kBytes / kChunkBytes; i += kThreads) shared_at<uint4>(tile.base + i * kChunkBytes) = operands[i];
  fence_async_proxy();
  __syncthreads();

  Sums<16, kColumns> sums;
  pin(sums);
#pragma unroll 1
  for (int i = 0; i < iterations; i++) {
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; step++) add_product(sums, tile.along(step), tile.along(3 - step));
    commit_products();
    wait_for_products<1>();
  }
  wait_for_products<0>();
  pin(sums);

  float total = 0;
#pragma unroll
  for (int i = 0; i < kColumns / 2; i++) total += sums.tiles[0][i / 4][i % 4];
  out[blockIdx.x * kThreads + threadIdx.x] = total;
}
