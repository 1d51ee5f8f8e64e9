// A block per tile, and a thread per few pixels of a column. Memory bounds all of these, and in the warp so
// does its latency: a sample's address depends on the depth.
#include "view_synthesis/points.h"
#include "view_synthesis/teams.h"

namespace ops {

// Defines a kernel for any formats, and one for when the cameras and the tensors named are float32.
#define OPS_TILE_KERNELS(name, Arguments, ...)                                                \
  OPS_KERNEL __launch_bounds__(kTileThreads) name##_any(const Arguments args) { name(args); } \
  OPS_KERNEL __launch_bounds__(kTileThreads) name##_float32(Arguments args) {                 \
    assume_float32(args.cameras.K, args.cameras.T, args.cameras.inv_K, __VA_ARGS__);          \
    name(args);                                                                               \
  }
OPS_TILE_KERNELS(backproject, BackprojectArguments, args.depth)
OPS_TILE_KERNELS(backproject_grad, BackprojectArguments, args.depth, args.grad_points, args.grad_depth)
OPS_TILE_KERNELS(project, ProjectArguments, args.points)
OPS_TILE_KERNELS(project_grad, ProjectArguments, args.points, args.grad_grid, args.grad_points)
OPS_TILE_KERNELS(warp, WarpArguments, args.source, args.depth, args.warped)
OPS_TILE_KERNELS(warp_grad, WarpArguments, args.source, args.depth, args.grad_warped, args.grad_depth)

// A thread per quad. There is so little to do that preparing a tile would take a third of the time.
template <bool kByColumns>
OPS_INLINE void backproject_quads(const BackprojectQuadArguments& args) {
  const int quad = blockIdx.x * kQuadThreads + threadIdx.x;
  if (quad >= args.quads) return;
  const int64_t first = int64_t(blockIdx.y) * args.quads;
  const float4 depth = __ldg(reinterpret_cast<const float4*>(args.depth) + first + quad);
  const auto* const lines =
      reinterpret_cast<const float4*>(args.inv_K + int64_t(blockIdx.y) * args.matrix_stride);
  const float4 p = __ldg(lines), q = __ldg(lines + 1), r = __ldg(lines + 2);
  const Matrix matrix =
      kByColumns ? Matrix{{{p.x, q.x, r.x}, {p.y, q.y, r.y}, {p.z, q.z, r.z}}} : Matrix{{p, q, r}};
  float4* const points = reinterpret_cast<float4*>(args.points) + 4 * first + quad;
  points[3 * args.quads] = {1, 1, 1, 1};
  int y = quad;
  const float x = 4 * args.across.peel_short(y);
  const float3 a = ray_of(matrix, x, y), b = ray_of(matrix, x + 1, y), c = ray_of(matrix, x + 2, y),
               d = ray_of(matrix, x + 3, y);
  points[0] = {depth.x * a.x, depth.y * b.x, depth.z * c.x, depth.w * d.x};
  points[args.quads] = {depth.x * a.y, depth.y * b.y, depth.z * c.y, depth.w * d.y};
  points[2 * args.quads] = {depth.x * a.z, depth.y * b.z, depth.z * c.z, depth.w * d.z};
}

OPS_KERNEL __launch_bounds__(kQuadThreads) backproject_quads_by_rows(const BackprojectQuadArguments args) {
  backproject_quads<false>(args);
}
// As torch.inverse lays a matrix out.
OPS_KERNEL __launch_bounds__(kQuadThreads) backproject_quads_by_columns(const BackprojectQuadArguments args) {
  backproject_quads<true>(args);
}

OPS_KERNEL __launch_bounds__(kTileThreads, 4) warp_deep(const WarpArguments args) { warp<4>(args); }
#define OPS_TEAM_KERNELS(name, width)                                                     \
  OPS_KERNEL __launch_bounds__(kTileThreads) warp_##name(const WarpArguments args) {      \
    warp_by_teams<width>(args);                                                           \
  }                                                                                       \
  OPS_KERNEL __launch_bounds__(kTileThreads) warp_grad_##name(const WarpArguments args) { \
    warp_grad_by_teams<width>(args);                                                      \
  }
OPS_TEAM_KERNELS(teams, 1)
OPS_TEAM_KERNELS(quad_teams, kChannelQuad)

// Atomics bound it. Training does not need it.
OPS_KERNEL __launch_bounds__(kTileThreads) warp_source_grad(const WarpArguments args) {
  const Pixels pixels(args.tiles);
  const Matrix matrix = compose(args.cameras, pixels.image);
#pragma unroll 1
  for (int i = 0; i < pixels.count; ++i) {
    const Sample sample(args, matrix, pixels.x, pixels.y(i), pixels.get(args.depth, 0, i));
#pragma unroll 1
    for (int64_t channel = 0; channel < args.source.size[1]; ++channel) {
      const float grad = pixels.get(args.grad_warped, channel, i);
      const auto add_row = [&](unsigned y, float share) {
        atomic_add(&args.grad_source(pixels.image, channel, y, sample.x.low),
                   share * (1 - sample.x.fraction));
        atomic_add(&args.grad_source(pixels.image, channel, y, sample.x.low + 1), share * sample.x.fraction);
      };
      add_row(sample.y.low, grad * (1 - sample.y.fraction));
      add_row(sample.y.low + 1, grad * sample.y.fraction);
    }
  }
}

// A block per image adds up its tiles, in a fixed order, and passes the sum back to the three factors. The
// products cancel heavily, so they are in double.
OPS_KERNEL __launch_bounds__(kCameraGradThreads) camera_grad(const CameraGradArguments args) {
  constexpr int kEntries = 16, kGroups = kCameraGradThreads / kEntries;
  __shared__ double terms[kGroups][kEntries];
  const int entry = threadIdx.x % kEntries, group = threadIdx.x / kEntries;
  const int64_t tiles = entry < kMatrixEntries ? args.sums.size[1] * args.sums.size[2] : 0;

  for (int64_t image = blockIdx.x; image < args.sums.size[0]; image += gridDim.x) {
    const Factors factors(args.cameras, image);
    const float* sums = &args.sums(image, 0, 0, entry);
    double sum = 0;
#pragma unroll 1
    for (int64_t first = group; first < tiles; first += 8 * kGroups) {
#pragma unroll
      for (int i = 0; i < 8 * kGroups; i += kGroups) {
        sum += first + i < tiles ? sums[(first + i) * kMatrixEntries] : 0;
      }
    }
    terms[group][entry] = sum;
    __syncthreads();
    if (threadIdx.x < kWarpSize) {
      sum = 0;
      for (const auto& term : terms) sum += term[entry];
      const auto store = [&](const Floats<3>& grad, double value) {
        if (grad.data && threadIdx.x < kEntries) write(value, grad, image, entry_row(), entry_column());
      };
      const double grad_KT = product(sum, transposed(factors.inv_K));
      const double grad_inv_K = product(transposed(factors.T), product(transposed(factors.K), sum));
      store(args.grad_K, product(grad_KT, transposed(factors.T)));
      store(args.grad_T, product(transposed(factors.K), grad_KT));
      store(args.grad_inv_K, entry_row() < 3 && entry_column() < 3 ? grad_inv_K : 0);
    }
    __syncthreads();
  }
}

}  // namespace ops
