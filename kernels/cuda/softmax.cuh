// The mask, and the softmax that takes a row's keys a tile at a time.
#pragma once

#include <math.h>

#include "warp.cuh"

// A weight is exp2(logit - shift), where the shift follows the row's largest
// logit. FP8 would round most weights below 1 to zero, so there the largest is
// 2⁸. The row's sum has the same factor, and cancels it.
constexpr float kLargestWeightLog2 = is<Element, fp8> ? 8 : 0;

// How far weights may grow past that before the shift moves. Moving it rescales
// every sum, and with this much room it seldom happens after the first tile.
// E4M3 ends at 448.
constexpr float kHeadroomLog2 = is<Element, fp8> ? 0.75f : 8;

// The shift of a row that has seen no key. Were it -inf, subtracting it from a
// masked logit would give NaN.
constexpr float kNoShift = -1e30f;

__device__ inline float shift_for(float largest_score, float scale_log2) {
  return fmaf(largest_score, scale_log2, -kLargestWeightLog2);
}

// Hides all but the first keys of row 8r+g.
template <int kRows, int kKeys> __device__ inline void mask_row(Sums<kRows, kKeys>& scores, int r, int visible) {
  visible -= 2 * lane_in_row();
#pragma unroll
  for (int j = 0; j < 2 * scores.kAcross; j++) {
    if (j / 2 * 8 + j % 2 >= visible) scores.at(r, j / 2, j % 2) = -INFINITY;
  }
}

// Masks a warp's scores, in a block whose queries start at first_query. Only
// tiles on the diagonal or at the end of the keys pay for it.
template <int kRows, int kKeys>
__device__ inline void mask(Sums<kRows, kKeys>& scores, const Shape& shape, int first_query, int first_key) {
  if (first_key + kKeys <= shape.visible_keys(first_query, shape.kv_len)) return;
#pragma unroll
  for (int r = 0; r < scores.kLaneRows; r++) {
    mask_row(scores, r, shape.visible_keys(first_query + warp_id() * kRows + 8 * r + lane_row(), shape.kv_len) - first_key);
  }
}

template <int kRows> struct OnlineSoftmax {
  static constexpr int kLaneRows = kRows / 8;

  float shift[kLaneRows];
  float lane_sum[kLaneRows];  // of this lane's columns alone: lanes meet once, at the end

  __device__ OnlineSoftmax() {
#pragma unroll
    for (int r = 0; r < kLaneRows; r++) shift[r] = kNoShift, lane_sum[r] = 0;
  }

  // Turns scores into weights. If the shift must move, it first brings the output so far to the new scale.
  template <int kKeys, int kWidth>
  __device__ void weigh(Sums<kRows, kKeys>& scores, Sums<kRows, kWidth>& out, float scale_log2) {
    weigh(scores, scale_log2, [&](int r, float decay) { out.scale_row(r, decay); });
  }

  // The same, where rescale(r, decay) sees to a row of the output. It returns whether the shift moved.
  template <int kKeys, class Rescale> __device__ bool weigh(Sums<kRows, kKeys>& scores, float scale_log2, Rescale rescale) {
    float wanted[kLaneRows];
    bool outgrown = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; r++) {
      float largest = scores.at(r, 0, 0);
#pragma unroll
      for (int j = 1; j < 2 * scores.kAcross; j++) largest = fmaxf(largest, scores.at(r, j / 2, j % 2));
      wanted[r] = shift_for(largest, scale_log2);
      outgrown |= wanted[r] - shift[r] > kHeadroomLog2;
    }
    const bool moved = __any_sync(kAllLanes, outgrown);
    if (moved) {
#pragma unroll
      for (int r = 0; r < kLaneRows; r++) {
        float next = fmaxf(shift[r], wanted[r]);
        next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 1));
        next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 2));
        const float decay = fast_exp2(shift[r] - next);
        shift[r] = next;
        lane_sum[r] *= decay;
        rescale(r, decay);
      }
    }
#pragma unroll
    for (int r = 0; r < kLaneRows; r++) {
#pragma unroll
      for (int j = 0; j < 2 * scores.kAcross; j++) {
        float& x = scores.at(r, j / 2, j % 2);
        x = fast_exp2(fmaf(x, scale_log2, -shift[r]));
        lane_sum[r] += x;
      }
    }
    return moved;
  }

  __device__ float row_sum(int r) const {
    const float half = lane_sum[r] + __shfl_xor_sync(kAllLanes, lane_sum[r], 1);
    return half + __shfl_xor_sync(kAllLanes, half, 2);
  }

  // Divides the output by the weights' sums, and writes it as store_output does.
  template <int kWidth> __device__ void finish(Sums<kRows, kWidth>& out, Output* to, int pitch, int rows) const {
    float scale[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; r++) scale[r] = normalizer(row_sum(r));
    store_output(out, scale, to, pitch, rows, pitch);
  }
};
