#include <cmath>

#include "launcher/entry.h"
#include "launcher/scratch.h"
#include "voting/arguments.h"

namespace ops {
namespace {

OPS_MODULE(voting_kernels);

// For one image. Each of its warps adds up the tallies of all of them.
constexpr int64_t kMostSegments = 1024;

Launch exactly(int64_t threads) { return {ceil_div(threads, 128), 128}; }

// Whether a tensor is contiguous, aligned pairs that 32 bits can count.
template <typename T, int Rank>
bool has_pairs(const View<T, Rank>& view) {
  return view.is_contiguous() && view.numel() <= kInt32Max && reinterpret_cast<uintptr_t>(view.data) % 8 == 0;
}

void generate_hypothesis(Gpu& gpu, Tensor any_direct, Tensor any_coords, View<const int32_t, 3> pairs,
                         View<float, 3> hypotheses) {
  const Floats<3> direct = any_direct.floats<3>();
  const Floats<2> coords = any_coords.floats<2>();
  const int64_t count = pairs.size[0] * pairs.size[1];
  if (are_float32(direct, coords) && has_pairs(any_direct.view<float, 3>()) &&
      has_pairs(any_coords.view<float, 2>()) && has_pairs(pairs)) {
    const char* kernel =
        hypotheses.size[2] == 3 ? "generate_dense_vanishing_points" : "generate_dense_points";
    return gpu.launch({voting_kernels, kernel}, one_thread_each(count, 64),
                      DenseHypothesisArguments{any_direct.view<float, 3>().data,
                                               any_coords.view<float, 2>().data, pairs.data, int32_t(count),
                                               int32_t(coords.size[0]), pairs.size[1], hypotheses.data});
  }
  gpu.launch({voting_kernels, "generate_hypotheses"}, exactly(count),
             HypothesisArguments{direct, coords, pairs, pairs.size[1], hypotheses});
}

void voting_for_hypothesis(Gpu& gpu, Floats<3> direct, Floats<2> coords, Floats<3> hypotheses,
                           View<uint8_t, 3> inliers, float threshold) {
  const int64_t tiles = ceil_div(coords.size[0], kMarkInliersThreads * kMarkInliersPixels),
                keypoints = direct.size[1];
  // A block's rays are slow to gather, so it takes as many hypotheses as still leaves the GPU enough blocks.
  const int64_t per_group = tiles * keypoints, enough = 16 * gpu.multiprocessors();
  int group_size = kMarkInliersThreads;
  while (group_size > 16 && per_group * ceil_div(hypotheses.size[0], group_size) < enough) group_size /= 2;
  const int64_t alignment =
      reinterpret_cast<intptr_t>(inliers.data) | inliers.stride[0] | inliers.stride[1] | inliers.size[2];
  const bool in_words = inliers.stride[2] == 1 && alignment % kMarkInliersPixels == 0;
  gpu.launch({voting_kernels, "mark_inliers"},
             {per_group * ceil_div(hypotheses.size[0], group_size), kMarkInliersThreads},
             InlierArguments{direct, coords, hypotheses, threshold, tiles, keypoints, group_size, in_words,
                             inliers});
}

// Returns the lists in the arguments of its kernels.
ForegroundArguments list_foreground(Gpu& gpu, const Tensor& mask, bool only_ones, int64_t min_num,
                                    int64_t max_num, int64_t capacity, const int64_t* seed, Scratch& space) {
  View<char, 3> bytes{};
  std::string mark = "mark_foreground_";
  dispatch<bool, uint8_t, int8_t, int16_t, int32_t, int64_t>(mask.dtype(), [&](auto zero) {
    bytes = mask.bytes<decltype(zero), 3>();
    mark += std::to_string(sizeof(zero));
  });
  const int64_t batch = bytes.size[0], per_row = ceil_div(bytes.size[2], kWarpSize);
  const int64_t words = bytes.size[1] * per_row, segments = std::min(words / kWarpSize + 1, kMostSegments);
  ForegroundArguments args{
      bytes,
      only_ones,
      min_num,
      max_num,
      seed,
      segments,
      per_row,
      ceil_div(words, segments),
      {space.take<int32_t>(batch * words), {batch, words}, {words, 1}},
      space.take<int64_t>(batch * segments),
      space.take<int64_t>(batch * segments),
      {space.take<int32_t>(batch * capacity * 2), {batch, capacity, 2}, {capacity * 2, 2, 1}},
      space.take<int32_t>(batch)};
  const Launch warp_per_segment = exactly(batch * segments * kWarpSize);
  gpu.launch({voting_kernels, mark}, warp_per_segment, args);
  if (bytes.size[1] * bytes.size[2] > max_num) {
    gpu.launch({voting_kernels, "thin_foreground"}, warp_per_segment, args);
  } else {
    args.kept = args.found;
  }
  gpu.launch({voting_kernels, "list_foreground"}, warp_per_segment, args);
  return args;
}

void count_votes(Gpu& gpu, const Election& election) {
  // Only the device knows how many voters each image has. Many short blocks even out the differences.
  constexpr int kBlocksPerMultiprocessor = 160;
  const int64_t groups = ceil_div(election.votes.size[1], kHypothesesPerWarp);
  const int64_t columns = election.votes.size[0] * groups;
  if (columns == 0) return;
  const int64_t slices = std::min(ceil_div(gpu.multiprocessors() * kBlocksPerMultiprocessor, columns),
                                  ceil_div(election.pixels.size[1], kWarpSize));
  const double cosine = std::min(election.threshold, 1.0f);
  gpu.launch({voting_kernels, "count_votes"}, {columns * slices, kWarpSize},
             CountArguments{election, groups, slices, float(std::sqrt(1 - cosine * cosine)), float(cosine)});
}

// With a mean, the result is the covariances, and otherwise the points. An image has room for `capacity`
// voters.
void voting_layer(Gpu& gpu, Tensor mask, Floats<5> vertex, std::optional<Floats<3>> mean,
                  std::optional<View<const int32_t, 4>> pairs, View<const int64_t, 1> seed,
                  int64_t hypotheses, float threshold, int64_t min_num, int64_t max_num, int64_t min_hyp_num,
                  int64_t capacity, View<uint8_t, 1> scratch, Tensor result) {
  Scratch space(scratch);
  const ForegroundArguments foreground =
      list_foreground(gpu, mask, mean.has_value(), min_num, max_num, capacity, seed.data, space);
  const int64_t keypoints = vertex.size[3], fields = vertex.size[0] * keypoints;
  const View<int32_t, 2> votes{
      space.take<int32_t>(fields * hypotheses), {fields, hypotheses}, {hypotheses, 1}};
  const Election election{vertex,    foreground.pixels, foreground.voters,
                          keypoints, threshold,         space.take<float>(2 * votes.numel()),
                          votes};
  const ProposeArguments proposal{election, votes.size[1], or_absent(pairs), seed.data};
  gpu.launch({voting_kernels, "propose"}, exactly(votes.numel()), proposal);
  if (threshold >= 0) {
    count_votes(gpu, election);
  } else {
    gpu.launch({voting_kernels, "count_votes_plainly"}, exactly(votes.numel()), proposal);
  }
  const Launch block_per_field{votes.size[0], kSummaryThreads};
  if (mean) {
    gpu.launch({voting_kernels, "fit_covariance"}, block_per_field,
               CovarianceArguments{election, *mean, min_hyp_num, result.view<float, 4>().data});
  } else {
    gpu.launch({voting_kernels, "fit_point"}, block_per_field,
               PointArguments{election, result.view<float, 3>().data});
  }
}

}  // namespace

OPS_ENTRY(generate_hypothesis);
OPS_ENTRY(voting_for_hypothesis);
OPS_ENTRY(voting_layer);

}  // namespace ops
