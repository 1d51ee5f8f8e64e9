// The mean absolute difference of dense RGB images, which only memory bounds. A thread takes four pixels,
// whose twelve elements are three quads: one in each plane, or side by side if the channels are last.
#pragma once

#include "device/pack.h"
#include "photometric/arguments.h"

namespace ops {

OPS_INLINE float sign(float value) { return float(value > 0) - float(value < 0); }

template <typename T, bool kInterleaved>
struct Quads {
  int64_t pixel, first, step;
  float differences[kColours][kQuad];

  OPS_INLINE Quads(const QuadArguments<T>& args, uint32_t thread) {
    const int64_t start = int64_t(blockIdx.y) * args.pixels;
    pixel = start + kQuad * thread;
    first = kInterleaved ? kColours * pixel : pixel + (kColours - 1) * start;
    step = kInterleaved ? kQuad : args.pixels;
#pragma unroll
    for (int quad = 0; quad < kColours; ++quad) {
      const auto x = Pack<T, kQuad>::load(args.x + first + quad * step);
      const auto y = Pack<T, kQuad>::load(args.y + first + quad * step);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) differences[quad][i] = widen(x.at[i]) - widen(y.at[i]);
    }
  }
};

template <typename T, bool kInterleaved>
OPS_INLINE void quad_distance(const QuadArguments<T>& args) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (kQuad * thread >= args.pixels) return;
  const Quads<T, kInterleaved> quads(args, thread);
  float totals[kQuad] = {};
#pragma unroll
  for (int place = 0; place < kColours * kQuad; ++place) {
    const int pixel = place / kColours;
    const float planar = quads.differences[place % kColours][pixel];
    totals[pixel] +=
        args.weight * fabsf(kInterleaved ? quads.differences[place / kQuad][place % kQuad] : planar);
  }
  store_narrowed<true>(args.score + quads.pixel, totals);
}

template <typename T, bool kInterleaved>
OPS_INLINE void quad_distance_grad(const QuadArguments<T>& args) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (kQuad * thread >= args.pixels) return;
  const Quads<T, kInterleaved> quads(args, thread);
  const auto grads = Pack<T, kQuad>::load(args.score + quads.pixel);
#pragma unroll
  for (int quad = 0; quad < kColours; ++quad) {
    float values[kQuad];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const float grad = kInterleaved ? widen(grads.at[(quad * kQuad + i) / kColours]) : widen(grads.at[i]);
      values[i] = args.weight * grad * sign(quads.differences[quad][i]);
    }
    store_narrowed(args.grad_x + quads.first + quad * quads.step, values);
  }
}

}  // namespace ops
