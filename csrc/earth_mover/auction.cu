// The nine rounds, without a matrix. In each, the sinks accept offers, the sources settle and make their next
// offers, and the sinks that are now full are dropped. Few pairs are ever visited: in the early rounds only
// near ones count, and by the late ones most sinks are full. Every sum has a fixed order, so results repeat
// to the bit.
#include "clouds/sort.h"
#include "device/scan.h"
#include "earth_mover/sweep.h"

namespace ops {

constexpr float kTiny = 1e-9f;

// Unlike fmaxf and fminf, these keep a NaN.
OPS_INLINE float at_least_zero(float value) { return value < 0 ? 0 : value; }
OPS_INLINE float at_most_one(float value) { return value > 1 ? 1 : value; }

// Records that the first `count` points take part, adds the filling after them, and boxes each chunk.
OPS_INLINE void enrol(const Members& members, uint32_t count, uint32_t chunk) {
  __syncthreads();
  if (threadIdx.x == 0) members.count = count;
  for (uint32_t i = threadIdx.x; i / kWarpSize * kWarpSize < count; i += blockDim.x) {
    const WeightedPoint point = members.points[min(i, count - 1)];
    if (i >= count) members.points[i] = {point.x, point.y, point.z, 0}, members.stock[i] = 0;
    const Box box = warp_box(box_of(point), chunk);
    if (i % chunk == 0) members.boxes[i / chunk] = box;
  }
}

// Gives place i its stock, and clears the results of point i. A sink that is dropped writes no more weights.
OPS_INLINE void reset(const Party& party, uint32_t cloud, uint32_t i) {
  Members(party, cloud).stock[i] = party.initial_stock;
  for (int axis = 0; party.grad.data && axis < 3; ++axis) party.grad(cloud, i, axis) = 0;
  for (int round = 0; party.weights.data && round < kAuctionRounds; ++round)
    party.weights(cloud, round, i) = 0;
}

// A block per cloud and party. The stock holds the sort's cells until it is filled.
OPS_KERNEL __launch_bounds__(kMaxSortThreads) auction_open(const AuctionArguments args) {
  const Party& party = args.parties[blockIdx.y];
  const Members members(party, blockIdx.x);
  const uint32_t count = party.input.size[1];
  sort_along_curve<true>(party.input[blockIdx.x], count, reinterpret_cast<int32_t*>(members.stock),
                         [&](uint32_t position, uint32_t index, float3 point) {
                           members.points[position] = {point.x, point.y, point.z, 0};
                           members.origin[position] = index;
                         });
  enrol(members, count, chunk_size(blockIdx.y));
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) reset(party, blockIdx.x, i);
}

// A block per cloud moves the sinks that still have capacity to the front, in order. Latency bounds it.
OPS_KERNEL __launch_bounds__(kMaxSortThreads) auction_drop_full(const AuctionArguments args) {
  const Members sinks(args.parties[kSinks], blockIdx.x);
  const uint32_t count = sinks.count;
  uint32_t kept = 0;
  for (uint32_t first = 0; first < count; first += blockDim.x) {
    const uint32_t from = min(first + threadIdx.x, count - 1);
    const WeightedPoint point = sinks.points[from];
    const float capacity = sinks.stock[from];
    const int32_t origin = sinks.origin[from];
    const bool keep = first + threadIdx.x < count && capacity != 0;
    const uint32_t to = kept + sum_before(keep);
    kept += __syncthreads_count(keep);
    if (keep) sinks.points[to] = point, sinks.stock[to] = capacity, sinks.origin[to] = origin;
  }
  enrol(sinks, kept, chunk_size(kSinks));
}

OPS_INLINE void set_weight(const Party& party, int round, uint32_t cloud, uint32_t i, float weight) {
  const Members members(party, cloud);
  members.points[i].weight = weight;
  if (party.weights.data && round < kAuctionRounds) party.weights(cloud, round, members.origin[i]) = weight;
}

