// Decode, for flash and for paged: a few queries against many keys.
//
// The time goes to reading K and V, so the design is about reading them once
// and keeping loads in flight. All the heads that share a KV head become rows of
// one MMA. The keys are split among blocks, so that a small batch still fills
// the GPU, and within a block among warps. Warps merge their results in shared
// memory, and a second kernel merges those of the blocks.

#include "partial.cuh"

constexpr int kWarps = 4, kThreads = kWarps * kWarpSize, kWarpRows = 16;

struct Split {
  unsigned count;      // blocks that share a sequence's keys
  int keys;            // for each of them: a whole number of tiles
  unsigned row_warps;  // 1, 2 or 4 warps divide the rows; the others repeat them on other keys
};

// With a page table, K and V are [page][kv_heads][size][pitch].
struct Pages {
  uint64_t reciprocal;  // 2⁴⁰/size, rounded up: divides exactly at every allowed length
  int size, per_sequence;
};

// Finds a token's row of K and V, for one KV head of one sequence.
struct Cache {
  const int* table;  // the sequence's pages; null if the cache is one array
  Pages pages;
  int sequence, head, kv_heads;

  __device__ int row(int token) const {
    // An unpaged cache is a paged one with a single page for each sequence.
    const int position = token * pages.reciprocal >> 40;
    const int page = table ? __ldg(table + position) : sequence;
    return (page * kv_heads + head) * pages.size + (token - position * pages.size);
  }
};

// A stage holds kSlices × kDepth keys and their values. A warp takes a slice at a time.
template <int kWidth, int kSlices, int kStages>
__device__ inline void decode(const Element* q, const Element* k, const Element* v, Output* out, const Shape& shape,
                              float* partials, const Split& split, const int* page_table, const int* seq_lens, const Pages& pages) {
  constexpr int kRowBytes = kWidth * sizeof(Element), kTileKeys = kSlices * kDepth;
  using C = Copier<kRowBytes, kThreads>;
  constexpr int kPasses = kTileKeys / C::kRowsPerPass;
  const Tile<kRowBytes> stages{shared_base()}, q_tile = stages.below(kStages * 2 * kTileKeys);
  const int pitch = shape.pitch;

  // Neighbouring blocks take the heads of the same pages, which are adjacent in memory.
  const unsigned block_rows = split.row_warps * kWarpRows, row_blocks = ceil_div(shape.group_rows(), block_rows);
  unsigned index = blockIdx.x;
  const auto next_digit = [&](unsigned radix) { const unsigned digit = index % radix; index /= radix; return int(digit); };
  const int first_row = next_digit(row_blocks) * block_rows, head = next_digit(shape.kv_heads), range = next_digit(split.count);
  const int sequence = index;

  const Cache cache{page_table ? page_table + size_t(sequence) * pages.per_sequence : nullptr, pages, sequence, head, shape.kv_heads};
  const int length = seq_lens ? seq_lens[sequence] : shape.kv_len;
  const int begin = range * split.keys, end = min(length, begin + split.keys);
  const int rows = min(int(block_rows), shape.group_rows() - first_row);
  const size_t q_row = size_t(sequence * shape.kv_heads + head) * shape.group_rows() + first_row;

#pragma unroll 1
  for (int row = C::first_row(); row < block_rows; row += C::kRowsPerPass) {
    C::copy_row(q_tile, row - C::first_row(), q + (q_row + row) * pitch + C::first_column(), pitch, row < rows);
  }

  const int warp_row = warp_id() % split.row_warps * kWarpRows;
  const int first_slice = warp_id() / split.row_warps, key_warps = kWarps / split.row_warps;
  int visible[2];
#pragma unroll
  for (int r = 0; r < 2; r++) visible[r] = shape.visible_keys((first_row + warp_row + 8 * r + lane_row()) % shape.query_len, length);

  // Each turn computes on a stage and then refills it. The first kStages turns only fill.
  Sums<kWarpRows, kWidth> sums;
  OnlineSoftmax<kWarpRows> softmax;
#pragma unroll 1
  for (int key = begin - kStages * kTileKeys, stage = 0; key < end; key += kTileKeys, stage = stage + 1 < kStages ? stage + 1 : 0) {
    const Tile<kRowBytes> k_tile = stages.below(stage * 2 * kTileKeys), v_tile = k_tile.below(kTileKeys);

    // Read the page table now, so that its latency passes during the wait.
    int refill[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; pass++) {
      const int token = key + kStages * kTileKeys + pass * C::kRowsPerPass + C::first_row();
      refill[pass] = token < end ? cache.row(token) : -1;
    }

    if (key >= begin) {
      wait_for_copies<kStages - 1>();
      __syncthreads();
#pragma unroll 1
      for (int slice = first_slice; slice < kSlices && key + slice * kDepth < end; slice += key_warps) {
        Sums<kWarpRows, kDepth> scores;
        add_scores(scores, q_tile.below(warp_row), k_tile.below(slice * kDepth));
#pragma unroll
        for (int r = 0; r < 2; r++) mask_row(scores, r, visible[r] - (key + slice * kDepth));
        softmax.weigh(scores, sums, shape.scale_log2);
        add_values(sums, scores, v_tile.below(slice * kDepth));
      }
      __syncthreads();  // every warp is done with the stage
    }

    if (key + kStages * kTileKeys < end) {
#pragma unroll
      for (int pass = 0; pass < kPasses; pass++) {
        const int64_t start = int64_t(refill[pass]) * pitch + C::first_column();
        C::copy_row(k_tile, pass * C::kRowsPerPass, k + start, pitch, refill[pass] >= 0);
        C::copy_row(v_tile, pass * C::kRowsPerPass, v + start, pitch, refill[pass] >= 0);
      }
    }
    commit_copies();
  }

  // A block whose range lies past the sequence's end has not yet waited for Q.
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();

  constexpr int kMergePitch = kWidth + Partial::kExtraFloats;
  float* merge = reinterpret_cast<float*>(shared_memory);
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float* row = merge + (warp_id() * kWarpRows + 8 * r + lane_row()) * kMergePitch;
    const float sum = softmax.row_sum(r);
    if (warp_row + 8 * r + lane_row() >= rows) continue;
    if (lane_in_row() == 0) *reinterpret_cast<float2*>(row + kWidth) = make_float2(softmax.shift[r], sum);
#pragma unroll
    for (int n = 0; n < sums.kAcross; n++) {
      const OutputPair p = output_pair(sums, r, n);
      *reinterpret_cast<float2*>(row + p.column) = make_float2(p.low, p.high);
    }
  }
  __syncthreads();

