// Hopper's asynchronous instructions: mbarriers, TMA and wgmma.
#pragma once

#include "nanoseconds.cuh"
#include "warp.cuh"

// Four warps issue a wgmma together, for 64 rows.
constexpr int kGroupWarps = 4, kGroupThreads = kGroupWarps * kWarpSize, kGroupRows = 64;

// A barrier in shared memory. A phase ends when it has had all its arrivals, and
// all the bytes that it was told to expect.
struct MBarrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address) : "memory"); }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address), "r"(bytes) : "memory");
  }

  // Whether the latest phase of this parity is over. On a new barrier, that of 1 is.
  __device__ bool is_over(uint32_t parity) const {
    uint32_t over;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(over) : "r"(address), "r"(parity) : "memory");
    return over;
  }

  __device__ void wait(uint32_t parity) const {
    while (!is_over(parity)) {}
  }

  // Ends the whole launch with an error, rather than wait for good. The limit
  // is generous, since the clock runs on while another process has the GPU.
  __device__ void wait_or_trap(uint32_t parity) const {
    constexpr uint64_t kLimit = 4'000'000'000;
    if (is_over(parity)) return;
    for (const uint64_t start = nanoseconds(); !is_over(parity);) {
      if (nanoseconds() - start > kLimit) __trap();
    }
  }
};

// Makes this thread's writes to shared memory visible to TMA and wgmma.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True in one lane of a warp. Unlike a test of the lane's number, it tells the assembler so.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// The driver's CUtensorMap.
struct alignas(64) TensorMap { uint64_t opaque[16]; };

// A matrix in shared memory as TMA and wgmma take it: panels of 128 bytes a row,
// each swizzled as a Tile<128>. The pattern repeats every 1024 bytes of address.
constexpr int kPanelBytes = 128, kPanelColumns = kPanelBytes / sizeof(Element), kSwizzleBytes = 8 * kPanelBytes;

__device__ inline uint32_t aligned_shared_base() { return (shared_base() + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes; }

template <int kRows, int kColumns> struct Panels {
  static constexpr int kCount = kColumns / kPanelColumns, kEach = kRows * kPanelBytes, kBytes = kCount * kEach;
  static_assert(kEach % kSwizzleBytes == 0);

  uint32_t base;

  // Starts the copy of a head's rows. What the tensor lacks becomes zeros.
  __device__ void load(const TensorMap& from, int head, int row, MBarrier full) const {
    full.arrive_expecting(kBytes);
#pragma unroll
    for (int panel = 0; panel < kCount; panel++) {
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
                   :: "r"(base + panel * kEach), "l"(&from), "r"(panel * kPanelColumns), "r"(row), "r"(head), "r"(full.address) : "memory");
    }
  }

  // The operand for a step of a product whose inner dimension runs along the rows.
  __device__ uint64_t along(int step) const { return descriptor(step / 4 * kEach + step % 4 * 32, 16); }

  // The same where it runs down the columns.
  __device__ uint64_t down(int step) const { return descriptor(step * kDepth * kPanelBytes, kEach); }

  // The start, the way to the next panel and the way to the next 8 rows, each in units of 16 bytes.
  __device__ uint64_t descriptor(int offset, int next_panel) const {
    constexpr uint64_t kSwizzle128 = 1;
    const uint32_t low = base % (1 << 18) / 16 + (offset / 16 + (next_panel / 16 << 16));
    return kSwizzle128 << 62 | uint64_t(kSwizzleBytes / 16) << 32 | low;
  }
};

// Keeps the compiler from moving a use of registers across a wgmma's fence or wait.
template <int kColumns> __device__ inline void pin(Sums<16, kColumns>& sums) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; i++) asm volatile("" : "+f"(sums.tiles[0][i / 4][i % 4]) :: "memory");
}

template <int kSteps> __device__ inline void pin(Fragment (&fragments)[kSteps]) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; i++) asm volatile("" : "+r"(fragments[i / 4].r[i % 4]) :: "memory");
}

// Comes between any other use of a register and a wgmma's.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest groups.
template <int kStillInFlight> __device__ inline void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(kStillInFlight) : "memory");
}

// A wgmma names each register of its sums, which are a warp's 16 rows.
#define NAMES_64 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_128 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_176 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87"
#define SUMS_8(use, n) use(d.tiles[0][n][0]), use(d.tiles[0][n][1]), use(d.tiles[0][n][2]), use(d.tiles[0][n][3])
#define SUMS_16(use, n) SUMS_8(use, n), SUMS_8(use, n + 1)
#define SUMS_64(use, n) SUMS_16(use, n), SUMS_16(use, n + 2), SUMS_16(use, n + 4), SUMS_16(use, n + 6)
#define SUMS_128(use, n) SUMS_64(use, n), SUMS_64(use, n + 8)
#define SUMS_176(use, n) SUMS_128(use, n), SUMS_16(use, n + 16), SUMS_16(use, n + 18), SUMS_16(use, n + 20)
#define WGMMA_OF(types, use, columns, operands, ...)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" NAMES_##columns "}, " operands ";" \
               : SUMS_##columns(use, 0) : __VA_ARGS__ : "memory")
#define WGMMA(use, columns, ...)                                                                                  \
  if constexpr (kColumns == columns && is<Element, fp16>) WGMMA_OF("k16.f32.f16.f16", use, columns, __VA_ARGS__); \
  if constexpr (kColumns == columns && is<Element, bf16>) WGMMA_OF("k16.f32.bf16.bf16", use, columns, __VA_ARGS__)

// Starts d = a·bᵀ, on two operands from Panels::along.
template <int kColumns> __device__ inline void set_to_product(Sums<16, kColumns>& d, uint64_t a, uint64_t b) {
  static_assert(kColumns == 128 || kColumns == 176);
  WGMMA("=f", 128, "%64, %65, 0, 1, 1, 0, 0", "l"(a), "l"(b));
  WGMMA("=f", 176, "%88, %89, 0, 1, 1, 0, 0", "l"(a), "l"(b));
}

// Starts d += a·bᵀ, likewise.
template <int kColumns> __device__ inline void add_product(Sums<16, kColumns>& d, uint64_t a, uint64_t b) {
  static_assert(kColumns == 128 || kColumns == 176);
  WGMMA("+f", 128, "%64, %65, 1, 1, 1, 0, 0", "l"(a), "l"(b));
  WGMMA("+f", 176, "%88, %89, 1, 1, 1, 0, 0", "l"(a), "l"(b));
  if constexpr (kColumns == 128 && is<Element, fp8>) WGMMA_OF("k32.f32.e4m3.e4m3", "+f", 128, "%64, %65, 1, 1, 1", "l"(a), "l"(b));
}

// Starts d += a·b, where b is from Panels::down.
template <int kColumns> __device__ inline void add_product(Sums<16, kColumns>& d, const Fragment& a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 128);
  WGMMA("+f", 64, "{%32,%33,%34,%35}, %36, 1, 1, 1, 1", "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "l"(b));
  WGMMA("+f", 128, "{%64,%65,%66,%67}, %68, 1, 1, 1, 1", "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "l"(b));
}
