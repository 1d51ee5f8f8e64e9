// Shapes use the letters of ops.deform_conv's docstring, with K taps and P = Ho·Wo output pixels.
// docs/deformable-internals.md says which kernels a layer gets.
#pragma once

#include "device/divisor.h"
#include "device/types.h"

namespace ops {

// Where each tap of each output pixel lands before its offset is added.
struct Window {
  int kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, output_w;
};

// Consecutive elements, moved by one instruction.
template <typename T, int Count = 16 / sizeof(T)>
struct alignas(sizeof(T) * Count) Vector {
  T values[Count];
};

// columns.cu

constexpr int kColumnThreads = 256;

// One piece of the problem: m consecutive rows, of the N·P that the output pixels of all images make.
template <typename T>
struct ColumnArguments {
  Window window;
  int64_t first_row;
  Divisor output_w, output_h;
  Divisor group_channels;  // C/G
  int offset_groups;       // D
  int team_bits;           // 2^team_bits lanes of a warp share a sample.
  int taps_per_warp, channels_per_warp;
  // A block's warps take neighbouring groups if this is 1. Otherwise it counts the warps of a group.
  uint32_t warps_along_rows;
  View<const T, 4> image, offset, mask;  // The mask may be absent.
  View<T, 4> columns;                    // (G, m, K, C/G)
  // Backward only. Each may be absent.
  void* grad_image;  // added to, and laid out as the image is
  bool half_sums;    // whether that holds Half, and not the type that sums have
  View<T, 4> grad_offset, grad_mask;
};

}  // namespace ops