#pragma unroll 1
  for (unsigned i = 4 * threadIdx.x; i < rows * kWidth; i += 4 * kThreads) {
    const int row = i / kWidth, column = i % kWidth;
    if (column >= pitch) continue;
    Partial total;
#pragma unroll 1
    for (int w = 0; w < key_warps; w++) total.absorb(Partial::load(merge + (w * block_rows + row) * kMergePitch, column, kWidth));
    if (split.count == 1) total.finish(out + (q_row + row) * pitch + column);
    else total.store(partials + ((q_row + row) * split.count + range) * (pitch + Partial::kExtraFloats), column, pitch);
  }
}

#define DECODE(width, slices, stages)                                                                     \
  extern "C" __global__ __launch_bounds__(kThreads, 2) void KERNEL(decode, _d##width)(                    \
      const Element* q, const Element* k, const Element* v, Output* out, Shape shape, float* partials,    \
      Split split, const int* page_table, const int* seq_lens, Pages pages) {                             \
    decode<width, slices, stages>(q, k, v, out, shape, partials, split, page_table, seq_lens, pages);     \
  }

DECODE(64, 4, 3)
DECODE(128, 4, 2)
DECODE(256, 2, 2)

// Merges the ranges of one row. A warp takes 16 columns, and eight ranges at a time.
extern "C" __global__ __launch_bounds__(256 / 16 * kWarpSize) void KERNEL(combine, )(
    const float* __restrict__ partials, Output* __restrict__ out, int ranges, int pitch) {
  const int column = 16 * warp_id() + 4 * lane_in_row();
  Partial total;
  if (column < pitch) {
#pragma unroll 4
    for (int range = lane_row(); range < ranges; range += 8) {
      total.absorb(Partial::load(partials + (size_t(blockIdx.x) * ranges + range) * (pitch + Partial::kExtraFloats), column, pitch));
    }
  }
#pragma unroll
  for (int distance = 4; distance < kWarpSize; distance *= 2) {
    const auto other = [&](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
    total.absorb({make_float4(other(total.x.x), other(total.x.y), other(total.x.z), other(total.x.w)), other(total.shift), other(total.sum)});
  }
  if (column < pitch && lane_row() == 0) total.finish(out + size_t(blockIdx.x) * pitch + column);
}
