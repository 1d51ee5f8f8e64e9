// The two steps of RANSAC, for callers who bring their own list of pixels.
#pragma once

#include "device/floats.h"
#include "voting/arguments.h"
#include "voting/rays.h"

namespace ops {

OPS_INLINE Ray ray_of(const Floats<3>& direct, const Floats<2>& coords, int64_t pixel, int64_t keypoint) {
  return {read(coords, pixel, 0), read(coords, pixel, 1), read(direct, pixel, keypoint, 0),
          read(direct, pixel, keypoint, 1)};
}

OPS_INLINE float3 vanishing_point(const Ray& a, const Ray& b) {
  const double moment_a = cross(a.dx, a.dy, a.x, a.y), moment_b = cross(b.dx, b.dy, b.x, b.y);
  const double x = cross(moment_a, a.dx, moment_b, b.dx), y = cross(moment_a, a.dy, moment_b, b.dy);
  const double z = cross(a.dx, a.dy, b.dx, b.dy);
  const double ax = a.dx * (x - z * a.x), ay = a.dy * (y - z * a.y);
  const double bx = b.dx * (x - z * b.x), by = b.dy * (y - z * b.y);
  if (ax * bx < 0 || ay * by < 0) return make_float3(0, 0, 0);
  return ax < 0 && ay < 0 && bx < 0 && by < 0 ? make_float3(-x, -y, -z) : make_float3(x, y, z);
}

// A thread per hypothesis. There are so few that the launch bounds it.
OPS_KERNEL generate_hypotheses(const HypothesisArguments args) {
  const int64_t i = grid_thread(), pixels = args.coords.size[0];
  if (i >= args.pairs.size[0] * args.pairs.size[1]) return;
  int64_t h = i;
  const int64_t keypoint = args.keypoints.peel(h);
  const int32_t first = args.pairs(h, keypoint, 0), second = args.pairs(h, keypoint, 1);
  const bool homogeneous = args.hypotheses.size[2] == 3;
  float3 point = make_float3(0, 0, 0);
  if (first >= 0 && first < pixels && second >= 0 && second < pixels) {
    const Ray a = ray_of(args.direct, args.coords, first, keypoint);
    const Ray b = ray_of(args.direct, args.coords, second, keypoint);
    if (homogeneous) {
      point = vanishing_point(a, b);
    } else {
      const float2 meeting = intersection(a, b);
      point = make_float3(meeting.x, meeting.y, 0);
    }
  }
  float* out = args.hypotheses.data + i * args.hypotheses.size[2];
  out[0] = point.x;
  out[1] = point.y;
  if (homogeneous) out[2] = point.z;
}

// Finding its way through strides and dtypes takes that kernel a fifth of its time.
template <bool kHomogeneous>
OPS_INLINE void generate_densely(const DenseHypothesisArguments& args) {
  const int32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= args.count) return;
  const int2 pair = __ldg(reinterpret_cast<const int2*>(args.pairs) + i);
  int32_t h = i;
  const int32_t keypoint = args.keypoints.peel_short(h);
  const auto ray = [&](int32_t pixel) {
    const float2 at = __ldg(reinterpret_cast<const float2*>(args.coords) + pixel);
    const float2 along = __ldg(reinterpret_cast<const float2*>(args.direct) +
                               (pixel * int32_t(args.keypoints.value) + keypoint));
    return Ray{at.x, at.y, along.x, along.y};
  };
  const bool listed = max(uint32_t(pair.x), uint32_t(pair.y)) < uint32_t(args.pixels);
  if constexpr (kHomogeneous) {
    reinterpret_cast<float3*>(args.hypotheses)[i] =
        listed ? vanishing_point(ray(pair.x), ray(pair.y)) : float3{};
  } else {
    reinterpret_cast<float2*>(args.hypotheses)[i] =
        listed ? intersection(ray(pair.x), ray(pair.y)) : float2{};
  }
}

OPS_KERNEL generate_dense_points(const DenseHypothesisArguments args) { generate_densely<false>(args); }
OPS_KERNEL generate_dense_vanishing_points(const DenseHypothesisArguments args) {
  generate_densely<true>(args);
}

