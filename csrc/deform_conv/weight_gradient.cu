// The fused gradient of the weight: the samples, taken again, times the upstream gradient. The blocks of the
// first units also sum that for the bias.
//
// Here the depth of the product runs along the pixels. A warp keeps to eight units, whose 32 channels are its
// rows, and a block to 64 outputs and a stretch of pixels, which it takes 32 at a time. Its warps share the
// upstream gradient. The L1 cache and the tensor cores bound the speed about equally.
#if __CUDA_ARCH__ >= 900
#include "deform_conv/origin.h"
#include "deform_conv/sampler.h"
#include "deform_conv/vector_atomics.h"

namespace ops {

template <typename T>
struct UpstreamTile {
  static constexpr int kVectors = kNarrowTile / Words<T>::kCount;
  // The padding spreads four pixels over all the banks.
  Vector<T> pixels[kWarpSize][kVectors + 2];

  // Each warp holds the same 32 pixels, one to a lane.
  OPS_INLINE void start_loading(const WeightGradientArguments<T>& args, const Pixel& own, int first_output) {
    const int v = threadIdx.x % kVectors, vector = first_output / Words<T>::kCount + v;
#pragma unroll
    for (int first = 0; first < kWarpSize; first += kFusedThreads / kVectors) {
      const int p = first + threadIdx.x / kVectors;
      const int64_t row = __shfl_sync(kFullWarp, own.real ? own.row : -1, p);
      const bool present = row >= 0 && vector < args.output_vectors;
      const int64_t index = present ? (row * gridDim.z + blockIdx.z) * args.output_vectors + vector : 0;
      start_copy(&pixels[p][v], args.upstream + index, present);
    }
    end_copy_batch();
  }

  // The block's threads each take one output, for a share of the pixels.
  OPS_INLINE float partial_sum() const {
    constexpr int kShare = kWarpSize * kNarrowTile / kFusedThreads;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const T* const pixel = pixels[threadIdx.x / kNarrowTile * kShare + i][0].values;
      sum += widen(pixel[threadIdx.x % kNarrowTile]);
    }
    return sum;
  }

  // A quad has four consecutive outputs of a run, each as its column of a different tile. Its lanes take the
  // pixels in turn.
  OPS_INLINE void read(int first_pixel, int run, Words<T> (&columns)[kRunTiles]) const {
    Words<T, kRunTiles> outputs[Words<T>::kCount];
#pragma unroll
    for (int i = 0; i < Words<T>::kCount; ++i) {
      const T* const pixel = pixels[first_pixel + 4 * i + quad_lane()][0].values;
      outputs[i] = Words<T, kRunTiles>::load(pixel + run * kOutputRun + lane_row(0) * kRunTiles);
    }
#pragma unroll
    for (int j = 0; j < kRunTiles; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(T) == 4) {
          columns[j].words[i] = outputs[i].words[j];
        } else {
          columns[j].words[i] = __byte_perm(outputs[2 * i].words[j / 2], outputs[2 * i + 1].words[j / 2],
                                            j % 2 ? 0x7632 : 0x5410);
        }
      }
    }
  }
};

// Eight neighbouring lanes read one pixel's units, which fill a line of the cache. The tensor cores want a
// quad to hold one unit, so the values then change lanes.
template <typename T>
OPS_INLINE void sample_rows(const SampleArguments<T>& args, const Sample* list, int place,
                            Words<T> (&rows)[kLaneRows]) {
  constexpr int kPixels = Words<T>::kCount;
  Corners<T, kGradientUnit> corners[kPixels];
  list += lane_index() / kLineUnits;
#pragma unroll
  for (int i = 0; i < kPixels; ++i) corners[i].read(args, list[4 * i], place);
  __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
  float values[kGradientUnit][kPixels];
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    const Sample sample = list[4 * i];
#pragma unroll
    for (int c = 0; c < kGradientUnit; ++c) values[c][i] = corners[i].interpolate(sample, c);
  }
#pragma unroll
  for (int c = 0; c < kGradientUnit; ++c) {
    rows[c] = Words<T>::round(values[c]);
#pragma unroll
    for (uint32_t& word : rows[c].words)
      word = __shfl_sync(kFullWarp, word, quad_lane() * kLineUnits + lane_row(0));
  }
}

