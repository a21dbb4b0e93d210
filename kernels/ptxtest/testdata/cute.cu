// C = A·Bᵀ on wgmma, in each of CuTe's layouts of shared memory. CuTe places the
// elements and makes the descriptors, and the tiles are filled by ordinary stores.
#include <cute/tensor.hpp>
#include <cutlass/arch/reg_reconfig.h>
#include <cutlass/pipeline/sm90_pipeline.hpp>

using namespace cute;

// kN spans two swizzles of 128 bytes, so that both offsets of a descriptor matter.
constexpr int kM = 64, kN = 128, kK = 64;

template <class T, class Atom, class MMA> __device__ void multiply(const T* a, const T* b, float* c) {
  extern __shared__ __align__(1024) char tiles[];
  T* start = reinterpret_cast<T*>(tiles);
  Tensor left = make_tensor(make_smem_ptr(start), tile_to_shape(Atom{}, Shape<Int<kM>, Int<kK>>{}));
  Tensor right = make_tensor(make_smem_ptr(start + kM * kK), tile_to_shape(Atom{}, Shape<Int<kN>, Int<kK>>{}));
#pragma unroll 1
  for (int i = threadIdx.x; i < kN * kK; i += blockDim.x) {
    if (i < kM * kK) left(i / kK, i % kK) = a[i];
    right(i / kK, i % kK) = b[i];
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  auto mma = make_tiled_mma(MMA{});
  auto own = mma.get_slice(threadIdx.x);
  Tensor out = own.partition_C(make_tensor(make_gmem_ptr(c), Layout<Shape<Int<kM>, Int<kN>>, Stride<Int<kN>, _1>>{}));
  Tensor sums = own.make_fragment_C(out);
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, own.make_fragment_A(own.partition_A(left)), own.make_fragment_B(own.partition_B(right)), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
#pragma unroll
  for (int i = 0; i < size(sums); i++) out(i) = sums(i);
}

#define KERNEL(name, T, layout, ...)                                                \
  extern "C" __global__ void name##_##layout(const T* a, const T* b, float* c) {    \
    multiply<T, GMMA::Layout_##layout##_Atom<T>, __VA_ARGS__>(a, b, c);             \
  }
#define FP16(m, swizzle) \
  KERNEL(fp16, half_t, m##_##swizzle, SM90_64x128x16_F32F16F16_SS<GMMA::Major::m, GMMA::Major::m>)

FP16(K, INTER) FP16(K, SW32) FP16(K, SW64) FP16(K, SW128)
FP16(MN, INTER) FP16(MN, SW32) FP16(MN, SW64) FP16(MN, SW128)
KERNEL(bf16, bfloat16_t, MN_SW128, SM90_64x128x16_F32BF16BF16_SS<GMMA::Major::MN, GMMA::Major::MN>)
KERNEL(fp8, float_e4m3_t, K_SW64, SM90_64x128x32_F32E4M3E4M3_SS_TN<>)

// The same product over a longer k, in CUTLASS's pipeline: one warp group fills
// two stages by TMA, and another multiplies.
extern "C" __global__ __launch_bounds__(256, 1) void pipeline(
    const __grid_constant__ TmaDescriptor a, const __grid_constant__ TmaDescriptor b, float* c, int steps) {
  using namespace cutlass::arch;
  using State = cutlass::PipelineState<2>;
  struct Stages { half_t left[2][kM * kK], right[2][kN * kK]; uint64_t full[2], empty[2]; };
  extern __shared__ __align__(1024) char tiles[];
  Stages& s = *reinterpret_cast<Stages*>(tiles);
  if (threadIdx.x < 2) {
    ClusterBarrier::init(&s.full[threadIdx.x], 1);
    ClusterBarrier::init(&s.empty[threadIdx.x], 128);
    fence_barrier_init();
  }
  __syncthreads();

  if (threadIdx.x >= 128) {
    warpgroup_reg_dealloc<40>();
    if (threadIdx.x >= 160 || !elect_one_sync()) return;
    State at = cutlass::make_producer_start_state<cutlass::PipelineTmaAsync<2>>();
    for (int step = 0; step < steps; step++, ++at) {
      ClusterBarrier::wait(&s.empty[at.index()], at.phase());
      ClusterTransactionBarrier::arrive_and_expect_tx(&s.full[at.index()], sizeof s.left[0] + sizeof s.right[0]);
      SM90_TMA_LOAD_2D::copy(&a, &s.full[at.index()], 0, s.left[at.index()], step * kK, 0);
      SM90_TMA_LOAD_2D::copy(&b, &s.full[at.index()], 0, s.right[at.index()], step * kK, 0);
    }
    return;
  }
  using Atom = GMMA::Layout_K_SW128_Atom<half_t>;
  auto mma = make_tiled_mma(SM90_64x128x16_F32F16F16_SS<GMMA::Major::K, GMMA::Major::K>{});
  auto own = mma.get_slice(threadIdx.x);
  Tensor out = own.partition_C(make_tensor(make_gmem_ptr(c), Layout<Shape<Int<kM>, Int<kN>>, Stride<Int<kN>, _1>>{}));
  Tensor sums = own.make_fragment_C(out);
  clear(sums);
  State at;
  for (int step = 0; step < steps; step++, ++at) {
    Tensor left = make_tensor(make_smem_ptr(&s.left[at.index()][0]), tile_to_shape(Atom{}, Shape<Int<kM>, Int<kK>>{}));
    Tensor right = make_tensor(make_smem_ptr(&s.right[at.index()][0]), tile_to_shape(Atom{}, Shape<Int<kN>, Int<kK>>{}));
    ClusterBarrier::wait(&s.full[at.index()], at.phase());
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
    gemm(mma, own.make_fragment_A(own.partition_A(left)), own.make_fragment_B(own.partition_B(right)), sums);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    ClusterBarrier::arrive(&s.empty[at.index()]);
  }
#pragma unroll
  for (int i = 0; i < size(sums); i++) out(i) = sums(i);
}
