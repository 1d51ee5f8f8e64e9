// The general path: samples are written out as the columns of a matrix, which torch then multiplies.
//
// A team of lanes takes one pixel of one deformable group, and shares out the group's channels. In a
// channels-last image a team's loads and atomic additions are consecutive. In any other, a team is one lane,
// and a warp's are close together. The L2 cache and the columns' trip to memory bound the speed.
#include "deform_conv/arguments.h"
#include "deform_conv/bilinear.h"
#include "deform_conv/vector_atomics.h"

namespace ops {

template <typename Real>
struct Sample {
  Bilinear<Real> at;
  int64_t top_left;  // within a channel
  bool present[4];
};

template <typename T, typename Real>
OPS_INLINE Sample<Real> locate(const View<const T, 4>& image, Real y, Real x) {
  const int height = image.size[2], width = image.size[3];
  const bool inside = touches_image<Real>(y, x, height, width);
  if (!inside) y = x = 0;
  const int top = floor(y), left = floor(x);
  Sample<Real> sample{{y - floor(y), x - floor(x)}, &image(0, 0, top, left) - image.data};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sample.present[i] = inside && uint32_t(top) + i / 2 < height && uint32_t(left) + i % 2 < width;
  }
  return sample;
}

template <typename T, int Width>
OPS_INLINE void add_gradient(const ColumnArguments<T>& args, int64_t place, const Wide<T> (&terms)[Width]) {
  atomic_add(static_cast<Wide<T>*>(args.grad_image) + place, terms);
}

#if __CUDA_ARCH__ >= 600
template <int Width>
OPS_INLINE void add_gradient(const ColumnArguments<Half>& args, int64_t place, const float (&terms)[Width]) {
  if (args.half_sums) {
    atomic_add_halves(static_cast<Half*>(args.grad_image) + place, terms);
  } else {
    atomic_add(static_cast<float*>(args.grad_image) + place, terms);
  }
}
#endif

// Takes `Width` channels, which start `skipped` elements into the image. Backward, their column holds its own
// gradient on entry, which weights each corner's channels into `weighted`. Either way it ends up as the
// samples.
template <bool Backward, int Width, typename T, typename Real>
OPS_INLINE void sample_channels(const ColumnArguments<T>& args, const Sample<Real>& sample, Real mask,
                                int64_t skipped, Vector<T, Width>& place, Real (&weighted)[4]) {
  Vector<T, Width> corners[4] = {}, column;
  if (Backward) column = place;
  const int64_t first = skipped + sample.top_left;
  const auto step = [&](int i) { return i / 2 * args.image.stride[2] + i % 2 * args.image.stride[3]; };
  const T* const pixel = args.image.data + first;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!sample.present[i]) continue;
    corners[i] = *reinterpret_cast<const Vector<T, Width>*>(pixel + step(i));
  }
  if (Backward && args.grad_image) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Real terms[Width];
#pragma unroll
      for (int c = 0; c < Width; ++c) terms[c] = mask * sample.at.share(i) * widen(column.values[c]);
      if (sample.present[i]) add_gradient(args, first + step(i), terms);
    }
  }
#pragma unroll
  for (int c = 0; c < Width; ++c) {
    Real values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = widen(corners[i].values[c]);
      if (Backward) weighted[i] += widen(column.values[c]) * values[i];
    }
    column.values[c] = narrow<T>(mask * sample.at.value(values));
  }
  place = column;
}