template <bool kHomogeneous>
OPS_INLINE bool votes_for(float4 point, const Ray& unit, float threshold) {
  const float wx = point.x - point.z * unit.x, wy = point.y - point.z * unit.y;
  // With both products non-negative, the cosine is its own absolute value.
  const bool ahead = !kHomogeneous | ((wx * unit.dx >= 0) & (wy * unit.dy >= 0));
  return ahead & points_along(unit, wx, wy, threshold);
}

// A byte for each of the rays, which is 1 where it votes for the point.
OPS_INLINE uint32_t word_of_votes(float4 point, const Ray (&units)[kMarkInliersPixels], float threshold) {
  uint32_t votes = 0;
#pragma unroll
  for (int i = 0; i < kMarkInliersPixels; ++i) {
    if (votes_for<false>(point, units[i], threshold)) votes |= 1u << 8 * i;
  }
  return votes;
}

template <bool kHomogeneous>
OPS_INLINE void mark_bytes(const InlierArguments& args, const float4* points, int count,
                           const Ray (&units)[kMarkInliersPixels], uint8_t* entries) {
  const int64_t apart = kMarkInliersThreads * args.inliers.stride[2];
#pragma unroll 2
  for (int h = 0; h < count; ++h, entries += args.inliers.stride[0]) {
    const float4 point = points[h];
#pragma unroll
    for (int i = 0; i < kMarkInliersPixels; ++i) {
      if (votes_for<kHomogeneous>(point, units[i], args.threshold)) entries[i * apart] = 1;
    }
  }
}

// A block per tile of pixels, keypoint and group of hypotheses, with a thread per few pixels. Memory bounds
// it, since the entries that must stay as they are have to be read too.
OPS_KERNEL __launch_bounds__(kMarkInliersThreads) mark_inliers(const InlierArguments args) {
  __shared__ float4 points[kMarkInliersThreads];
  int64_t group = blockIdx.x;
  const bool homogeneous = args.hypotheses.size[2] == 3, in_words = args.in_words && !homogeneous;
  // Either way, a warp's stores are adjacent.
  const int apart = in_words ? 1 : kMarkInliersThreads;
  const int64_t pixel = args.tiles.peel(group) * kMarkInliersThreads * kMarkInliersPixels +
                        threadIdx.x * (in_words ? kMarkInliersPixels : 1);
  const int64_t keypoint = args.keypoints.peel(group), first = group * args.group_size;
  const int count = min(args.hypotheses.size[0] - first, int64_t(args.group_size));
  if (threadIdx.x < count) {
    const auto point = args.hypotheses[first + threadIdx.x][keypoint];
    points[threadIdx.x] = make_float4(read(point, 0), read(point, 1), homogeneous ? read(point, 2) : 1, 0);
  }
  const int64_t pixels = args.coords.size[0];
  Ray units[kMarkInliersPixels];
#pragma unroll
  for (int i = 0; i < kMarkInliersPixels; ++i) {
    units[i] = ray_of(args.direct, args.coords, min(pixel + i * apart, pixels - 1), keypoint);
  }
#pragma unroll
  for (int i = 0; i < kMarkInliersPixels; ++i) {
    // A ray without a direction never votes.
    units[i] = normalised(pixel + i * apart < pixels ? units[i] : Ray{});
  }
  __syncthreads();
  if (pixel >= pixels) return;

  uint8_t* entries = &args.inliers(first, keypoint, pixel);
  const int64_t step = args.inliers.stride[0];
  if (in_words) {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int start = 0; start < count; start += kAtOnce, entries += kAtOnce * step) {
      const auto word = [&](int h) -> uint32_t& { return *reinterpret_cast<uint32_t*>(entries + h * step); };
      uint32_t votes[kAtOnce], kept[kAtOnce];
#pragma unroll
      for (int h = 0; h < kAtOnce; ++h) kept[h] = start + h < count ? word(h) : 0;
#pragma unroll
      for (int h = 0; h < kAtOnce; ++h)
        votes[h] = word_of_votes(points[min(start + h, count - 1)], units, args.threshold);
#pragma unroll
      for (int h = 0; h < kAtOnce; ++h) {
        if (start + h < count && votes[h]) word(h) = (kept[h] & ~(votes[h] * 0xff)) | votes[h];
      }
    }
    return;
  }
  if (homogeneous) return mark_bytes<true>(args, points, count, units, entries);
  mark_bytes<false>(args, points, count, units, entries);
}

}  // namespace ops
