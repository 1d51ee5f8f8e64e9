// The kernels that write or read a whole match.
#include "device/scan.h"
#include "earth_mover/arguments.h"
#include "earth_mover/pair.h"

namespace ops {

// A thread per column of a few rows, whose sinks wait in shared memory. Arithmetic bounds it. A round's
// affinity is the fourth power of the next round's, which spares four of the nine exponentials.
OPS_KERNEL __launch_bounds__(kMatchThreads) expand_match(const ExpandArguments args) {
  struct alignas(16) Sink {
    float3 point;
    float v[kAuctionRounds];
  };
  __shared__ Sink sinks[kMatchRows];
  const int64_t n = args.a.size[1], m = args.b.size[1], k = grid_thread();

  for (int64_t cloud = blockIdx.z; cloud < args.a.size[0]; cloud += gridDim.z) {
    for (int64_t i = blockIdx.y * grid_threads() + k; i < args.spare.size[1];
         i += gridDim.y * grid_threads()) {
      write(0, args.spare, cloud, i);
    }
    const float3 source = point_at(args.a[cloud], min(k, n - 1));
    float u[kAuctionRounds];
#pragma unroll
    for (int round = 0; round < kAuctionRounds; ++round) u[round] = args.u(cloud, round, min(k, n - 1));

    for (int64_t first = int64_t(blockIdx.y) * args.rows; first < m; first += gridDim.y * args.rows) {
      const int rows = min(m - first, int64_t(args.rows));
      __syncthreads();
      if (threadIdx.x < rows) {
        const int64_t l = first + threadIdx.x;
        sinks[threadIdx.x].point = point_at(args.b[cloud], l);
        for (int round = 0; round < kAuctionRounds; ++round)
          sinks[threadIdx.x].v[round] = args.v(cloud, round, l);
      }
      __syncthreads();
      char* entry = &args.match(cloud, first, k);
#pragma unroll 4
      for (int row = 0; row < (k < n ? rows : 0); ++row, entry += args.match.stride[1]) {
        const Sink sink = sinks[row];
        const Pair pair(source, sink.point);
        float mass = 0, affinity = 0;
#pragma unroll
        for (int round = kAuctionRounds - 1; round >= 0; --round) {
          affinity =
              round % 2 ? (affinity * affinity) * (affinity * affinity) : pair.affinity(decay_in(round));
          mass += affinity * u[round] * sink.v[round];
        }
        store(entry, args.match.format, mass);
      }
    }
  }
}

// The cost of a few rows, with a thread per column. Reading the match bounds it.
OPS_INLINE void price(const PriceArguments& args) {
  __shared__ float4 of_rows[kMatchRows];
  const uint32_t band = blockIdx.x / args.across, cloud = band / args.down;
  const int64_t first = int64_t(band % args.down) * kMatchRows;
  const int64_t column = int64_t(blockIdx.x % args.across) * kMatchThreads + threadIdx.x;
  const int rows = min(args.match.size[1] - first, int64_t(kMatchRows));
  const int own_rows = column < args.match.size[2] ? rows : 0;

  const float3 own = point_at(args.of_columns[cloud], own_rows ? column : 0);
  const float3 other = point_at(args.of_rows[cloud], first + min(int(threadIdx.x), rows - 1));
  const char* mass = &args.match(cloud, first, column);
  float masses[kMatchRows];
#pragma unroll
  for (int i = 0; i < kMatchRows; ++i, mass += args.match.stride[1])
    masses[i] = load(mass, args.match.format, i < own_rows);
  if (threadIdx.x < kMatchRows) of_rows[threadIdx.x] = make_float4(other.x, other.y, other.z, 0);
  __syncthreads();
  float cost = 0;
#pragma unroll
  for (int i = 0; i < kMatchRows; ++i) {
    cost = fmaf(masses[i], Pair(own, position_of(of_rows[i])).distance(), cost);
  }
  cost = block_sum(cost);
  if (threadIdx.x == 0) args.costs[blockIdx.x] = cost;
}

OPS_KERNEL __launch_bounds__(kMatchThreads, 4) price_any(const PriceArguments args) { price(args); }
OPS_KERNEL __launch_bounds__(kMatchThreads, 4) price_float32(PriceArguments args) {
  assume_float32(args.of_rows, args.of_columns, args.match);
  price(args);
}

// The gradient of each point of one cloud. Several threads share a point, and add their sums in a fixed
// order. The other cloud passes through shared memory, so reading the match bounds it.
// kShort skips the empty part of a tile, which would slow down full ones.
template <bool kLanesAlongOwn, bool kShort>
OPS_INLINE void pull_side(const PullSide& args, int64_t block) {
  constexpr int kPoints = pulled_per_block(kLanesAlongOwn), kParts = kMatchThreads / kPoints;
  constexpr int kInFlight = 32, kAtOnce = 8, kTile = kInFlight * kParts;
  __shared__ float4 others[kTile];
  __shared__ float shares[3][kMatchThreads];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const int point = kLanesAlongOwn ? lane : warp, part = kLanesAlongOwn ? warp : lane;
  const int64_t index = block * kPoints + point;
  const bool inside = index < args.own.size[1];

  for (int64_t cloud = blockIdx.y; cloud < args.own.size[0]; cloud += gridDim.y) {
    float sums[3] = {};
    const float3 own = point_at(args.own[cloud], inside ? index : 0);
    for (int64_t start = 0; start < args.other.size[1]; start += kTile) {
      const int count = min(args.other.size[1] - start, int64_t(kTile)), left = inside ? count - part : 0;
      const auto past_end = [&](int i) { return kShort && i % kAtOnce == 0 && i * kParts >= count; };
      const char* mass = &args.match(cloud, index, start + part);
      float masses[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, mass += kParts * args.match.stride[2]) {
        if (past_end(i)) break;
        masses[i] = load(mass, args.match.format, i * kParts < left);
      }
      __syncthreads();
#pragma unroll
      for (int first = 0; first < kTile; first += kMatchThreads) {
        if (kShort && first >= count) break;
        const float3 other = point_at(args.other[cloud], start + min(first + int(threadIdx.x), count - 1));
        others[first + threadIdx.x] = make_float4(other.x, other.y, other.z, 0);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (past_end(i)) break;
        const float4 other = others[i * kParts + part];
        const Pair pair(own, other);
        pair.pull(masses[i] * pair.inverse_distance(), sums);
      }
    }
    __syncthreads();
    for (int sum = 0; sum < 3; ++sum) shares[sum][part * kPoints + point] = sums[sum];
    __syncthreads();
    if (inside && part < 3) {
      float total = 0;
#pragma unroll(kShort ? kParts : 1)
      for (int each = 0; each < kParts; ++each) total += shares[part][each * kPoints + point];
      write(total, args.grad, cloud, index, part);
    }
  }
}

// Both gradients of a cloud are computed at about the same time, so its match is mostly read from memory
// once.
template <bool kShort>
OPS_INLINE void pull(const PullArguments& args) {
  if (blockIdx.x < args.column_blocks) return pull_side<true, kShort>(args.columns, blockIdx.x);
  pull_side<false, kShort>(args.rows, blockIdx.x - args.column_blocks);
}

OPS_KERNEL __launch_bounds__(kMatchThreads, 4) pull_long(const PullArguments args) { pull<false>(args); }
OPS_KERNEL __launch_bounds__(kMatchThreads, 4) pull_short(const PullArguments args) { pull<true>(args); }

}  // namespace ops
