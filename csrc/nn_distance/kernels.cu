// Each cloud is sorted into a tree of boxes, and a search skips every box that is farther than a point
// already found. The result is exactly that of comparing all pairs, ties included.
#include "clouds/sort.h"
#include "nn_distance/all_pairs.h"
#include "nn_distance/search.h"

namespace ops {

OPS_INLINE Box with_lowest(Box box, uint32_t index) {
  box.low[3] = __uint_as_float(index);
  return box;
}

// The whole warp must call it.
OPS_INLINE Box around_warp(const Box& box) {
  return with_lowest(warp_box(box), least_in_warp(__float_as_uint(box.low[3])));
}

// A block per cloud sorts it, and then a thread per leaf builds the boxes: a warp makes one of level 1, and
// the block one of level 2.
OPS_KERNEL __launch_bounds__(kMaxSortThreads) nearest_build(const NearestArguments args) {
  __shared__ Box by_warp[kWarpSize];
  const NearestSide& side = args.sides[blockIdx.y];
  const Forest& forest = side.forest;
  const int64_t cloud = blockIdx.x;
  const uint32_t count = forest.width[0];
  IndexedPoint* const sorted = forest.points + cloud * count * kLeafPoints;

  bool finite = true;
  sort_along_curve<false>(side.points[cloud], count * kLeafPoints, forest.cells + cloud * side.points.size[1],
                          [&](uint32_t position, uint32_t index, float3 point) {
                            sorted[position] = {point.x, point.y, point.z, index};
                            finite &= is_finite(point);
                          });
  finite = __syncthreads_and(finite);
  if (threadIdx.x == 0) forest.finite[cloud] = finite;

  const uint32_t lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  for (uint32_t first = 0; first < count; first += kMaxSortThreads) {
    const uint32_t warps = min((count - first + kWarpSize - 1) / kWarpSize, uint32_t(kWarpSize));
    if (warp < warps) {
      const uint32_t number = first + threadIdx.x;
      const IndexedPoint* const leaf = sorted + min(number, count - 1) * kLeafPoints;
      Box box = box_of(position_of(leaf[0]));
      uint32_t lowest = kNone;
#pragma unroll
      for (int i = 0; i < kLeafPoints; ++i) {
        const IndexedPoint point = leaf[i];
        include(box, box_of(position_of(point)));
        lowest = min(lowest, point.index);
      }
      box = with_lowest(box, lowest);
      if (number < count) forest.boxes[0][cloud * count + number] = box;
      box = around_warp(box);
      if (lane == 0) by_warp[warp] = forest.boxes[1][cloud * forest.width[1] + number / kWarpSize] = box;
    }
    __syncthreads();
    if (warp == 0) {
      const Box box = around_warp(by_warp[min(lane, warps - 1)]);
      if (lane == 0) forest.boxes[2][cloud * forest.width[2] + first / kMaxSortThreads] = box;
    }
    __syncthreads();
  }
}

// A thread per query, for clouds so small that they would leave most of a block idle.
OPS_KERNEL nearest_of_few(const NearestArguments args) {
  const NearestSide& side = args.sides[blockIdx.y];
  for (int64_t i = grid_thread(); i < side.distance.numel(); i += grid_threads()) {
    const int64_t cloud = i / side.distance.size[1], k = i % side.distance.size[1];
    const Points targets = args.sides[1 - blockIdx.y].points[cloud];
    const float3 query = point_at(side.points[cloud], k);
    int64_t find = kInt64Max;
#pragma unroll 4
    for (int l = 0; l < int(targets.size[0]); ++l) {
      find = min(find, find_of(rank_of(query, point_at(targets, l)), l));
    }
    write(__uint_as_float(uint32_t(find >> 32) - 1), side.distance, cloud, k);
    if (side.index.data) side.index(cloud, k) = int32_t(find);
  }
}

// For clouds too small to repay a tree.
OPS_KERNEL __launch_bounds__(kAllPairsThreads) nearest_of_all(const NearestArguments args) {
  const NearestSide& side = args.sides[blockIdx.y];
  const Shares& shares = side.shares;
  const uint32_t block = blockIdx.x % shares.blocks, rest = blockIdx.x / shares.blocks;
  const uint32_t split = rest % shares.splits, cloud = rest / shares.splits;
  if (cloud >= side.points.size[0]) return;
  const Points targets = args.sides[1 - blockIdx.y].points[cloud];
  const int64_t begin = split * shares.split_size, end = min(begin + shares.split_size, targets.size[0]);
  const int64_t first = int64_t(block) * (blockDim.x / shares.team * kQueriesPerTeam);
  compare_all<kAllPairsTile>(side.points[cloud], first, targets, begin, end, shares.team,
                             [&](int64_t k, int64_t find) {
                               if (!shares.finds) return record(side, targets, cloud, k, find);
                               shares.finds[(cloud * side.points.size[1] + k) * shares.splits + split] = find;
                             });
}

// A warp per query of the side whose targets were split.
OPS_KERNEL nearest_of_splits(const NearestArguments args) {
  const int which = args.sides[0].shares.finds ? 0 : 1;
  const NearestSide& side = args.sides[which];
  const int64_t i = grid_thread() / kWarpSize, cloud = i / side.points.size[1];
  if (cloud >= side.points.size[0]) return;
  int64_t find = kInt64Max;
  for (uint32_t split = threadIdx.x % kWarpSize; split < side.shares.splits; split += kWarpSize) {
    find = min(find, side.shares.finds[i * side.shares.splits + split]);
  }
  find = warp_min(find);
  if (threadIdx.x % kWarpSize > 0) return;
  record(side, args.sides[1 - which].points[cloud], cloud, i % side.points.size[1], find);
}

// A thread per query, in sorted order, so that a warp's queries need much the same leaves: a few hundred
// points as a rule, and all of them where they are equally far. The warps that need the most bound it.
OPS_KERNEL __launch_bounds__(kMaxSearchThreads, 4) nearest_search(const NearestArguments args) {
  const NearestSide &side = args.sides[blockIdx.y], &other = args.sides[1 - blockIdx.y];
  const uint32_t count = side.points.size[1], blocks_per_cloud = gridDim.x / uint32_t(side.points.size[0]);
  const int64_t cloud = blockIdx.x / blocks_per_cloud;
  const uint32_t position = blockIdx.x % blocks_per_cloud * blockDim.x + threadIdx.x;
  const uint32_t slots = side.forest.width[0] * kLeafPoints;
  if (!side.forest.finite[cloud] || !other.forest.finite[cloud]) {
    const Points targets = other.points[cloud];
    if (position - threadIdx.x >= count) return;
    return compare_all<kMaxSearchThreads>(
        side.points[cloud], position - threadIdx.x, targets, 0, targets.size[0], kQueriesPerTeam,
        [&](int64_t k, int64_t find) { record(side, targets, cloud, k, find); });
  }
  if (__all_sync(kFullWarp, position >= slots)) return;
  // Copies of a query write the same results.
  const IndexedPoint query = side.forest.points[cloud * slots + min(position, slots - 1)];
  Search search(other.forest, cloud, position_of(query), side.index.data);
  constexpr int kTop = Forest::kLevels - 1;
  for (uint32_t box = 0; box < other.forest.width[kTop]; box += kWarpSize) search.visit<kTop>(box);
  write(search.distance(), side.distance, cloud, query.index);
  if (side.index.data) side.index(cloud, query.index) = search.index();
}

// A thread per query. The first pass sets each point's gradient from its own pair, and the second adds that
// pair's to the target. Atomics bound it, so a warp whose queries all have one target adds their sum.
template <bool kToTarget>
OPS_INLINE void pass_gradient(const NearestGradArguments& args, int which, int64_t first, int64_t count) {
  const NearestGradSide &side = args.sides[which], &other = args.sides[1 - which];
  const int64_t queries = side.points.size[1];
  const int lane = threadIdx.x % kWarpSize;
  for (int64_t i = first; i - lane < count; i += grid_threads()) {
    const int64_t cloud = min(i, count - 1) / queries, k = min(i, count - 1) % queries,
                  l = side.index(cloud, k);
    const bool paired = i < count && side.grad_distance.data && l >= 0 && l < other.points.size[1];
    const float scale = paired ? 2 * read(side.grad_distance, cloud, k) : 0;
    const int64_t target = cloud * other.points.size[1] + l;
    const bool shared =
        kToTarget && __all_sync(kFullWarp, paired & (target == __shfl_sync(kFullWarp, target, 0)));
    float grad[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      grad[axis] =
          paired ? scale * (read(side.points, cloud, k, axis) - read(other.points, cloud, l, axis)) : 0;
    }
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      if (!kToTarget && i < count) side.grad_points(cloud, k, axis) = grad[axis];
      if (shared) grad[axis] = warp_sum(grad[axis]);
      if (kToTarget && (shared ? lane == 0 : paired))
        atomic_add(&other.grad_points(cloud, l, axis), -grad[axis]);
    }
  }
}

OPS_KERNEL nearest_grad_of_queries(const NearestGradArguments args) {
  pass_gradient<false>(args, blockIdx.y, grid_thread(), args.sides[blockIdx.y].index.numel());
}
OPS_KERNEL nearest_grad_of_targets(const NearestGradArguments args) {
  pass_gradient<true>(args, blockIdx.y, grid_thread(), args.sides[blockIdx.y].index.numel());
}

// Both passes, with a block per pair of small clouds and a row of threads per side.
OPS_KERNEL __launch_bounds__(2 * kMostPointsInOneLaunch)
    nearest_grad_of_both(const NearestGradArguments args) {
  const int64_t queries = args.sides[threadIdx.y].points.size[1], start = blockIdx.x * queries;
  pass_gradient<false>(args, threadIdx.y, start + threadIdx.x, start + queries);
  __syncthreads();
  pass_gradient<true>(args, threadIdx.y, start + threadIdx.x, start + queries);
}

}  // namespace ops
