// The arguments of planes.cu and planes_backward.cu.
#pragma once

#include "deform_conv/arguments.h"

namespace ops {

// Kernels keep this many outputs in registers, and ignore those that a layer lacks. One backward kernel has
// many.
constexpr int kFewOutputs = 18, kManyOutputs = 32;
constexpr int kPlanePixels = 2;  // for each thread, forward
constexpr int kMaxPlaneThreads = 896;
constexpr int kPlaneGradThreads = 192;
constexpr int kMaxTapsPerWarp = 3;  // backward

// A channel in shared memory has a border of zeros, and a second row of them below.
OPS_INLINE constexpr int plane_pitch(int width) { return width + 2; }
OPS_INLINE constexpr int plane_cells(int height, int width) {
  return ((height + 3) * plane_pitch(width) + 3) / 4 * 4;
}
// The weights of one tap are read four at a time.
OPS_INLINE constexpr int weight_pitch(int outputs) { return (outputs + 3) / 4 * 4; }

// Forward, shared memory holds two channels, each followed by its weights.
OPS_INLINE constexpr int plane_stage_floats(int cells, int taps, int outputs) {
  return cells + taps * weight_pitch(outputs);
}
// Backward: a channel, its gradient, a float for each warp, and weights, which a warp may read past the last
// tap.
OPS_INLINE constexpr int plane_grad_floats(int cells, int taps, int outputs) {
  return 2 * cells + kWarpSize + (taps + kMaxTapsPerWarp - 1) * weight_pitch(outputs);
}

// D = C. Each image of offset, mask and grad_output is contiguous, and so are the weight and the gradients.
template <typename T>
struct PlaneArguments {
  Window window;
  View<const T, 4> input;
  View<const T, 3> offset;  // (N, 2CK, P)
  View<const T, 3> mask;    // (N, CK, P), or absent
  View<const T, 4> weight;  // (G, O/G, C/G, K)
  // Forward only.
  View<const T, 1> bias;  // or absent
  View<T, 3> output;      // (N, O, P), with any strides
  int part_channels;      // A block sums this many channels.
  float* parts;           // If that isn't all of them, their sums go here, each laid out as the output is.
  // Backward only. Each but the first may be absent.
  View<const T, 3> grad_output;
  float *grad_input, *grad_weight;  // added to
  View<T, 3> grad_offset, grad_mask;
  int64_t runs_per_block;  // of 32 pixels
};

}  // namespace ops
