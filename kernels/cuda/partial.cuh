// Results over a part of the keys, for the kernels that split them among blocks.
#pragma once

#include "softmax.cuh"

// Four columns of a row's output over some of its keys, not yet divided by the
// sum. In memory, a row of them is followed by its shift, its sum and 8 spare bytes.
struct Partial {
  static constexpr int kExtraFloats = 4;

  float4 x = {};
  float shift = kNoShift, sum = 0;

  __device__ static Partial load(const float* row, int column, int width) {
    const float2 stats = *reinterpret_cast<const float2*>(row + width);
    return {*reinterpret_cast<const float4*>(row + column), stats.x, stats.y};
  }

  __device__ void store(float* row, int column, int width) const {
    *reinterpret_cast<float4*>(row + column) = x;
    if (column == 0) *reinterpret_cast<float2*>(row + width) = make_float2(shift, sum);
  }

  __device__ void absorb(const Partial& other) {
    const float next = fmaxf(shift, other.shift), a = fast_exp2(shift - next), b = fast_exp2(other.shift - next);
    x = make_float4(a * x.x + b * other.x.x, a * x.y + b * other.x.y, a * x.z + b * other.x.z, a * x.w + b * other.x.w);
    sum = a * sum + b * other.sum;
    shift = next;
  }

  __device__ void finish(Output* to) const {
    const float scale = normalizer(sum);
    store_four(to, make_float4(scale * x.x, scale * x.y, scale * x.z, scale * x.w));
  }
};

// Writes those of a warp's rows that exist, for the kernel combine. first is the
// place of its first row, which has one for each range of keys.
template <int kRows, int kWidth>
__device__ inline void store_partials(Sums<kRows, kWidth>& sums, const OnlineSoftmax<kRows>& softmax, float* first, int ranges, int pitch, int rows) {
#pragma unroll
  for (int r = 0; r < sums.kLaneRows; r++) {
    const float sum = softmax.row_sum(r);
    const int row = 8 * r + lane_row();
    if (row >= rows) continue;
    float* to = first + row * ranges * (pitch + Partial::kExtraFloats);
    if (lane_in_row() == 0) *reinterpret_cast<float2*>(to + pitch) = make_float2(softmax.shift[r], sum);
#pragma unroll
    for (int n = 0; n < sums.kAcross; n++) {
      const OutputPair p = output_pair(sums, r, n);
      if (p.column < pitch) *reinterpret_cast<float2*>(to + p.column) = make_float2(p.low, p.high);
    }
  }
}
