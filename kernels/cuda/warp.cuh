// A warp's two matrix products, Q·Kᵀ and weights·V, in every precision.
//
// FP16, BF16 and FP8 run on tensor cores. FP32 runs on FMA units, and keeps its
// sums in the same places, so that the rest of a kernel need not care.
#pragma once

#include "tile.cuh"

// The inner dimension of one MMA, in elements.
constexpr int kDepth = 32 / sizeof(Element);

// Lane 4g+t holds rows g and g+8 of each 16×8 tile of sums.
__device__ inline unsigned lane_row() { return lane_id() / 4; }
__device__ inline unsigned lane_in_row() { return lane_id() % 4; }

// FP32 sums of kRows × kColumns, spread over a warp's registers.
template <int kRows, int kColumns> struct Sums {
  static constexpr int kDown = kRows / 16, kAcross = kColumns / 8;
  // The number of rows of which a lane holds a part.
  static constexpr int kLaneRows = kRows / 8;

  float tiles[kDown][kAcross][4] = {};

  // Element i (0 or 1) of the pair that this lane has in row 8r+g of tile column n.
  __device__ float& at(int r, int n, int i) { return tiles[r / 2][n][r % 2 * 2 + i]; }

  __device__ void scale_row(int r, float by) {
#pragma unroll
    for (int j = 0; j < 2 * kAcross; j++) at(r, j / 2, j % 2) *= by;
  }
};

// The left operand for 16 rows of a tile, and one step along them.
template <int kRowBytes> __device__ inline Fragment load_left(Tile<kRowBytes> tile, int down, int step) {
  return load_matrices(tile.at(lane_id() % 16, lane_id() / 16, down, 2 * step));
}

// scores += q·kᵀ for one step along the head, with q in registers.
template <int kRows, int kKeys, int kRowBytes>
__device__ inline void add_scores_step(Sums<kRows, kKeys>& scores, const Fragment (&q)[kRows / 16], Tile<kRowBytes> k, int step) {
#pragma unroll
  for (int n = 0; n < scores.kAcross; n += 2) {
    const Fragment keys = load_matrices(k.at(lane_id() / 16 * 8 + lane_id() % 8, lane_id() / 8 % 2, 8 * n, 2 * step));
#pragma unroll
    for (int m = 0; m < scores.kDown; m++) {
      mma<Element>(scores.tiles[m][n], q[m], keys.r[0], keys.r[1]);
      mma<Element>(scores.tiles[m][n + 1], q[m], keys.r[2], keys.r[3]);
    }
  }
}

// scores += q·kᵀ over the tiles' whole width.
template <int kRows, int kKeys, int kRowBytes>
__device__ inline void add_scores(Sums<kRows, kKeys>& scores, Tile<kRowBytes> q, Tile<kRowBytes> k) {
  if constexpr (is<Element, fp32>) {
#pragma unroll 1
    for (int chunk = 0; chunk < q.kChunks; chunk++) {
      float4 query[scores.kLaneRows];
#pragma unroll
      for (int r = 0; r < scores.kLaneRows; r++) query[r] = shared_at<float4>(q.at(lane_row(), chunk, 8 * r, 0));
#pragma unroll
      for (int j = 0; j < 2 * scores.kAcross; j++) {
        const float4 key = shared_at<float4>(k.at(2 * lane_in_row() + j % 2, chunk, j / 2 * 8, 0));
#pragma unroll
        for (int r = 0; r < scores.kLaneRows; r++) {
          float& sum = scores.at(r, j / 2, j % 2);
          sum = fmaf(query[r].w, key.w, fmaf(query[r].z, key.z, fmaf(query[r].y, key.y, fmaf(query[r].x, key.x, sum))));
        }
      }
    }
  } else {
#pragma unroll
    for (int step = 0; step < q.kChunks / 2; step++) {
      Fragment left[kRows / 16];
#pragma unroll
      for (int m = 0; m < scores.kDown; m++) left[m] = load_left(q, 16 * m, step);
      add_scores_step(scores, left, k, step);
    }
  }
}

// Rounds kDepth columns of sums into a left operand. The layout of an MMA's
// result is that of its left operand, so no lane needs another's values. For
// FP8 that holds if the keys are taken in another order, as add_values_step does.
template <int kRows, int kKeys> __device__ inline Fragment round_weights(Sums<kRows, kKeys>& weights, int m, int step) {
  Fragment f;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int r = 2 * m + i % 2;
    if constexpr (is<Element, fp32>) {
      f.r[i] = __float_as_uint(weights.at(r, step, i / 2));
    } else if constexpr (is<Element, fp8>) {
      const int n = 4 * step + i / 2 * 2;
      f.r[i] = pack<fp8>(make_float4(weights.at(r, n, 0), weights.at(r, n, 1), weights.at(r, n + 1, 0), weights.at(r, n + 1, 1)));
    } else {
      const int n = 2 * step + i / 2;
      f.r[i] = pack<Element>(weights.at(r, n, 0), weights.at(r, n, 1));
    }
  }
  return f;
}

// An MMA onto a sum that runs over all the keys. Ada's FP8 tensor cores cut
// their sums to 22 bits, an error that would grow with every step. So for FP8
// they sum one step, and the running sum is added up in real FP32.
__device__ inline void accumulate(float (&sum)[4], const Fragment& a, uint32_t b0, uint32_t b1) {
  if constexpr (is<Element, fp8>) {
    float step[4] = {};
    mma<fp8>(step, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++) sum[i] += step[i];
  } else {
    mma<Element>(sum, a, b0, b1);
  }
}