OPS_INLINE void add_grad(const Party& party, uint32_t cloud, uint32_t i, float weight, const float* pull) {
  float* const grad = &party.grad(cloud, Members(party, cloud).origin[i], 0);
  for (int axis = 0; axis < 3; ++axis) grad[axis] += weight * pull[axis];
}

// What a step works out besides the weights.
enum Extras { kNoExtras, kWithCost, kWithGrad };

// A source spreads its supply over its reach: the sinks' capacities, weighted by affinity.
template <Division kDivision, Extras = kNoExtras>
OPS_INLINE void offer(const AuctionArguments& args, Round round) {
  const Party& party = args.parties[kSources];
  const auto add = [&](const Pair& pair, const Other& sink, float* reach) {
    *reach = fmaf(pair.affinity(round.decay), sink.stock, *reach);
  };
  const auto finish = [&](uint32_t cloud, uint32_t k, const float* reach, float supply) {
    set_weight(party, 0, cloud, k, supply / (kTiny + *reach));
    args.costs[uint64_t(cloud) * party.slots + k] = 0;
  };
  sum_pairs<kDivision, kSources, 1>(args, finish, within(round.decay, add));
}

template <Division kDivision, Extras kExtras>
OPS_INLINE void accept(const AuctionArguments& args, Round round) {
  constexpr bool kGrad = kExtras == kWithGrad;
  enum { kOffered, kPull };
  const Party& party = args.parties[kSinks];
  const auto add = [&](const Pair& pair, const Other& source, float* sums) {
    const float affinity = pair.affinity(round.decay), u = source.point.weight;
    sums[kOffered] = fmaf(affinity, u, sums[kOffered]);
    if (kGrad) pair.pull(affinity * u * pair.inverse_distance(), sums + kPull);
  };
  const auto finish = [&](uint32_t cloud, uint32_t l, const float* sums, float capacity) {
    const Members sinks(party, cloud);
    const float offered = __fmul_rn(capacity, sums[kOffered]);
    const float v = capacity * at_most_one(capacity / (offered + kTiny));
    if (kGrad) add_grad(party, cloud, l, v, sums + kPull);
    sinks.stock[l] = at_least_zero(capacity - offered);
    set_weight(party, round.number, cloud, l, v);
  };
  sum_pairs<kDivision, kSinks, kPull + 3 * kGrad>(args, finish, within(round.decay, add));
}

// This round's affinity is the fourth power of the next round's, so one exponential serves both.
template <Division kDivision, Extras kExtras>
OPS_INLINE void settle(const AuctionArguments& args, Round round) {
  constexpr bool kGrad = kExtras == kWithGrad;
  enum { kReach, kTaken, kCost, kPull };
  const Party& party = args.parties[kSources];
  const float next_decay = round.decay / 4;
  const auto add_all = [&](const Pair& pair, const Other& sink, float* sums) {
    const float v = sink.point.weight;
    const float next = pair.affinity(next_decay), root = next * next, affinity = root * root;
    sums[kReach] = fmaf(next, sink.stock, sums[kReach]);
    sums[kTaken] = fmaf(affinity, v, sums[kTaken]);
    if (kExtras == kNoExtras) return;
    const float weight = affinity * (v * pair.inverse_distance());
    sums[kCost] = fmaf(weight, pair.squared, sums[kCost]);
    if (kGrad) pair.pull(weight, sums + kPull);
  };
  const auto add_reach = [&](const Pair& pair, const Other& sink, float* sums) {
    sums[kReach] = fmaf(pair.affinity(next_decay), sink.stock, sums[kReach]);
  };
  const auto finish = [&](uint32_t cloud, uint32_t k, const float* sums, float stock) {
    const Members sources(party, cloud);
    float& cost = args.costs[uint64_t(cloud) * party.slots + k];
    const float u = sources.points[k].weight;
    const float supply = at_least_zero(fmaf(-u, sums[kTaken], stock));
    // Only this thread adds to it, but an atomic addition doesn't wait for the old value.
    if (kExtras != kNoExtras && kDivision == kByBlock) atomic_add(&cost, u * sums[kCost]);
    if (kExtras != kNoExtras && kDivision != kByBlock) cost = fmaf(u, sums[kCost], cost);
    if (kGrad) add_grad(party, cloud, k, u, sums + kPull);
    sources.stock[k] = supply;
    set_weight(party, round.number + 1, cloud, k, supply / (kTiny + sums[kReach]));
  };
  sum_pairs<kDivision, kSources, kExtras == kNoExtras ? kCost : kPull + 3 * kGrad>(
      args, finish, within(round.decay, add_all), within(next_decay, add_reach));
}

