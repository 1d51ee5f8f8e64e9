#include "launcher/entry.h"
#include "launcher/scratch.h"
#include "nn_distance/arguments.h"

namespace ops {
namespace {

OPS_MODULE(nn_distance_kernels);

using Cloud = Floats<3>;
using Indices = std::optional<View<int32_t, 2>>;

// From the time of each, in picoseconds on an H100. One block sorts a cloud, however large it is.
bool repays_trees(const Gpu& gpu, int64_t batch, int64_t n, int64_t m) {
  const double all_pairs = 0.7 * batch * n * m;
  const double sorting = 2000.0 * std::max(n, m) * ceil_div(batch, gpu.multiprocessors());
  return all_pairs > 14e6 + sorting + 110.0 * batch * (n + m);
}

void search_trees(Gpu& gpu, NearestArguments args, Scratch space, int64_t batch, int64_t most) {
  for (NearestSide& side : args.sides) {
    int64_t width = ceil_div(side.points.size[1], kLeafPoints);
    side.forest.points = space.take<IndexedPoint>(batch * width * kLeafPoints);
    for (int level = 0; level < Forest::kLevels; ++level, width = ceil_div(width, kWarpSize)) {
      side.forest.boxes[level] = space.take<Box>(batch * width);
      side.forest.width[level] = width;
    }
    side.forest.finite = space.take<int32_t>(batch);
    side.forest.cells = space.take<int32_t>(batch * side.points.size[1]);
  }
  const int threads = std::min(sort_threads(most), kMaxSearchThreads);
  gpu.launch({nn_distance_kernels, "nearest_build"}, {{batch, 2}, sort_threads(most)}, args);
  gpu.launch({nn_distance_kernels, "nearest_search"}, {{batch * ceil_div(most, threads), 2}, threads}, args);
}

void compare_all(Gpu& gpu, NearestArguments args, std::optional<Scratch> space, int64_t batch, int64_t most) {
  const int threads = std::min(sort_threads(most), kAllPairsThreads);
  const int64_t enough_threads = 512 * gpu.multiprocessors();
  int64_t blocks = 0, split_queries = 0;
  for (int which = 0; which < 2; ++which) {
    const int64_t queries = args.sides[which].points.size[1], targets = args.sides[1 - which].points.size[1];
    Shares& shares = args.sides[which].shares;
    const bool splits = space && targets >= 2 * queries && targets > 2 * kAllPairsTile;
    shares.split_size = splits ? std::max<int64_t>(queries, kAllPairsTile) : targets;
    shares.splits = ceil_div(targets, shares.split_size);
    if (splits) {
      split_queries = batch * queries;
      shares.finds = space->take<int64_t>(split_queries * shares.splits);
    }
    // Larger teams make more threads, and each has less to do for what it costs to start.
    const int64_t teams = batch * shares.splits * ceil_div(queries, kQueriesPerTeam);
    shares.team = kQueriesPerTeam;
    while (shares.team < kWarpSize && 8 * shares.team <= targets && teams * shares.team < enough_threads) {
      shares.team *= 2;
    }
    shares.blocks = ceil_div(queries, threads / shares.team * kQueriesPerTeam);
    blocks = std::max(blocks, batch * shares.splits * shares.blocks);
  }
  gpu.launch({nn_distance_kernels, "nearest_of_all"}, {{blocks, 2}, threads}, args);
  gpu.launch({nn_distance_kernels, "nearest_of_splits"}, {ceil_div(split_queries, 4), 4 * kWarpSize}, args);
}

// Without scratch space, every pair is compared.
void nn_distance(Gpu& gpu, Cloud a, Cloud b, std::optional<View<uint8_t, 1>> scratch, Floats<2> dist1,
                 Indices idx1, Floats<2> dist2, Indices idx2) {
  constexpr int kFew = 16;
  const NearestArguments args{{{a, dist1, or_absent(idx1), {}, {}}, {b, dist2, or_absent(idx2), {}, {}}}};
  const int64_t batch = a.size[0], most = std::max(a.size[1], b.size[1]);
  const std::optional<Scratch> space(scratch);
  if (most <= kFew) {
    const Launch shape = one_thread_each(batch * most);
    gpu.launch({nn_distance_kernels, "nearest_of_few"}, {{shape.grid.x, 2}, shape.block}, args);
  } else if (space && repays_trees(gpu, batch, a.size[1], b.size[1])) {
    search_trees(gpu, args, *space, batch, most);
  } else {
    compare_all(gpu, args, space, batch, most);
  }
}

void nn_distance_backward(Gpu& gpu, Cloud a, Cloud b, View<const int32_t, 2> idx1,
                          View<const int32_t, 2> idx2, std::optional<Floats<2>> grad_dist1,
                          std::optional<Floats<2>> grad_dist2, View<float, 3> grad_a, View<float, 3> grad_b) {
  const NearestGradArguments args{
      {{a, idx1, or_absent(grad_dist1), grad_a}, {b, idx2, or_absent(grad_dist2), grad_b}}};
  const int64_t batch = a.size[0], most = std::max(a.size[1], b.size[1]);
  if (most <= kMostPointsInOneLaunch && batch <= gpu.multiprocessors()) {
    const Extent block(ceil_div(most, kWarpSize) * kWarpSize, 2);
    return gpu.launch({nn_distance_kernels, "nearest_grad_of_both"}, {batch, block}, args);
  }
  Launch shape = one_thread_each(std::max(idx1.numel(), idx2.numel()));
  shape.grid.y = 2;
  gpu.launch({nn_distance_kernels, "nearest_grad_of_queries"}, shape, args);
  gpu.launch({nn_distance_kernels, "nearest_grad_of_targets"}, shape, args);
}

}  // namespace

OPS_ENTRY(nn_distance);
OPS_ENTRY(nn_distance_backward);

}  // namespace ops
