#pragma once

#include "device/divisor.h"
#include "device/types.h"

namespace ops {

// The windows along one axis.
struct PoolAxis {
  int64_t kernel;
  Divisor stride;
  int64_t padding;
};

// The backward pass knows each winner by its tap, row · kernel width + column within the window, in a byte.
// Larger windows use the indices.
constexpr int kNoTap = 255;

// A thread takes a few rows of one column: of windows forward, and of pixels backward. It takes one channel,
// or a pack of 16 bytes of them.
constexpr int kPackBytes = 16;
OPS_INLINE constexpr int window_rows(int channels, int unrolled_kernel) {
  if (unrolled_kernel == 2) return channels > 1 ? 1 : 6;
  return channels > 1 ? 2 : 4;
}
OPS_INLINE constexpr int pixel_rows(int channels) { return channels > 1 ? 4 : 8; }

// Threads count through these, the first fastest. The channels are `inner` if they are last in memory, and
// otherwise `outer`. The other is 1.
struct PoolGrid {
  int64_t count;
  Divisor inner, columns, strips, outer;
};

template <typename T>
struct PoolArguments {
  PoolGrid grid;
  PoolAxis vertical, horizontal;
  View<const T, 4> input;
  View<T, 4> output;
  // Either may be null. They have the output's strides.
  int32_t* indices;
  uint8_t* taps;
  bool evicts;  // whether the input should leave the cache first
};

template <typename T>
struct PoolGradArguments {
  PoolGrid grid;
  PoolAxis vertical, horizontal;
  View<const T, 4> grad_output;
  View<const uint8_t, 4> taps;  // or, if absent:
  View<const int32_t, 4> indices;
  View<T, 4> grad_input;
};

// Halving is pooling with kernel 2, stride 2 and no padding. Here all planes are one tall, contiguous image,
// and a patch is a pack from each of two rows.
template <typename T>
struct HalveArguments {
  int64_t patches;
  Divisor across;
  const T* from;
  T* to;
  uint8_t* taps;  // or, going forward, null
  bool evicts;
};

}  // namespace ops
