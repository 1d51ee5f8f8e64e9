// The forward pass where each channel has its own offsets and feeds few outputs. Offsets and masks are then
// nearly all the data, and reading them once bounds the speed.
//
// A block takes consecutive pixels of one image and group, and keeps their outputs in registers. It samples
// one channel from shared memory while the next arrives, and loads each tap's offsets a step ahead. Where
// that would leave most of the GPU idle, blocks also share out the channels.
#include "deform_conv/plane.h"

namespace ops {

template <typename T>
OPS_INLINE void convolve_planes(const PlaneArguments<T>& args) {
  const Window& window = args.window;
  const Plane plane{int(args.input.size[2]), int(args.input.size[3])};
  const int outputs = args.weight.size[1], channels = args.weight.size[2], taps = args.weight.size[3];
  const int pixels = args.offset.size[2];
  const uint32_t n = blockIdx.x / uint32_t(args.weight.size[0]),
                 group = blockIdx.x % uint32_t(args.weight.size[0]);
  const int lane = threadIdx.x % kWarpSize;
  const int first_pixel = (blockIdx.y * blockDim.x + threadIdx.x - lane) * kPlanePixels + lane;

  const int stage_floats = plane_stage_floats(plane.cells(), taps, kFewOutputs);
  const auto stage = [&](int channel) { return dynamic_shared<float>() + (channel & 1) * stage_floats; };
  const auto start_loading = [&](int channel) {
    plane.start_loading(stage(channel), args.input[n][group * channels + channel]);
    start_loading_weights<kFewOutputs>(stage(channel) + plane.cells(), args.weight, group, channel);
    end_copy_batch();
  };

  int channel = blockIdx.z * args.part_channels;
  const int end = min(channel + args.part_channels, channels), steps = (end - channel) * taps;
  const int64_t first_sample = (int64_t(group) * channels + channel) * taps;
  const T* offset = &args.offset(n, 2 * first_sample, 0) + first_pixel;
  const T* mask = &args.mask(n, first_sample, 0) + first_pixel;
  Deformation<T> next[kPlanePixels];
  const auto fetch = [&](int step) {
    const int offsets_left = step < steps ? pixels - first_pixel : 0,
              masks_left = args.mask.data ? offsets_left : 0;
    const T* const right = offset + pixels;
#pragma unroll
    for (int p = 0; p < kPlanePixels; ++p) {
      read_once_if(p * kWarpSize < offsets_left, offset + p * kWarpSize, next[p].down);
      read_once_if(p * kWarpSize < offsets_left, right + p * kWarpSize, next[p].right);
      read_once_if(p * kWarpSize < masks_left, mask + p * kWarpSize, next[p].mask);
    }
    offset = right + pixels;
    mask += pixels;
  };
  fetch(0);

  float2 origins[kPlanePixels];
  GridWalk walk(first_pixel, kWarpSize, window.output_w);
#pragma unroll
  for (int p = 0; p < kPlanePixels; ++p, walk.advance())
    origins[p] = window_origin(window, walk.row, walk.column);
  zero_shared(2 * stage_floats);
  start_loading(channel);

  float sums[kPlanePixels][kFewOutputs] = {};
  int tap = 0, tap_column = 0;
  float2 shift = {0, 0};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if (tap == 0) {
      await_copies<0>();
      if (channel + 1 < end) start_loading(channel + 1);
    }

    float2 positions[kPlanePixels];
    float samples[kPlanePixels];
#pragma unroll
    for (int p = 0; p < kPlanePixels; ++p) {
      positions[p] = {origins[p].x + shift.x + widen(next[p].right),
                      origins[p].y + shift.y + widen(next[p].down)};
      samples[p] = widen(next[p].mask);
    }
    fetch(step + 1);
#pragma unroll
    for (int p = 0; p < kPlanePixels; ++p) {
      const PlaneSample sample = plane.locate(positions[p].y, positions[p].x);
      float corners[4];
      plane.read(stage(channel), sample, corners);
      samples[p] *= sample.at.value(corners);
    }

    float weights[kFewOutputs];
    read_weights(stage(channel) + plane.cells(), tap, weights);
#pragma unroll
    for (int o = 0; o < kFewOutputs; ++o) {
#pragma unroll
      for (int p = 0; p < kPlanePixels; ++p) sums[p][o] += weights[o] * samples[p];
    }

    shift.x += window.dilation_w;
    if (++tap_column == window.kernel_w) tap_column = 0, shift = {0, shift.y + window.dilation_h};
    if (++tap == taps) tap = 0, shift.y = 0, ++channel;
  }

  int64_t index = &args.output(n, group * outputs, first_pixel) - args.output.data;
  float* const part = args.parts + blockIdx.z * args.output.numel();
#pragma unroll
  for (int o = 0; o < kFewOutputs; ++o, index += args.output.stride[1]) {
    if (o == outputs) break;
    const float bias = args.bias.data && blockIdx.z == 0 ? widen(args.bias(group * outputs + o)) : 0;
#pragma unroll
    for (int p = 0; p < kPlanePixels; ++p) {
      if (first_pixel + p * kWarpSize >= pixels) continue;
      const int64_t place = index + p * kWarpSize * args.output.stride[2];
      if (args.parts) {
        part[place] = sums[p][o] + bias;
      } else {
        args.output.data[place] = narrow<T>(sums[p][o] + bias);
      }
    }
  }
}

#define OPS_PLANE_KERNEL(T, dtype)                                                                 \
  OPS_KERNEL __launch_bounds__(kMaxPlaneThreads, 1) planes_##dtype(const PlaneArguments<T> args) { \
    convolve_planes(args);                                                                         \
  }
OPS_FOR_EACH_FLOAT(OPS_PLANE_KERNEL)

}  // namespace ops
