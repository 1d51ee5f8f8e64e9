// The arguments of staging.cu.
#pragma once

#include "deform_conv/fused_arguments.h"

namespace ops {

constexpr int kStagingThreads = 256;
// What a block moves of an image, and what it zeroes or sums.
constexpr int kLayoutPixels = kStagingThreads / 2, kLayoutVectors = 8;
constexpr int kBlockFloats = 8 * kStagingThreads;

// A packed image is (N, H, W, channels). Its channels come in segments, each padded with zeros to whole
// vectors.
template <typename Strided, typename Packed>
struct LayoutArguments {
  View<Strided, 4> image;
  Packed* packed;
  Divisor width, height;
  int segment;              // without its padding
  Divisor segment_vectors;  // with it
  int vectors;              // in a pixel
};

// Which kernel a packed weight is for.
enum class WeightForm { Forward, ExactForward, DataGradient };

template <typename T>
struct PackedWeightArguments {
  Window window;
  UnitOrder order;
  WeightForm form;
  int outputs, padded_outputs;  // O/G
  uint32_t group_blocks;
  View<const T, 4> weight;
  Vector<T>* packed;
  Unit* units;
};

template <typename T>
struct WeightSumArguments {
  UnitOrder order;
  uint32_t count;
  const float* sums;  // as in WeightGradientArguments
  T* gradient;
};

struct ZeroArguments {
  float* data;
  int64_t count;
};

template <typename T>
struct SumArguments {
  const float* parts;  // (part_count, count)
  int part_count;
  int64_t count;
  T* total;
};

// One of the jobs that share a launch. Each has the blocks after those of the one before.
template <typename Arguments>
struct Task {
  int64_t blocks;
  union {
    char none[sizeof(Arguments)];
    Arguments args;
  };

  OPS_INLINE Task() : blocks(0), none{} {}
};

template <typename T>
struct PrepareArguments {
  Task<PackedWeightArguments<T>> weight;
  Task<LayoutArguments<const T, Vector<T>>> images[2];
  Task<ZeroArguments> zeros[5];
};

template <typename T>
struct FinishArguments {
  Task<WeightSumArguments<T>> weight;
  Task<LayoutArguments<T, const Vector<float>>> image;
  Task<SumArguments<T>> sums[4];
};

}  // namespace ops
