#pragma once

#include "clouds/types.h"

namespace ops {

constexpr int kMaxSearchThreads = 256;
constexpr int kLeafPoints = 16;

constexpr int kAllPairsThreads = 256, kAllPairsTile = 1024, kQueriesPerTeam = 4;

struct alignas(16) IndexedPoint {
  float x, y, z;
  uint32_t index;
};

// A tree of boxes per cloud. Level 0 has one around each leaf, and the others one around each 32 of the level
// below. The spare element of a box's low corner has the bits of the lowest index inside.
struct Forest {
  static constexpr int kLevels = 3;

  IndexedPoint* points;  // sorted, in whole leaves
  Box* boxes[kLevels];
  uint32_t width[kLevels];  // the boxes that each cloud has
  int32_t* finite;          // whether all of a cloud's coordinates are
  int32_t* cells;           // the sort's scratch space
};

// How the comparison of all pairs is divided. Few queries can't fill the GPU, so their targets are split too.
struct Shares {
  uint32_t team;    // lanes: 4, 8, 16 or 32
  uint32_t blocks;  // for the queries of one cloud
  uint32_t splits;
  int64_t split_size;
  int64_t* finds;  // by cloud, query and split, if there are several
};

struct NearestSide {
  Floats<3> points;
  Floats<2> distance;
  View<int32_t, 2> index;  // may be absent
  Forest forest;
  Shares shares;
};

// The grid's second axis chooses the side that a block works for.
struct NearestArguments {
  NearestSide sides[2];
};

constexpr int kMostPointsInOneLaunch = 512;

struct NearestGradSide {
  Floats<3> points;
  View<const int32_t, 2> index;
  Floats<2> grad_distance;  // may be absent
  View<float, 3> grad_points;
};

struct NearestGradArguments {
  NearestGradSide sides[2];
};

}  // namespace ops
