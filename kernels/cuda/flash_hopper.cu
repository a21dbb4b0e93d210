// flash_hopper: the design of FlashAttention-3 (Shah et al., 2024).
//
// One block stays on each SM, and works through a list that the host has made.
// One thread, the producer, has TMA fill a ring of stages with K and V, and runs
// ahead into the next piece of work. The other warp groups are consumers, with
// 64 queries each. The tensor cores are kept busy in two ways: a consumer's
// softmax of one tile runs under its own weights·V of the tile before, and the
// consumers take turns to start their products.

#include "hopper.cuh"
#include "partial.cuh"

// Some queries of one head, against some tiles of keys. With no tiles, it ends a list.
struct alignas(16) Work {
  int head, kv_head;  // counted across the batch
  int first_query, last_tile_key, tiles;
  int range;  // which part of these queries' keys it is
};

template <int kWidth, int kBlockQ, int kBlockKV, int kStages> struct Block {
  static constexpr int kConsumers = kBlockQ / kGroupRows;
  using QTile = Panels<kBlockQ, kWidth>;
  using KVTile = Panels<kBlockKV, kWidth>;

  // A place in the rings of K and of V. The parity flips on each lap.
  struct Stage {
    uint32_t index = 0, parity = 0;

    __device__ void advance() {
      if (++index == kStages) index = 0, parity ^= 1;
    }
  };

  // The producer waits until a buffer is empty, and the consumers until it is full.
  template <class Tile> struct Buffer {
    Tile tile;
    MBarrier full, empty;

    // Each consumer warp says so when its products have read the tile.
    __device__ void release() const {
      if (lane_id() == 0) empty.arrive();
    }
  };

  // Shared memory holds Q, the stages of K and of V, a pair of barriers for each of those, and the Work that goes with Q.
  static constexpr int kBuffers = 1 + 2 * kStages, kBarriersAt = QTile::kBytes + 2 * kStages * KVTile::kBytes;
  uint32_t base = aligned_shared_base();

  template <class Tile> __device__ Buffer<Tile> buffer(uint32_t number, uint32_t offset) const {
    return {{base + offset}, {base + kBarriersAt + 16 * number}, {base + kBarriersAt + 16 * number + 8}};
  }
  __device__ Buffer<QTile> q() const { return buffer<QTile>(2 * kStages, 0); }
  __device__ Buffer<KVTile> kv(uint32_t number) const { return buffer<KVTile>(number, QTile::kBytes + number * KVTile::kBytes); }
  __device__ Buffer<KVTile> k(Stage s) const { return kv(s.index); }
  __device__ Buffer<KVTile> v(Stage s) const { return kv(kStages + s.index); }
  __device__ Work& posted_work() const { return shared_at<Work>(base + kBarriersAt + 16 * kBuffers); }

  __device__ void init_barriers() const {
    if (threadIdx.x < kBuffers) {
      kv(threadIdx.x).full.init(1);
      kv(threadIdx.x).empty.init(kConsumers * kGroupWarps);
      fence_async_proxy();
    }
    __syncthreads();
  }

  // The producer is also the block's watchdog. Whatever a consumer may hang on,
  // the producer comes to wait for that consumer, and then traps.
  __device__ void produce(const TensorMap& q_map, const TensorMap& k_map, const TensorMap& v_map, const Work* list) const {
    Stage k_stage, v_stage;
    const auto fill = [](Buffer<KVTile> to, Stage& stage, const TensorMap& map, int head, int key) {
      to.empty.wait_or_trap(stage.parity ^ 1);
      to.tile.load(map, head, key, to.full);
      stage.advance();
    };
#pragma unroll 1
    for (uint32_t parity = 0;; parity ^= 1) {
      const Work work = *list++;
      int key = work.last_tile_key;
      if (work.tiles > 0) fill(k(k_stage), k_stage, k_map, work.kv_head, key);
      q().empty.wait_or_trap(parity ^ 1);
      posted_work() = work;
      if (work.tiles == 0) {
        q().full.arrive();
        q().empty.wait_or_trap(parity);
        return;
      }
      q().tile.load(q_map, work.head, work.first_query, q().full);
#pragma unroll 1
      for (int tile = 1; tile <= work.tiles; tile++, key -= kBlockKV) {
        if (tile < work.tiles) fill(k(k_stage), k_stage, k_map, work.kv_head, key - kBlockKV);
        fill(v(v_stage), v_stage, v_map, work.kv_head, key);
      }
    }
  }

  // Barrier 1 + i is consumer i's turn: it waits there for the one before it.
  __device__ static void await_turn(int consumer) { asm volatile("bar.sync %0, %1;" :: "r"(1 + consumer), "n"(2 * kGroupThreads) : "memory"); }
  __device__ static void give_turn(int consumer) { asm volatile("bar.arrive %0, %1;" :: "r"(1 + consumer), "n"(2 * kGroupThreads) : "memory"); }

  using Scores = Sums<16, kBlockKV>;
  using Weights = Fragment[kBlockKV / kDepth];

  __device__ static void start_scores(Scores& scores, QTile queries, KVTile keys) {
    begin_products();
    set_to_product(scores, queries.along(0), keys.along(0));
#pragma unroll
    for (int step = 1; step < kWidth / kDepth; step++) add_product(scores, queries.along(step), keys.along(step));
    commit_products();
  }

  __device__ static void start_values(Sums<16, kWidth>& sums, Weights& weights, KVTile values) {
    begin_products();
#pragma unroll
    for (int step = 0; step < kBlockKV / kDepth; step++) add_product(sums, weights[step], values.down(step));
    commit_products();
  }

  __device__ static void round_all(Weights& weights, Scores& scores) {
#pragma unroll
    for (int step = 0; step < kBlockKV / kDepth; step++) weights[step] = round_weights(scores, 0, step);
    pin(weights);
  }

  __device__ void consume(int consumer, Output* out, const Shape& shape, float* partials, int ranges) const {
    const int next_consumer = consumer + 1 < kConsumers ? consumer + 1 : 0;
    const QTile queries{q().tile.base + consumer * kGroupRows * kPanelBytes};
    if (next_consumer == 0) give_turn(0);
    Stage stage;
#pragma unroll 1
    for (uint32_t parity = 0;; parity ^= 1) {
      q().full.wait(parity);
      const Work work = posted_work();
      // The shuffles tell the assembler that lanes agree, so descriptors stay in uniform registers.
      const int tiles = __shfl_sync(kAllLanes, work.tiles, 0), first_query = __shfl_sync(kAllLanes, work.first_query, 0);
      int key = __shfl_sync(kAllLanes, work.last_tile_key, 0);
      if (tiles == 0) break;

      Sums<16, kWidth> sums;
      Scores scores;
      Weights weights;
      OnlineSoftmax<16> softmax;
      k(stage).full.wait(stage.parity);
      start_scores(scores, queries, k(stage).tile);
      wait_for_products<0>();
      pin(scores);
      k(stage).release();
      mask(scores, shape, first_query, key);
      softmax.weigh(scores, shape.scale_log2, [](int, float) {});
      round_all(weights, scores);

#pragma unroll 1
      for (int tile = 1; tile < tiles; tile++) {
        const Stage before = stage;
        stage.advance();
        key -= kBlockKV;
        pin(sums);
        k(stage).full.wait(stage.parity);
        await_turn(consumer);
        start_scores(scores, queries, k(stage).tile);
        v(before).full.wait(before.parity);
        start_values(sums, weights, v(before).tile);
        give_turn(next_consumer);

        wait_for_products<1>();
        pin(scores);
        k(stage).release();
        mask(scores, shape, first_query, key);
        // The sums are still in flight, so their new scale has to wait.
        float decay[2] = {1, 1};
        const bool moved = softmax.weigh(scores, shape.scale_log2, [&](int r, float by) { decay[r] = by; });
        pin(scores);

        // This wait is long over. Its loop keeps the assembler from lifting the next above the exponentials.
        q().full.wait(parity);
        wait_for_products<0>();
        pin(sums);
        v(before).release();
        if (moved) sums.scale_row(0, decay[0]), sums.scale_row(1, decay[1]);
        round_all(weights, scores);
      }
      q().release();
      pin(sums);
      v(stage).full.wait(stage.parity);
      start_values(sums, weights, v(stage).tile);
      wait_for_products<0>();
      pin(sums);
      v(stage).release();
      stage.advance();

      const int query = first_query + warp_id() * 16, rows = shape.query_len - query;
      const size_t row = size_t(work.head) * shape.query_len + query;
      if (ranges == 1) store_rows(sums, softmax, out + row * shape.pitch, shape.pitch, rows);
      else store_partials(sums, softmax, partials + (row * ranges + work.range) * (shape.pitch + Partial::kExtraFloats), ranges, shape.pitch, rows);
    }
    if (consumer == 0) await_turn(0);  // the last that was given
    q().release();
  }

  // Writes the output with no help from shared memory, which is filling with the
  // next work. The four lanes of a row trade pairs until each has 16 bytes.
  __device__ static void store_rows(Sums<16, kWidth>& sums, const OnlineSoftmax<16>& softmax, Output* to, int pitch, int rows) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const float scale = normalizer(softmax.row_sum(r));
      const int row = 8 * r + lane_row();
#pragma unroll
      for (int n = 0; n < sums.kAcross; n += 4) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++) pairs[i] = pack<Output>(scale * sums.at(r, n + i, 0), scale * sums.at(r, n + i, 1));
        const auto trade = [&](int low, int distance) {
          const bool upper = lane_id() & distance;
          const uint32_t got = __shfl_xor_sync(kAllLanes, upper ? pairs[low] : pairs[low + distance], distance);
          pairs[low] = upper ? got : pairs[low];
          pairs[low + distance] = upper ? pairs[low + distance] : got;
        };
        trade(0, 1), trade(2, 1), trade(0, 2), trade(1, 2);
        const int column = 8 * (n + lane_in_row());
        if (row < rows && column < pitch) *reinterpret_cast<uint4*>(to + row * pitch + column) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
      }
    }
  }

  // lists holds where each block's list begins in work.
  __device__ void run(const TensorMap& q_map, const TensorMap& k_map, const TensorMap& v_map, Output* out, const Shape& shape,
                      const Work* work, const int* lists, float* partials, int ranges) const {
    // The producer's warp group hands most of its registers to the consumers.
    constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32, kConsumerRegisters = kConsumers == 2 ? 232 : 160;
    init_barriers();
    const int warp = __shfl_sync(kAllLanes, warp_id(), 0), group = warp / kGroupWarps;
    if (group == kConsumers) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kProducerRegisters));
      if (warp % kGroupWarps == 0 && elect_one()) produce(q_map, k_map, v_map, work + lists[blockIdx.x]);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kConsumerRegisters));
      consume(group, out, shape, partials, ranges);
    }
  }
};

#define HOPPER(width, block_q, block_kv, stages)                                                                 \
  extern "C" __global__ __launch_bounds__((block_q / kGroupRows + 1) * kGroupThreads, 1)                         \
  void KERNEL(flash_hopper, _d##width##_q##block_q##_kv##block_kv##_s##stages)(                                  \
      const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v, \
      Output* out, Shape shape, const Work* work, const int* lists, float* partials, int ranges) {               \
    Block<width, block_q, block_kv, stages>().run(q, k, v, out, shape, work, lists, partials, ranges);           \
  }

HOPPER(64, 128, 128, 3)
HOPPER(64, 192, 128, 3)
HOPPER(128, 128, 128, 2)
HOPPER(128, 128, 128, 3)
HOPPER(128, 128, 176, 2)
