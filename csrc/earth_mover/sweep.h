// The sum, for each point of one party, over the points of the other that are near enough to matter.
#pragma once

#include "earth_mover/arguments.h"
#include "earth_mover/pair.h"

namespace ops {

// An affinity of 2⁻⁶⁷ is below 1e-20, where even the largest offer moves nothing.
constexpr float kNegligibleExponent = -67;

// One cloud's part of a Party.
struct Members {
  WeightedPoint* points;
  float* stock;
  int32_t* origin;
  Box* boxes;
  uint32_t& count;

  OPS_INLINE Members(const Party& party, uint32_t cloud)
      : points(party.points + uint64_t(cloud) * party.slots),
        stock(party.stock + uint64_t(cloud) * party.slots),
        origin(party.origin + uint64_t(cloud) * party.slots),
        boxes(party.boxes + uint64_t(cloud) * party.chunks),
        count(party.count[cloud]) {}
};

// A point that isn't finite is near everything, so that the NaN it causes is not skipped.
OPS_INLINE Box box_of(const WeightedPoint& point) {
  const float3 position = position_of(point);
  const float far = infinity();
  return is_finite(position) ? box_of(position) : Box{{-far, -far, -far}, {far, far, far}};
}

// Leaves the team's total of values[i] in its lane i. Each exchange halves the values that a lane still
// holds.
template <int kLanes>
OPS_INLINE float total_by_lane(float (&values)[kOwnersPerTeam]) {
#pragma unroll
  for (int half = kOwnersPerTeam / 2; half > 0; half /= 2) {
    const bool upper = threadIdx.x & half;
#pragma unroll
    for (int i = 0; i < kOwnersPerTeam / 2; ++i) {
      if (i >= half) continue;
      const float kept = upper ? values[i + half] : values[i], given = upper ? values[i] : values[i + half];
      values[i] = kept + __shfl_xor_sync(kFullWarp, given, half);
    }
  }
#pragma unroll
  for (int i = kOwnersPerTeam; i < kLanes; i *= 2) values[0] += __shfl_xor_sync(kFullWarp, values[0], i);
  return values[0];
}

// One lane's point of a chunk.
struct Other {
  WeightedPoint point;
  float stock;
};

// A term that is needed wherever the affinity at `decay` is not negligible.
template <typename Add>
struct Term {
  float decay;
  Add add;  // add(pair, other, sums)
};

template <typename Add>
OPS_INLINE Term<Add> within(float decay, Add add) {
  return {decay, add};
}

// Adds up a term over every `step`th chunk from `first`, 32 in all, or those of them that `pending` has a bit
// for.
template <int kLanes, int kSums, typename Add>
OPS_INLINE void add_chunks(const Members& others, uint32_t first, uint32_t step, uint32_t pending,
                           const float3 (&owners)[kOwnersPerTeam], Add add,
                           float (&sums)[kOwnersPerTeam][kSums]) {
  if (!pending) return;
  const uint32_t start = first * kLanes + threadIdx.x % kLanes;
  const WeightedPoint* const points = opaque(others.points + start);
  const float* const stock = opaque(others.stock + start);
  const auto take = [&] {
    const uint32_t chunk = 31 - __clz(pending);
    pending ^= 1u << chunk;
    const float4 point = __ldg(reinterpret_cast<const float4*>(points + chunk * (step * kLanes)));
    return Other{{point.x, point.y, point.z, point.w}, __ldg(stock + chunk * (step * kLanes))};
  };
  const auto visit = [&](const Other& other) {
#pragma unroll
    for (int i = 0; i < kOwnersPerTeam; ++i) add(Pair(owners[i], other.point), other, sums[i]);
  };
  // Loading a chunk ahead hides the latency.
  Other next = take();
#pragma unroll 1
  while (pending) {
    const Other other = next;
    next = take();
    visit(other);
  }
  visit(next);
}

// Gives each pair to the first of `terms` that it is in range of, and then finishes each owner's sums. A
// warp's lanes test a chunk's box each, and then its teams, with their owners in registers, go through the
// chunks in range. The terms' instructions bound it.
template <bool kSplit, Role kOwners, int kSums, typename Finish, typename... Terms>
OPS_INLINE void sweep(const AuctionArguments& args, Finish finish, Terms... terms) {
  constexpr uint32_t kLanes = chunk_size(1 - kOwners);
  constexpr uint32_t kOwnersPerWarp = owners_per_warp(kOwners);
  const Party& party = args.parties[kOwners];
  // The clouds alternate, so that the blocks with sinks left start first and spread over the GPU.
  const uint32_t batch = party.input.size[0], cloud = blockIdx.x % batch, block = blockIdx.x / batch;
  const Members own(party, cloud), others(args.parties[1 - kOwners], cloud);
  const uint32_t size = party.input.size[1], owner_count = kOwners == kSinks ? own.count : size;
  const uint32_t count = kOwners == kSources ? others.count : args.parties[kSources].input.size[1];

  // Once most sinks are gone, the warps that they left idle share the sums of the rest.
  const uint32_t sharing = owner_count <= size / 4 ? 4 : owner_count <= size / 2 ? 2 : 1;
  const uint32_t parts = kSplit              ? blockDim.x / kWarpSize
                         : kOwners == kSinks ? sharing
                                             : 1,
                 shift = __ffs(parts) - 1;
  const uint32_t block_first = block * (kSplit ? 1 : kAuctionWarps >> shift) * kOwnersPerWarp;
  if (!kSplit && block_first >= owner_count) return;
  const uint32_t lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, part = warp & (parts - 1);
  const uint32_t warp_first = block_first + (warp >> shift) * kOwnersPerWarp;
  const uint32_t first = warp_first + lane / kLanes * kOwnersPerTeam, owner = first + lane % kLanes;
  // Owners past the last one are filling, which covers a whole block of sinks but only a warp of sources.
  if (!kSplit && kOwners == kSources && __all_sync(kFullWarp, warp_first >= owner_count)) return;

  // Latency bounds a split sweep, so it asks for all of these before it needs any, the counts included.
  const Box first_box = others.boxes[min(part + lane * parts, args.parties[1 - kOwners].chunks - 1)];
  const float stock = kSplit ? own.stock[first + lane % kOwnersPerTeam] : 0;
  const Box around = warp_box(box_of(own.points[warp_first + lane % kOwnersPerWarp]), kOwnersPerWarp);
  float3 owners[kOwnersPerTeam];
#pragma unroll
  for (int i = 0; i < kOwnersPerTeam; ++i) owners[i] = position_of(own.points[first + i]);

  float sums[kOwnersPerTeam][kSums] = {};
  const uint32_t chunks = !kSplit || block_first < owner_count ? (count + kLanes - 1) / kLanes : 0;
  float gap = kSplit ? squared_gap(around, first_box) : 0;
  for (uint32_t base = part; base < chunks; base += kWarpSize * parts) {
    if (!kSplit || base != part) {
      const Box box = others.boxes[min(base + lane * parts, chunks - 1)];
      gap = squared_gap(around, box);
    }
    uint32_t left = __ballot_sync(kFullWarp, base + lane * parts < chunks);
    const auto claim = [&](float decay) {
      const uint32_t in_range = left & __ballot_sync(kFullWarp, decay * gap > kNegligibleExponent);
      left ^= in_range;
      return in_range;
    };
    (add_chunks<kLanes>(others, base, parts, claim(terms.decay), owners, terms.add, sums), ...);
  }

  float totals[kSums];
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) {
    float values[kOwnersPerTeam];
#pragma unroll
    for (int i = 0; i < kOwnersPerTeam; ++i) values[i] = sums[i][sum];
    totals[sum] = total_by_lane<kLanes>(values);
  }
  const bool holds_total = lane % kLanes < kOwnersPerTeam;
  if (parts > 1) {
    __shared__ float shares[kSplit ? kMostParts : kAuctionWarps][kSums][kOwnersPerWarp];
    for (int sum = 0; holds_total && sum < kSums; ++sum) shares[warp][sum][owner - warp_first] = totals[sum];
    __syncthreads();
    if (part == 0 && holds_total) {
#pragma unroll(kSplit ? 5 : 1)
      for (uint32_t each = 1; each < parts; ++each) {
        for (int sum = 0; sum < kSums; ++sum) totals[sum] += shares[warp + each][sum][owner - warp_first];
      }
    }
  }
  if (part == 0 && holds_total && owner < owner_count) {
    finish(cloud, owner, totals, kSplit ? stock : own.stock[owner]);
  }
}

