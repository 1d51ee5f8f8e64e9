#pragma once

#include "clouds/types.h"

namespace ops {

constexpr int kAuctionRounds = 9;
// A block has this many warps, each with points of its own. Where those would not fill the GPU, it has up to
// kMostParts, which all share the sums of one warp's points.
constexpr int kAuctionWarps = 4, kMostParts = 16;
// The most points, of both clouds, that one block can hold for all the rounds. ops/earth_mover.py has it too.
constexpr int kMostWholePoints = 1024;
constexpr int kMostWholeThreads = 512;

// The points of a are sources, and those of b sinks.
enum Role { kSources, kSinks };

// A team of lanes sums for a few points of one party, a chunk of the other at a time, with a lane per point
// of the chunk. The sinks dwindle, so their chunks are smaller, and a warp shares its fixed costs among more
// sources.
constexpr int kOwnersPerTeam = 4;
OPS_INLINE constexpr int chunk_size(int role) { return role == kSinks ? 16 : kWarpSize; }
OPS_INLINE constexpr int owners_per_warp(Role role) {
  return kWarpSize / chunk_size(1 - role) * kOwnersPerTeam;
}

// exp(−λd) is 2^(decay·d), for λ = 4⁷, 4⁶, and so on.
OPS_INLINE constexpr float decay_in(int round) { return -1.44269504f * 16384 / (1 << 2 * round); }

struct alignas(16) WeightedPoint {
  float x, y, z, weight;
};

// One side of the auction, sorted along a curve. Each pointer is to a contiguous array, cloud after cloud.
// A cloud is filled up to a multiple of 32 points with copies that have no weight or stock.
struct Party {
  Floats<3> input;
  WeightedPoint* points;   // a source's weight is its offer u, and a sink's its acceptance v
  float* stock;            // the supply or the capacity left
  int32_t* origin;         // each point's index in the input
  Box* boxes;              // around each chunk
  uint32_t* count;         // the points that still take part, which come first
  uint32_t slots, chunks;  // the room that each cloud has
  float initial_stock;
  // Optional results: the cost's gradient, and the weights by cloud, round and point.
  View<float, 3> grad, weights;
};

struct Round {
  int number;
  float decay;
};

struct AuctionArguments {
  Party parties[2];
  float* costs;      // by cloud and slot of the sources
  Floats<1> totals;  // by cloud, or absent
  Round round;
};

constexpr int kMatchThreads = 256;
// The rows of the match that a block writes or prices.
constexpr int kMatchRows = 32;

struct SumArguments {
  const float* costs;
  int64_t count, stride;  // for each cloud
  Floats<1> totals;
};

struct ExpandArguments {
  Floats<3> a, b;
  View<float, 3> u, v;
  Floats<3> match;
  Floats<2> spare;  // PointFlow's scratch, which is set to zero
  int rows;         // that a block writes at a time, at most kMatchRows
};

struct PriceArguments {
  Floats<3> of_rows, of_columns;  // the clouds
  Floats<3> match;
  uint32_t down, across;  // the blocks that a cloud has
  float* costs;           // one for each block
};

struct PullSide {
  Floats<3> own, other;
  Floats<3> match;  // by cloud, own point and other point
  Floats<3> grad;
};

// The columns are the match's denser axis, along which a warp's lanes run.
struct PullArguments {
  PullSide columns, rows;
  int64_t column_blocks;
};

OPS_INLINE constexpr int pulled_per_block(bool lanes_along_own) {
  return lanes_along_own ? kWarpSize : kMatchThreads / kWarpSize;
}

}  // namespace ops
