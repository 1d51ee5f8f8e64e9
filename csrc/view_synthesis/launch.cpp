#include "launcher/entry.h"
#include "launcher/grid_parts.h"
#include "view_synthesis/arguments.h"

namespace ops {
namespace {

OPS_MODULE(view_synthesis_kernels);

using Image = Floats<4>;
using Matrices = Floats<3>;
// A gradient that may not be wanted.
template <int Rank>
using Wanted = std::optional<Floats<Rank>>;
using Scratch = std::optional<View<float, 1>>;

// (B,4,H·W) as (B,4,H,W).
template <typename T>
View<T, 4> unflatten(const View<T, 3>& points, int64_t height, int64_t width) {
  const auto& [data, size, stride] = points;
  return {data, {size[0], size[1], height, width}, {stride[0], stride[1], width * stride[2], stride[2]}};
}

Image unflatten(const Floats<3>& points, int64_t height, int64_t width) {
  return {unflatten<char>(points, height, width), points.format};
}

// (B,H,W,2) as (B,2,H,W).
template <typename T>
View<T, 4> channels_first(const View<T, 4>& grid) {
  const auto& [data, size, stride] = grid;
  return {data, {size[0], size[3], size[1], size[2]}, {stride[0], stride[3], stride[1], stride[2]}};
}

// An absent tensor counts as float32.
template <typename... Each>
std::string variant(const char* kernel, const Cameras& cameras, const Each&... floats) {
  return std::string(kernel) +
         (are_float32(cameras.K, cameras.T, cameras.inv_K, floats...) ? "_float32" : "_any");
}

template <typename Arguments>
void launch_tiles(Gpu& gpu, const std::string& kernel, const Image& like, Arguments args) {
  const int height = static_cast<int>(like.size[2]), width = static_cast<int>(like.size[3]);
  const Extent grid(ceil_div(width, kTileColumns), ceil_div(height, kTileRows), like.size[0]);
  for_each_part(grid, [&](const Extent& part, int64_t first_down, int64_t first_image) {
    args.tiles = {height, width, static_cast<int>(first_down), first_image};
    gpu.launch({view_synthesis_kernels, kernel}, {part, {kTileColumns, kTileBands}}, args);
  });
}

TileSums tile_sums(const View<float, 1>& scratch, const Image& like) {
  const int64_t down = ceil_div(like.size[2], kTileRows), across = ceil_div(like.size[3], kTileColumns);
  const int64_t band = across * kMatrixEntries;
  const TileSums sums{
      scratch.data, {like.size[0], down, across, kMatrixEntries}, {down * band, band, kMatrixEntries, 1}};
  if (scratch.size[0] < sums.numel()) throw std::invalid_argument("the scratch space is too small");
  return sums;
}

// Runs a backward kernel. Given scratch space, it goes on to the cameras' gradients.
template <typename Arguments>
void launch_backward(Gpu& gpu, const std::string& kernel, const Image& like, Arguments args,
                     const Scratch& scratch, const Wanted<3>& grad_K, const Wanted<3>& grad_T,
                     const Wanted<3>& grad_inv_K) {
  if (scratch) args.sums = tile_sums(*scratch, like);
  launch_tiles(gpu, kernel, like, args);
  if (!scratch) return;
  gpu.launch({view_synthesis_kernels, "camera_grad"}, {std::min(like.size[0], kMaxGridX), kCameraGradThreads},
             CameraGradArguments{args.cameras, args.sums, or_absent(grad_K), or_absent(grad_T),
                                 or_absent(grad_inv_K)});
}

BackprojectArguments backproject_arguments(Image depth, Matrices inv_K) {
  BackprojectArguments args{};
  args.cameras.inv_K = inv_K;
  args.depth = depth;
  return args;
}

// Returns whether the tensors suit that kernel, which counts within an image or a matrix in 32 bits.
bool backproject_quads(Gpu& gpu, const View<const float, 4>& depth, const View<const float, 3>& inv_K,
                       float* points) {
  const auto& [data, size, stride] = inv_K;
  const int64_t pixels = depth.size[2] * depth.size[3];
  const bool by_columns = stride[1] == 1 && stride[2] == 4, by_rows = stride[1] == 4 && stride[2] == 1;
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(depth.data) | reinterpret_cast<uintptr_t>(data);
  if (!depth.is_contiguous() || !(by_rows || by_columns) || (depth.size[3] | stride[0]) % 4 ||
      addresses % 16 || size[0] > kMaxGridYZ || std::max(pixels, stride[0]) > kInt32Max) {
    return false;
  }
  gpu.launch(
      {view_synthesis_kernels, by_rows ? "backproject_quads_by_rows" : "backproject_quads_by_columns"},
      {{ceil_div(pixels / 4, kQuadThreads), size[0]}, kQuadThreads},
      BackprojectQuadArguments{depth.data, data, points, int(stride[0]), int(pixels / 4), depth.size[3] / 4});
  return true;
}

void backproject(Gpu& gpu, Tensor any_depth, Tensor any_inv_K, View<float, 3> points) {
  const Image depth = any_depth.floats<4>();
  const Matrices inv_K = any_inv_K.floats<3>();
  if (are_float32(depth, inv_K) && backproject_quads(gpu, any_depth.view<const float, 4>(),
                                                     any_inv_K.view<const float, 3>(), points.data)) {
    return;
  }
  auto args = backproject_arguments(depth, inv_K);
  args.points = unflatten(points, depth.size[2], depth.size[3]);
  launch_tiles(gpu, variant("backproject", args.cameras, depth), depth, args);
}

void backproject_backward(Gpu& gpu, Image depth, Matrices inv_K, Floats<3> grad_points, Wanted<4> grad_depth,
                          Wanted<3> grad_inv_K, Scratch scratch) {
  auto args = backproject_arguments(depth, inv_K);
  args.grad_points = unflatten(grad_points, depth.size[2], depth.size[3]);
  args.grad_depth = or_absent(grad_depth);
  launch_backward(gpu, variant("backproject_grad", args.cameras, depth, grad_points), depth, args, scratch,
                  {}, {}, grad_inv_K);
}

ProjectArguments project_arguments(Floats<3> points, Matrices K, Matrices T, int64_t height, int64_t width,
                                   float eps) {
  const auto to_grid = [](int64_t size) { return Rescale{static_cast<float>(2.0 / (size - 1)), -1}; };
  ProjectArguments args{};
  args.cameras = {K, T, {}};
  args.projection = {eps, to_grid(width), to_grid(height)};
  args.points = unflatten(points, height, width);
  return args;
}

void project(Gpu& gpu, Floats<3> points, Matrices K, Matrices T, int64_t height, int64_t width, float eps,
             View<float, 4> grid) {
  auto args = project_arguments(points, K, T, height, width, eps);
  args.grid = channels_first(grid);
  launch_tiles(gpu, variant("project", args.cameras, points), args.points, args);
}

void project_backward(Gpu& gpu, Floats<3> points, Matrices K, Matrices T, Image grad_grid, int64_t height,
                      int64_t width, float eps, Wanted<3> grad_points, Wanted<3> grad_K, Wanted<3> grad_T,
                      Scratch scratch) {
  auto args = project_arguments(points, K, T, height, width, eps);
  args.grad_grid = {channels_first(grad_grid), grad_grid.format};
  args.grad_points = unflatten(or_absent(grad_points), height, width);
  launch_backward(gpu, variant("project_grad", args.cameras, points, grad_grid), args.points, args, scratch,
                  grad_K, grad_T, {});
}

WarpArguments warp_arguments(Image source, Image depth, const Cameras& cameras, bool align_corners,
                             float eps) {
  const auto to_source = [&](int64_t size) {
    return align_corners ? Rescale{1, 0} : Rescale{static_cast<float>(size / (size - 1.0)), -0.5f};
  };
  WarpArguments args{};
  args.cameras = cameras;
  args.projection = {eps, to_source(source.size[3]), to_source(source.size[2])};
  args.source = source;
  args.depth = depth;
  return args;
}

bool has_channel_quads(const Image& image) {
  const auto& [data, size, stride] = static_cast<const View<char, 4>&>(image);
  const int64_t offsets = reinterpret_cast<intptr_t>(data) | stride[0] | stride[2] | stride[3];
  return stride[1] == image.element_bytes() && size[1] % kChannelQuad == 0 &&
         offsets % (kChannelQuad * stride[1]) == 0;
}

// Many channels that are last in memory are split among teams. Returns the end of their kernel's name.
std::optional<std::string> form_teams(WarpArguments& args, const Image& result) {
  const int64_t channels = args.source.size[1];
  if (channels <= 4 || args.source.stride[1] != args.source.element_bytes()) return std::nullopt;
  const bool quads = has_channel_quads(args.source) && has_channel_quads(result);
  args.team = 2;
  while (args.team < kWarpSize && args.team * (quads ? kChannelQuad : 1) < channels) args.team *= 2;
  return quads ? "quad_teams" : "teams";
}

void warp(Gpu& gpu, Image source, Image depth, Matrices K, Matrices inv_K, Matrices T, bool align_corners,
          float eps, Image warped) {
  auto args = warp_arguments(source, depth, {K, T, inv_K}, align_corners, eps);
  args.warped = warped;
  if (const auto teams = form_teams(args, warped)) return launch_tiles(gpu, "warp_" + *teams, depth, args);
  if (source.size[1] > 4) return launch_tiles(gpu, "warp_deep", depth, args);
  launch_tiles(gpu, variant("warp", args.cameras, source, depth, warped), depth, args);
}

void warp_backward(Gpu& gpu, Image source, Image depth, Matrices K, Matrices inv_K, Matrices T,
                   Image grad_warped, bool align_corners, float eps,
                   std::optional<View<float, 4>> grad_source, Wanted<4> grad_depth, Wanted<3> grad_K,
                   Wanted<3> grad_inv_K, Wanted<3> grad_T, Scratch scratch) {
  auto args = warp_arguments(source, depth, {K, T, inv_K}, align_corners, eps);
  args.grad_warped = grad_warped;
  args.grad_source = or_absent(grad_source);
  args.grad_depth = or_absent(grad_depth);
  if (grad_source) {
    gpu.memset(grad_source->data, 0, grad_source->numel() * sizeof(float));
    launch_tiles(gpu, "warp_source_grad", depth, args);
  }
  if (!grad_depth && !scratch) return;
  const auto teams = form_teams(args, grad_warped);
  launch_backward(
      gpu, teams ? "warp_grad_" + *teams : variant("warp_grad", args.cameras, source, depth, grad_warped),
      depth, args, scratch, grad_K, grad_T, grad_inv_K);
}

}  // namespace

OPS_ENTRY(backproject);
OPS_ENTRY(backproject_backward);
OPS_ENTRY(project);
OPS_ENTRY(project_backward);
OPS_ENTRY(warp);
OPS_ENTRY(warp_backward);

}  // namespace ops