// out += weights·v for the first kDepth keys of v.
//
// With FP8 and FP32, out's columns end up interleaved; output_pair undoes it.
template <int kRows, int kWidth, int kRowBytes>
__device__ inline void add_values_step(Sums<kRows, kWidth>& out, const Fragment (&weights)[kRows / 16], Tile<kRowBytes> v) {
  if constexpr (is<Element, fp32>) {
#pragma unroll 1
    for (int holder = 0; holder < 4; holder++) {  // the lane of a row that has two keys' weights
#pragma unroll
      for (int key = 0; key < 2; key++) {
        float w[out.kLaneRows];
#pragma unroll
        for (int r = 0; r < out.kLaneRows; r++) {
          w[r] = __uint_as_float(__shfl_sync(kAllLanes, weights[r / 2].r[2 * key + r % 2], holder, 4));
        }
#pragma unroll
        for (int n = 0; n < out.kAcross; n += 2) {
          const float4 x = shared_at<float4>(v.at(2 * holder + key, lane_in_row(), 0, 2 * n));
#pragma unroll
          for (int r = 0; r < out.kLaneRows; r++) {
            out.at(r, n, 0) += w[r] * x.x;
            out.at(r, n + 1, 0) += w[r] * x.y;
            out.at(r, n, 1) += w[r] * x.z;
            out.at(r, n + 1, 1) += w[r] * x.w;
          }
        }
      }
    }
  } else {
#pragma unroll
    for (int n = 0; n < out.kAcross; n += 2) {
      Fragment x;
      if constexpr (is<Element, fp8>) {
        // ldmatrix transposes 16-bit cells, so each register has two columns of
        // two keys. Gather four keys of the even column, then of the odd one.
        const Fragment cells = load_matrices_transposed(v.at(lane_id(), 0, 0, n / 2));
        x = {__byte_perm(cells.r[0], cells.r[1], 0x6420), __byte_perm(cells.r[2], cells.r[3], 0x6420),
             __byte_perm(cells.r[0], cells.r[1], 0x7531), __byte_perm(cells.r[2], cells.r[3], 0x7531)};
      } else {
        x = load_matrices_transposed(v.at(lane_id() % 16, lane_id() / 16, 0, n));
      }
#pragma unroll
      for (int m = 0; m < out.kDown; m++) {
        accumulate(out.tiles[m][n], weights[m], x.r[0], x.r[1]);
        accumulate(out.tiles[m][n + 1], weights[m], x.r[2], x.r[3]);
      }
      // FP8's steps do not depend on each other. Unfenced, the assembler starts
      // them all at once, and spills their results.
      if constexpr (is<Element, fp8>) __syncwarp();
    }
  }
}

// out += weights·v, with the weights straight from registers.
template <int kRows, int kWidth, int kKeys, int kRowBytes>
__device__ inline void add_values(Sums<kRows, kWidth>& out, Sums<kRows, kKeys>& weights, Tile<kRowBytes> v) {
#pragma unroll
  for (int step = 0; step < kKeys / kDepth; step++) {
    Fragment left[kRows / 16];
#pragma unroll
    for (int m = 0; m < out.kDown; m++) left[m] = round_weights(weights, m, step);
    add_values_step(out, left, v.below(step * kDepth));
  }
}

// Two adjacent columns of a row of the output.
struct OutputPair {
  unsigned column;
  float low, high;
};

// This lane's nth pair of row 8r+g.
template <int kRows, int kWidth> __device__ inline OutputPair output_pair(Sums<kRows, kWidth>& out, int r, int n) {
  if constexpr (sizeof(Element) == 2) return {8 * n + 2 * lane_in_row(), out.at(r, n, 0), out.at(r, n, 1)};
  else return {n / 2 * 16 + 4 * lane_in_row() + n % 2 * 2, out.at(r, n / 2 * 2, n % 2), out.at(r, n / 2 * 2 + 1, n % 2)};
}

// Scales a warp's rows and writes those of them that exist. They pass through
// shared memory, so that each lane stores 16 bytes rather than a pair. All the
// block's threads must call it, and it overwrites their tiles.
template <int kRows, int kWidth>
__device__ inline void store_output(Sums<kRows, kWidth>& out, const float (&scale)[kRows / 8], Output* to, int pitch, int rows, int columns) {
  constexpr int kOutputsPerChunk = kChunkBytes / sizeof(Output);
  const auto stage = Tile<kWidth * sizeof(Output)>{shared_base()}.below(warp_id() * kRows);
  __syncthreads();
#pragma unroll
  for (int r = 0; r < out.kLaneRows; r++) {
#pragma unroll
    for (int n = 0; n < out.kAcross; n++) {
      const OutputPair p = output_pair(out, r, n);
      const auto pair = pack<Output>(p.low * scale[r], p.high * scale[r]);
      const uint32_t chunk = stage.at(lane_row(), p.column / kOutputsPerChunk, 8 * r, 0);
      shared_at<decltype(pack<Output>(0, 0))>(chunk + p.column % kOutputsPerChunk * sizeof(Output)) = pair;
    }
  }
  __syncwarp();
#pragma unroll 2
  for (unsigned i = lane_id(); i < kRows * stage.kChunks; i += kWarpSize) {
    const int row = i / stage.kChunks, chunk = i % stage.kChunks;
    if (row < rows && chunk * kOutputsPerChunk < columns) {
      *reinterpret_cast<uint4*>(to + row * pitch + chunk * kOutputsPerChunk) = shared_at<uint4>(stage.at(row, chunk));
    }
  }
}