// The same sums by one block, over every pair of a small cloud. The first term must cover the others. A team
// of lanes takes two owners at a time, which halves the reads of shared memory.
template <Role kOwners, int kSums, typename Finish, typename Add>
OPS_INLINE void sweep_whole(const AuctionArguments& args, Finish finish, Add add) {
  const Members own(args.parties[kOwners], blockIdx.x), others(args.parties[1 - kOwners], blockIdx.x);
  const uint32_t owners = args.parties[kOwners].input.size[1],
                 count = args.parties[1 - kOwners].input.size[1];
  uint32_t lanes = kWarpSize;
  while (lanes > 1 && lanes * owners > 2 * blockDim.x) lanes /= 2;
  const uint32_t lane = threadIdx.x & (lanes - 1), shift = __ffs(lanes) - 1;
  // Counted, so that the unrolled steps overlap.
  const int steps = (count - lane + lanes - 1) >> shift;
  __syncthreads();
  for (uint32_t first = 0; first < owners; first += 2 * (blockDim.x >> shift)) {
    const uint32_t owner = first + 2 * (threadIdx.x >> shift);
    float even[kSums] = {}, odd[kSums] = {};
    if (owner < owners) {
      const float3 one = position_of(own.points[owner]),
                   next = position_of(own.points[min(owner + 1, owners - 1)]);
#pragma unroll 4
      for (int step = 0; step < steps; ++step) {
        const uint32_t i = lane + step * lanes;
        const Other other = {others.points[i], others.stock[i]};
        add(Pair(one, other.point), other, even);
        add(Pair(next, other.point), other, odd);
      }
    }
    for (uint32_t distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
      for (int sum = 0; sum < kSums; ++sum) {
        even[sum] += __shfl_xor_sync(kFullWarp, even[sum], distance);
        odd[sum] += __shfl_xor_sync(kFullWarp, odd[sum], distance);
      }
    }
#pragma unroll 1
    for (uint32_t which = lane; which < 2 && owner + which < owners; which += lanes) {
#pragma unroll
      for (int sum = 0; sum < kSums; ++sum) even[sum] = which ? odd[sum] : even[sum];
      finish(blockIdx.x, owner + which, even, own.stock[owner + which]);
    }
  }
}

// Who takes a point's sums: one warp, all the warps of a block, or a team of the block that has the whole
// cloud.
enum Division { kByWarp, kByBlock, kWhole };

template <Division kDivision, Role kOwners, int kSums, typename Finish, typename First, typename... Rest>
OPS_INLINE void sum_pairs(const AuctionArguments& args, Finish finish, First first, Rest... rest) {
  if constexpr (kDivision == kWhole) {
    sweep_whole<kOwners, kSums>(args, finish, first.add);
  } else {
    sweep<kDivision == kByBlock, kOwners, kSums>(args, finish, first, rest...);
  }
}

}  // namespace ops