// The block adds up one cloud's costs.
OPS_INLINE void add_up(const float* costs, int64_t count, const Floats<1>& totals) {
  float sum = 0;
#pragma unroll 4
  for (int64_t k = threadIdx.x; k < count; k += blockDim.x) sum += costs[k];
  sum = block_sum(sum);
  if (threadIdx.x == 0) write(sum, totals, blockIdx.x);
}

// A block per cloud runs all the rounds in shared memory. For small clouds, that takes less time than
// launching them would.
OPS_KERNEL __launch_bounds__(kMostWholeThreads, 1) auction_whole(AuctionArguments args) {
  __shared__ WeightedPoint points[kMostWholePoints];
  __shared__ float stock[kMostWholePoints], costs[kMostWholePoints];
  __shared__ int32_t origin[kMostWholePoints];
  const uint32_t sources = args.parties[kSources].input.size[1];
  args.costs = costs;
#pragma unroll
  for (int role = 0; role < 2; ++role) {
    Party& party = args.parties[role];
    const uint32_t first = role == kSinks ? sources : 0;
    party.points = points + first, party.stock = stock + first, party.origin = origin + first,
    party.slots = 0;
    for (uint32_t i = threadIdx.x; i < party.input.size[1]; i += blockDim.x) {
      const float3 point = point_at(party.input[blockIdx.x], i);
      party.points[i] = {point.x, point.y, point.z, 0};
      party.origin[i] = i;
      reset(party, blockIdx.x, i);
    }
  }
  offer<kWhole>(args, args.round);
#pragma unroll 1
  for (Round round = args.round; round.number < kAuctionRounds; ++round.number, round.decay /= 4) {
    if (args.parties[kSinks].grad.data) {
      accept<kWhole, kWithGrad>(args, round);
    } else {
      accept<kWhole, kNoExtras>(args, round);
    }
    if (args.parties[kSources].grad.data) {
      settle<kWhole, kWithGrad>(args, round);
    } else if (args.totals.data) {
      settle<kWhole, kWithCost>(args, round);
    } else {
      settle<kWhole, kNoExtras>(args, round);
    }
  }
  __syncthreads();
  if (args.totals.data) add_up(costs, sources, args.totals);
}

OPS_KERNEL __launch_bounds__(kMaxSortThreads) add_costs(const SumArguments args) {
  add_up(args.costs + blockIdx.x * args.stride, args.count, args.totals);
}

#define OPS_STEP(name, step, extras)                                                                   \
  OPS_KERNEL __launch_bounds__(kAuctionWarps* kWarpSize) auction_##name(const AuctionArguments args) { \
    step<kByWarp, extras>(args, args.round);                                                           \
  }                                                                                                    \
  OPS_KERNEL __launch_bounds__(kMostParts* kWarpSize, 2)                                               \
      auction_##name##_split(const AuctionArguments args) {                                            \
    step<kByBlock, extras>(args, args.round);                                                          \
  }
OPS_STEP(first_offers, offer, kNoExtras)
OPS_STEP(accept, accept, kNoExtras)
OPS_STEP(accept_grad, accept, kWithGrad)
OPS_STEP(settle, settle, kNoExtras)
OPS_STEP(settle_cost, settle, kWithCost)
OPS_STEP(settle_grad, settle, kWithGrad)

}  // namespace ops
