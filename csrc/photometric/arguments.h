#pragma once

#include "device/types.h"

namespace ops {

// A warp walks down a strip of an image, a lane to a column. The outer lanes only supply neighbours: a value
// depends on pixels one step away, and a gradient on pixels two steps away.
constexpr int kStripsPerBlock = 4;
constexpr int kValueRows = 8, kValueReach = 1;
constexpr int kGradientRows = 24, kGradientReach = 2;
constexpr int kDistanceRows = 4;

// The grid is (across, down, plane of the result), and a block's strips lie side by side.
struct Strips {
  int64_t first_down, first_plane;
};

// A pixel's score is ssim · dissimilarity + l1 · |x − y|.
struct ScoreWeights {
  float ssim, l1;
};

// Each channel of the output is the sum of the scores of `group` consecutive channels.
struct ScoreArguments {
  Floats<4> x, y;
  ScoreWeights weights;
  int64_t group;
  Strips strips;
  Floats<4> output;
};

// The score is symmetric, so exchanging the images gives the other gradient. All four have the same shape.
struct ScoreGradArguments {
  Floats<4> x, y, grad_score;
  ScoreWeights weights;
  Strips strips;
  Floats<4> grad_x;
};

constexpr int kColours = 3, kQuad = 4;

// The grid is (quads of an image, image).
template <typename T>
struct QuadArguments {
  uint32_t pixels;  // of an image
  float weight;
  const T *x, *y;
  T* score;  // or its gradient
  T* grad_x;
};

}  // namespace ops
