#pragma once

#include "device/divisor.h"
#include "device/types.h"

namespace ops {

// A block takes a tile of one image, and each of its threads a few pixels of one column.
constexpr int kTileColumns = 32;
constexpr int kTileBands = 4;
constexpr int kThreadRows = 2;
constexpr int kTileThreads = kTileColumns * kTileBands;
constexpr int kTileRows = kTileBands * kThreadRows;

// The grid is (across, down, image). Those that are too large run in parts, each from its own first tile.
struct Tiles {
  int height, width;
  int first_down;
  int64_t first_image;
};

// Every operator applies one 3×4 matrix, the first three rows of K·T·inv_K. An absent factor is the identity.
struct Cameras {
  Floats<3> K, T, inv_K;
};

// That matrix's gradient from each tile: (image, down, across, entry). Absent if no factor needs it.
constexpr int kMatrixEntries = 12;
using TileSums = View<float, 4>;

constexpr int kCameraGradThreads = 512;

struct CameraGradArguments {
  Cameras cameras;
  TileSums sums;
  Floats<3> grad_K, grad_T, grad_inv_K;
};

// Takes a projected coordinate to scale · coordinate + shift.
struct Rescale {
  float scale, shift;
};

struct Projection {
  float eps;
  Rescale u, v;
};

// In all of these, a result that is absent is not computed. Points are (B,4,H,W).

struct BackprojectArguments {
  Tiles tiles;
  Cameras cameras;
  Floats<4> depth, grad_points;
  View<float, 4> points;
  Floats<4> grad_depth;
  TileSums sums;
};

// For contiguous float32 depth whose rows divide into aligned quads, and dense matrices. The grid is (quads
// of an image, image).
constexpr int kQuadThreads = 128;

struct BackprojectQuadArguments {
  const float *depth, *inv_K;
  float* points;
  int matrix_stride;
  int quads;  // of an image
  Divisor across;
};

struct ProjectArguments {
  Tiles tiles;
  Cameras cameras;
  Projection projection;
  Floats<4> points, grad_grid;
  View<float, 4> grid;
  Floats<4> grad_points;
  TileSums sums;
};

constexpr int kChannelQuad = 4;

struct WarpArguments {
  Tiles tiles;
  Cameras cameras;
  Projection projection;
  Floats<4> source, depth, grad_warped;
  Floats<4> warped, grad_depth;
  View<float, 4> grad_source;
  int team;  // the lanes that split a pixel's channels: a power of two, from 2 to 32
  TileSums sums;
};

}  // namespace ops
