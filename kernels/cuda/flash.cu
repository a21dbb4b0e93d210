// flash, for prefill: the design of FlashAttention-2 (Dao, 2023).
//
// A block takes kBlockQ queries of one head, and walks over the keys that they
// see. Each warp owns some of the queries, so warps share K and V but never a
// sum. The scores and the output stay in registers throughout. Loads hide
// behind arithmetic: V arrives during Q·Kᵀ, and the next K during weights·V.
//
// Where that makes too few blocks to fill the GPU, the grid's y splits the keys
// into ranges, and the kernel combine merges their results.

#include "partial.cuh"

struct Work {
  unsigned head;  // counted across the batch
  int first_query;
};

// Blocks start roughly in order. Under a causal mask the last queries cost the
// most, so they go first, and the cheap ones fill the gaps at the end. That
// order spans only as many heads together as keep their K and V in L2.
template <int kBlockQ> __device__ inline Work work_of_block(const Shape& shape, unsigned heads_together) {
  const unsigned tiles = ceil_div(shape.query_len, kBlockQ);
  const unsigned first_head = blockIdx.x / (heads_together * tiles) * heads_together;
  const unsigned heads = min(heads_together, shape.batch * shape.heads - first_head);
  const unsigned place = blockIdx.x - first_head * tiles;
  return {first_head + place % heads, int(tiles - 1 - place / heads) * kBlockQ};
}

template <int kWidth, int kBlockQ, int kBlockKV, int kWarps>
__device__ inline void flash(const Element* q, const Element* k, const Element* v, Output* out, const Shape& shape, int heads_together, float* partials) {
  constexpr int kThreads = kWarps * kWarpSize, kRows = kBlockQ / kWarps;
  constexpr int kRowBytes = kWidth * sizeof(Element), kSteps = kWidth / kDepth;
  // Q is read for every tile of keys: keep it in registers where 32 will hold it.
  constexpr bool kHoldQ = kRows / 16 * kSteps * 4 <= 32;
  // Only the smallest tile splits its keys. The others have no register to spare, and are for problems that fill the GPU.
  constexpr bool kSplits = kBlockQ == 64 && kBlockKV == 64 && !(is<Element, fp8> && kWidth == 256);

  // The shuffle tells the assembler that lanes agree, which frees registers.
  const int warp = __shfl_sync(kAllLanes, warp_id(), 0);
  const Tile<kRowBytes> q_tile{shared_base()}, k_tile = q_tile.below(kBlockQ), v_tile = k_tile.below(kBlockKV);
  const Tile<kRowBytes> warp_q = q_tile.below(warp * kRows);

  const Work work = work_of_block<kBlockQ>(shape, heads_together);
  const int pitch = shape.pitch;
  const size_t head_row = size_t(work.head) * shape.query_len;
  const size_t kv_start = size_t(work.head / unsigned(shape.heads / shape.kv_heads)) * shape.kv_len * pitch;
  k += kv_start;
  v += kv_start;
  // Tiles that the mask hides from all the block's queries are never touched.
  int first_key = 0, keys = shape.visible_keys(work.first_query + kBlockQ - 1, shape.kv_len);
  if constexpr (kSplits) {
    const int range_keys = ceil_div(max(0, keys), gridDim.y * kBlockKV) * kBlockKV;
    first_key = blockIdx.y * range_keys, keys = min(keys, first_key + range_keys);
  }

  copy_tile<kBlockQ, kThreads>(q_tile, q + (head_row + work.first_query) * pitch, pitch, shape.query_len - work.first_query, pitch);
  copy_tile<kBlockKV, kThreads>(k_tile, k + first_key * pitch, pitch, keys - first_key, pitch);
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();

  Fragment held_q[kSteps][kRows / 16];
  if constexpr (kHoldQ) {
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
#pragma unroll
      for (int m = 0; m < kRows / 16; m++) held_q[step][m] = load_left(warp_q, 16 * m, step);
    }
  }

  Sums<kRows, kWidth> sums;
  OnlineSoftmax<kRows> softmax;
#pragma unroll 1
  for (int key = first_key; key < keys; key += kBlockKV) {
    copy_tile<kBlockKV, kThreads>(v_tile, v + key * pitch, pitch, keys - key, pitch);
    commit_copies();

    Sums<kRows, kBlockKV> scores;
    if constexpr (kHoldQ) {
#pragma unroll
      for (int step = 0; step < kSteps; step++) add_scores_step(scores, held_q[step], k_tile, step);
    } else {
      add_scores(scores, warp_q, k_tile);
    }
    mask(scores, shape, work.first_query, key);

    wait_for_copies<0>();
    __syncthreads();  // V is here, and every warp is done with K
    copy_tile<kBlockKV, kThreads>(k_tile, k + (key + kBlockKV) * pitch, pitch, keys - key - kBlockKV, pitch);
    commit_copies();

    softmax.weigh(scores, sums, shape.scale_log2);
    add_values(sums, scores, v_tile);

    wait_for_copies<0>();
    __syncthreads();  // the next K is here, and every warp is done with V
  }
  const int row = warp_id() * kRows, rows = shape.query_len - work.first_query - row;
  if (!kSplits || gridDim.y == 1) return softmax.finish(sums, out + (head_row + work.first_query) * pitch + row * pitch, pitch, rows);
  const size_t partial = (head_row + work.first_query + row) * gridDim.y + blockIdx.y;
  store_partials(sums, softmax, partials + partial * (pitch + Partial::kExtraFloats), gridDim.y, pitch, rows);
}

// Warps of 32 rows read K and V from shared memory half as often as warps of 16,
// so they are used wherever their sums fit in registers.
//
// min_blocks is how many blocks must fit an SM's registers. Without it the
// assembler may spend registers that cost a resident block.
#define FLASH(width, block_q, block_kv, warps, min_blocks)                                               \
  extern "C" __global__ __launch_bounds__(warps * kWarpSize, min_blocks)                                 \
  void KERNEL(flash, _d##width##_q##block_q##_kv##block_kv)(                                             \
      const Element* q, const Element* k, const Element* v, Output* out, Shape shape,                    \
      int heads_together, float* partials) {                                                             \
    flash<width, block_q, block_kv, warps>(q, k, v, out, shape, heads_together, partials);               \
  }

FLASH(64, 64, 64, 4, 3)
FLASH(64, 64, 128, 4, 2)
FLASH(64, 128, 64, 4, 2)
FLASH(64, 128, 128, 8, 1)
FLASH(128, 64, 64, 4, 2)
FLASH(128, 64, 128, 4, 2)
FLASH(128, 128, 64, (is<Element, fp8> ? 8 : 4), 1)
FLASH(128, 128, 128, 8, 1)
FLASH(256, 64, 64, 4, 1)
