#pragma once

#include "device/divisor.h"
#include "device/types.h"

namespace ops {

// In these, hypotheses with three components are homogeneous.
struct HypothesisArguments {
  Floats<3> direct;
  Floats<2> coords;
  View<const int32_t, 3> pairs;
  Divisor keypoints;
  View<float, 3> hypotheses;
};

// The same for contiguous float32 tensors, which 32 bits can count.
struct DenseHypothesisArguments {
  const float *direct, *coords;
  const int32_t* pairs;
  int32_t count, pixels;
  Divisor keypoints;
  float* hypotheses;
};

constexpr int kMarkInliersThreads = 128;
constexpr int kMarkInliersPixels = 4;

struct InlierArguments {
  Floats<3> direct;
  Floats<2> coords;
  Floats<3> hypotheses;
  float threshold;
  Divisor tiles, keypoints;
  int group_size;  // the hypotheses that a block takes, at most one for each of its threads
  bool in_words;   // whether each thread's entries for a hypothesis are an aligned word
  View<uint8_t, 3> inliers;
};

// A word has a bit for each of 32 pixels of one row. A segment is the consecutive words that one warp takes.
struct ForegroundArguments {
  View<char, 3> mask;  // with strides in bytes
  bool only_ones;
  int64_t min_num, max_num;
  const int64_t* seed;
  Divisor segments, words_per_row;
  int64_t words_per_segment;
  View<int32_t, 2> words;
  int64_t *found, *kept;    // (B, segments): pixels before and after thinning
  View<int32_t, 3> pixels;  // (B, capacity, 2): x and y
  int32_t* voters;          // (B): how many are listed, or kTooFew
};

constexpr int32_t kTooFew = -1;

// What both layers have once the foreground is listed. A field is one keypoint of one image.
struct Election {
  Floats<5> vertex;
  View<int32_t, 3> pixels;
  const int32_t* voters;
  Divisor keypoints;
  float threshold;
  float* hypotheses;       // (fields, Hn, 2)
  View<int32_t, 2> votes;  // (fields, Hn)
};

struct ProposeArguments {
  Election election;
  Divisor hypotheses;
  View<const int32_t, 4> pairs;  // absent if they are to be drawn
  const int64_t* seed;
};

constexpr int kHypothesesPerLane = 16;
constexpr int kHypothesesPerWarp = kHypothesesPerLane * kWarpSize;

struct CountArguments {
  Election election;
  Divisor groups, slices;  // of a field's hypotheses, and of its voters
  float sine, cosine;      // of the angle within which a pixel votes
};

constexpr int kSummaryThreads = 512;

struct PointArguments {
  Election election;
  float* points;
};

struct CovarianceArguments {
  Election election;
  Floats<3> mean;
  int64_t min_hyp_num;
  float* covariance;
};

}  // namespace ops