// A quad has one unit, for `count` outputs from the `first`.
template <typename T>
OPS_INLINE void write_gradient(const WeightGradientArguments<T>& args, int64_t first, int count, int unit,
                               Tile (&tiles)[kNarrowTile / kOutputRun][kRunTiles]) {
  const UnitOrder& order = args.order;
  if (unit >= order.count) return;
  const Origin origin(order, unit);
  const int row = order.group_channels * order.taps,
            place = origin.group_channel(order) * order.taps + origin.tap;
#pragma unroll 1
  for (int run = 0; run < count; run += kOutputRun) {
#pragma unroll
    for (int i = 0; i < 2 * kRunTiles; ++i) {
      const int column = i / kRunTiles, o = run + 2 * quad_lane() * kRunTiles + i;
      Tile& tile = tiles[0][i % kRunTiles];
      const float sums[] = {tile(0, column), tile(1, column), tile(2, column), tile(3, column)};
      if (o >= count) continue;
      if (args.sums) {
        atomic_add(args.sums + ((first + o) * order.count + unit) * kGradientUnit, sums);
        continue;
      }
#pragma unroll
      for (int c = 0; c < kGradientUnit; ++c) {
        write_if(c < origin.channels, element_at(args.gradient + (first + o) * row + place, c, order.taps),
                 narrow<T>(sums[c]));
      }
    }
#pragma unroll
    for (int j = 0; j < kRunTiles; ++j) tiles[0][j] = tiles[1][j];
  }
}

template <bool Exact, typename T>
OPS_INLINE void differentiate(const WeightGradientArguments<T>& args) {
  __shared__ UpstreamTile<T> upstream[2];
  __shared__ typename Sampler<T, kLineUnits>::Storage lists[kFusedWarps];

  const uint32_t blocks_across = ceil_div(args.outputs, kNarrowTile), group = blockIdx.z;
  const int first_output = blockIdx.x % blocks_across * kNarrowTile, outputs = args.outputs - first_output;
  const int first_unit = (blockIdx.x / blocks_across * kFusedWarps + warp_index()) * kLineUnits;
  const bool idle = first_unit >= args.order.count;
  const int begin = blockIdx.y * args.block_pixels, end = min(begin + args.block_pixels, args.pixels.count);

  const int own = lane_index() % kLineUnits;
  const Unit unit = args.units[group * args.order.listed + first_unit + own];
  const int before = __shfl_up_sync(kFullWarp, unit.sample, 1);
  const uint32_t fresh = __ballot_sync(kFullWarp, !idle && (own == 0 || unit.sample != before)) % 256;

  Sampler<T, kLineUnits> sampler(lists[warp_index()]);
  const auto start_round = [&](int first, UpstreamTile<T>& tile) {
    const Pixel pixel(args, first + lane_index());
    tile.start_loading(args, pixel, first_output);
    sampler.move_to(args, pixel);
    sampler.start_reading(args, unit, fresh);
  };

  Tile tiles[kNarrowTile / kOutputRun][kRunTiles] = {};
  const bool sums_bias = args.bias_sums && blockIdx.x < blocks_across;
  float bias_sum = 0;
  start_round(begin, upstream[0]);
#pragma unroll 1
  for (int first = begin, stage = 0; first < end; first += kWarpSize, stage ^= 1) {
    const Sample* const list = sampler.locate(args, unit, fresh);
    await_copies<0>();
    if (first + kWarpSize < end) start_round(first + kWarpSize, upstream[stage ^ 1]);
    if (sums_bias) bias_sum += upstream[stage].partial_sum();
    if (idle) continue;

#pragma unroll 1
    for (int pixel = 0; pixel < kWarpSize; pixel += kStepVectors * Words<T>::kCount) {
      Words<T> rows[kLaneRows];
      sample_rows(args, list + pixel, unit.place, rows);
      const Product<T, Exact> product(rows);
#pragma unroll
      for (int run = 0; run < kNarrowTile / kOutputRun; ++run) {
        if (run > 0 && run * kOutputRun >= outputs) break;
        Words<T> columns[kRunTiles];
        upstream[stage].read(pixel, run, columns);
        product.add(tiles[run], kOutputRun, [&](int j) { return Factor<T, Exact>::right(columns[j]); });
      }
    }
  }

  if (const int o = threadIdx.x % kNarrowTile; sums_bias && o < outputs)
    atomic_add(args.bias_sums + group * args.outputs + first_output + o, bias_sum);
  write_gradient(args, group * args.outputs + first_output, min(outputs, kNarrowTile),
                 first_unit + lane_row(0), tiles);
}

#define OPS_WEIGHT_GRADIENT_KERNEL(T, exact, name)                    \
  OPS_KERNEL __launch_bounds__(kFusedThreads, kNarrowBlocks)          \
      weight_gradient_##name(const WeightGradientArguments<T> args) { \
    differentiate<exact>(args);                                       \
  }
OPS_FOR_EACH_PRECISION(OPS_WEIGHT_GRADIENT_KERNEL)

}  // namespace ops
#endif
