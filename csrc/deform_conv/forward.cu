// The fused forward pass. Samples go from the cache through registers to the tensor cores.
//
// A block takes 128 output pixels and up to 128 outputs of one group. Its warps share the weight and nothing
// else. The L1 cache, which delivers four pixels for each sample, bounds the speed.
#if __CUDA_ARCH__ >= 800
#include "deform_conv/sampler.h"

namespace ops {

// Calls `visit(o, tile, column)` for each of a lane's outputs in the first `Tiles` tiles.
template <int Tiles, typename Visit>
OPS_INLINE void for_each_output(Tile* tiles, Visit visit) {
#pragma unroll
  for (int i = 0; i < 2 * Tiles; ++i)
    visit(i / 2 * kTileColumns + 2 * quad_lane() + i % 2, tiles[i / 2], i % 2);
}

// Writes `count` outputs of the first run of tiles. `rows` are the pixels' places in `results`, or negative.
template <typename Result>
OPS_INLINE void write_run(Result* results, const int64_t (&rows)[kLaneRows], int stride, int count,
                          Tile* tiles) {
  for_each_output<kRunTiles>(tiles, [&](int o, Tile& tile, int column) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      write_if(o < count && rows[r] >= 0, element_at(results + rows[r], o, stride),
               narrow<Result>(tile(r, column)));
    }
  });
}

// To the output, or to this block's part.
template <typename T, int Tiles>
OPS_INLINE void write_outputs(const ForwardArguments<T>& args, const Pixel& pixel, int first, int count,
                              Tile (&tiles)[Tiles]) {
  const View<T, 4>& output = args.output;
  const int64_t own = pixel.real ? &output(pixel.n, first, pixel.y, pixel.x) - output.data : -1;
  int64_t rows[kLaneRows];
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) rows[r] = __shfl_sync(kFullWarp, own, lane_row(r));
  float* const floats =
      args.parts ? args.parts + blockIdx.z * output.numel() : reinterpret_cast<float*>(output.data);
  // Unrolled, this would be most of the kernel's code.
#pragma unroll 1
  for (int64_t skipped = 0; count > 0; count -= kOutputRun, skipped += kOutputRun * output.stride[1]) {
    if (sizeof(T) == 4 || args.parts) {
      write_run(floats + skipped, rows, output.stride[1], count, tiles);
    } else {
      write_run(output.data + skipped, rows, output.stride[1], count, tiles);
    }
#pragma unroll
    for (int j = kRunTiles; j < Tiles; ++j) tiles[j - kRunTiles] = tiles[j];
  }
}

template <bool Exact, int Columns, typename T>
OPS_INLINE void convolve(const ForwardArguments<T>& args) {
  using Column = Factor<T, Exact>;
  using Stream = WeightStream<T, Columns * Column::kTerms, 2>;
  __shared__ typename Stream::Storage stages;
  __shared__ typename StepSampler<T>::Storage lists[kFusedWarps];

  const uint32_t blocks_across = ceil_div(args.outputs, Columns), group = blockIdx.y;
  const int first_output = blockIdx.x % blocks_across * Columns;
  const int outputs = min(args.outputs - first_output, Columns);
  const int all_steps = ceil_div(args.order.count, kStepVectors), first_step = blockIdx.z * args.part_steps;
  const int steps = min(all_steps - first_step, args.part_steps);
  const int pixel = blockIdx.x / blocks_across * kFusedThreads + threadIdx.x;

  const int64_t first_column = (int64_t(group) * all_steps + first_step) * args.padded_outputs + first_output;
  Stream weights(stages, args.weight + first_column * Column::kTerms * kStepVectors, steps,
                 min(args.padded_outputs - first_output, Columns) * Column::kTerms,
                 args.padded_outputs * Column::kTerms);
  StepSampler<T> sampler(args, Pixel(args, pixel), lists[warp_index()],
                         group * args.order.listed + first_step * kStepVectors);
  const int first = group * args.outputs + first_output;
  Tile tiles[Columns / kTileColumns];
  for_each_output<Columns / kTileColumns>(tiles, [&](int o, Tile& tile, int column) {
    T bias = {};
    read_if(args.bias.data && blockIdx.z == 0 && o < outputs, &args.bias(first + o), bias);
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) tile(r, column) = widen(bias);
  });

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    constexpr int kChannels = Words<T>::kCount;
    const Sample* const samples = sampler.locate(args);
    Corners<T, kChannels> corners[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) corners[r].read(args, samples[lane_row(r)], sampler.unit.place);
    // Its barrier also keeps the compiler from waiting for one load before it starts the next.
    const Vector<T>* const columns = weights.next();
    Words<T> rows[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const Sample sample = samples[lane_row(r)];
      float values[kChannels];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) values[c] = corners[r].interpolate(sample, c);
      rows[r] = Words<T>::round(values);
    }
    const Product<T, Exact> product(rows);
    sampler.advance(args);
    product.add(tiles, outputs, [&](int j) { return Column::load(columns, j); });
  }
  await_own_copies<0>();
  write_outputs(args, Pixel(args, pixel), first, outputs, tiles);
}

#define OPS_FORWARD_KERNELS(T, exact, name)                   \
  OPS_KERNEL __launch_bounds__(kFusedThreads, kNarrowBlocks)  \
      forward_narrow_##name(const ForwardArguments<T> args) { \
    convolve<exact, kNarrowTile>(args);                       \
  }                                                           \
  OPS_KERNEL __launch_bounds__(kFusedThreads, kWideBlocks)    \
      forward_wide_##name(const ForwardArguments<T> args) {   \
    convolve<exact, kWideTile>(args);                         \
  }
OPS_FOR_EACH_PRECISION(OPS_FORWARD_KERNELS)

}  // namespace ops
#endif