template <bool Backward, int Width, typename T>
OPS_INLINE void sample_columns(const ColumnArguments<T>& args) {
  using Real = Wide<T>;
  const Window& window = args.window;
  const uint32_t team = 1 << args.team_bits, lane = threadIdx.x & (team - 1);
  const uint32_t warp = blockIdx.x * (kColumnThreads / kWarpSize) + threadIdx.x / kWarpSize;
  const uint32_t run = warp / args.warps_along_rows, group = run % args.offset_groups;
  const uint32_t place = run / args.offset_groups * args.warps_along_rows + warp % args.warps_along_rows;
  const uint32_t row = (place * kWarpSize + threadIdx.x % kWarpSize) >> args.team_bits;
  const uint32_t channels = uint32_t(args.image.size[1]) / args.offset_groups;
  const uint32_t first_channel = group * channels + blockIdx.z * args.channels_per_warp;
  const uint32_t end_channel = min(first_channel + args.channels_per_warp, (group + 1) * channels);
  const uint32_t teams_at_work = __ballot_sync(kFullWarp, row < args.columns.size[1]);
  if (row >= args.columns.size[1]) return;

  int64_t n = args.first_row + row;
  const int64_t x = args.output_w.peel(n), y = args.output_h.peel(n);
  const int taps = args.columns.size[2], first_tap = blockIdx.y * args.taps_per_warp;
  int64_t t = int64_t(group) * taps + first_tap;
  const T* offset = &args.offset(n, 2 * t, y, x);
  const T* masks = &args.mask(n, t, y, x);
  T* entries = &args.columns(0, row, first_tap, 0);
  const Real top = y * window.stride_h - window.pad_h, left = x * window.stride_w - window.pad_w;
  const Real dilation_h = window.dilation_h, dilation_w = window.dilation_w, kernel_w = window.kernel_w;

  // Each group of the convolution has a matrix of its own.
  const auto entry_of = [&](int32_t channel) {
    const int32_t within = args.group_channels.peel_short(channel);
    return channel * args.columns.stride[0] + within * args.columns.stride[3];
  };
  // Often a lane has just this one, so nothing about it is worked out again for each tap.
  const uint32_t own_channel = first_channel + lane * Width;
  const int64_t own_entry = entry_of(own_channel);
  const int64_t own_plane = &args.image(n, own_channel, 0, 0) - args.image.data;

  // Each tap's offset and mask are read a step ahead.
  T down, right, next_mask = narrow<T>(Real(1));
  const auto fetch = [&] {
    down = offset[0], right = offset[args.offset.stride[1]];
    if (args.mask.data) next_mask = *masks;
    offset += 2 * args.offset.stride[1], masks += args.mask.stride[1];
  };
  fetch();

  Real i = first_tap / window.kernel_w, j = first_tap % window.kernel_w;
#pragma unroll 1
  for (int k = min(taps - first_tap, args.taps_per_warp); k > 0; --k) {
    const Sample<Real> sample =
        locate(args.image, top + i * dilation_h + widen(down), left + j * dilation_w + widen(right));
    const Real mask = widen(next_mask);
    if (k > 1) fetch();

    Real weighted[4] = {};
    int64_t entry = own_entry, plane = own_plane;
#pragma unroll 1
    for (uint32_t c = own_channel; c < end_channel; entry = entry_of(c)) {
      sample_channels<Backward>(args, sample, mask, plane,
                                *reinterpret_cast<Vector<T, Width>*>(entries + entry), weighted);
      if ((c += team * Width) >= end_channel) break;
      plane += team * Width * args.image.stride[1];
    }

    if (Backward) {
      Real sums[] = {sample.at.slope_down(weighted), sample.at.slope_right(weighted),
                     sample.at.value(weighted)};
#pragma unroll 1
      for (int distance = team / 2; distance > 0; distance /= 2) {
        for (Real& sum : sums) sum += __shfl_xor_sync(teams_at_work, sum, distance);
      }
      if (lane == 0 && args.grad_offset.data) {
        args.grad_offset(n, 2 * t, y, x) = narrow<T>(mask * sums[0]);
        args.grad_offset(n, 2 * t + 1, y, x) = narrow<T>(mask * sums[1]);
      }
      if (lane == 0 && args.grad_mask.data) args.grad_mask(n, t, y, x) = narrow<T>(sums[2]);
    }

    ++t, entries += args.columns.stride[2];
    if (++j == kernel_w) j = 0, ++i;
  }
}

#define OPS_COLUMN_KERNEL(name, T, backward, width) \
  OPS_KERNEL name(const ColumnArguments<T> args) { sample_columns<backward, width>(args); }
#define OPS_ONE_CHANNEL(T, dtype)                   \
  OPS_COLUMN_KERNEL(columns_1_##dtype, T, false, 1) \
  OPS_COLUMN_KERNEL(columns_backward_1_##dtype, T, true, 1)
#define OPS_FOUR_CHANNELS(T, dtype) OPS_COLUMN_KERNEL(columns_4_##dtype, T, false, 4)
#define OPS_FOUR_BACKWARD(T, dtype) OPS_COLUMN_KERNEL(columns_backward_4_##dtype, T, true, 4)

OPS_FOR_EACH_FLOAT(OPS_ONE_CHANNEL)
OPS_ONE_CHANNEL(double, float64)
OPS_FOR_EACH_FLOAT(OPS_FOUR_CHANNELS)
// Without vector atomics, lanes fill the sectors that they add to only by taking one channel each.
#if __CUDA_ARCH__ >= 900
OPS_FOR_EACH_FLOAT(OPS_FOUR_BACKWARD)
#endif

}  // namespace ops
