#include "launcher/entry.h"
#include "launcher/grid_parts.h"
#include "photometric/arguments.h"

namespace ops {
namespace {

OPS_MODULE(photometric_kernels);

using Image = Floats<4>;

template <typename Arguments>
void launch_strips(Gpu& gpu, const char* kernel, const Image& result, int rows, int reach, Arguments args) {
  const int columns = kStripsPerBlock * (kWarpSize - 2 * reach);
  const Extent grid(ceil_div(result.size[3], columns), ceil_div(result.size[2], rows),
                    result.size[0] * result.size[1]);
  for_each_part(grid, [&](const Extent& part, int64_t first_down, int64_t first_plane) {
    args.strips = {first_down, first_plane};
    gpu.launch({photometric_kernels, kernel}, {part, {kWarpSize, kStripsPerBlock}}, args);
  });
}

// Whether an image is dense, with its channels last or not, and divides into aligned quads.
bool has_quads(const Image& image, bool interleaved) {
  const int64_t bytes = image.element_bytes(), channels = image.size[1],
                pixels = image.size[2] * image.size[3];
  const int64_t across = interleaved ? channels * bytes : bytes;
  return image.stride[3] == across && image.stride[2] == image.size[3] * across &&
         (channels == 1 || image.stride[1] == (interleaved ? bytes : pixels * bytes)) &&
         (image.size[0] == 1 || image.stride[0] == channels * pixels * bytes) && pixels % kQuad == 0 &&
         reinterpret_cast<uintptr_t>(image.data) % (kQuad * bytes) == 0;
}

// Returns whether the images suit these kernels. Going forward, `grad_x` is x.
bool launch_quads(Gpu& gpu, const std::string& kernel, DType dtype, float weight, const Image& x,
                  const Image& y, const Image& score, const Image& grad_x) {
  const bool interleaved = x.stride[1] == x.element_bytes();
  for (const Image* each : {&x, &y, &score, &grad_x}) {
    if (each->format != x.format || !has_quads(*each, interleaved)) return false;
  }
  const int64_t batch = x.size[0], pixels = x.size[2] * x.size[3];
  if (x.size[1] != kColours || score.size[1] != 1 || batch > kMaxGridYZ || pixels > kInt32Max) return false;
  dispatch_float(dtype, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kThreads = 512 / sizeof(T);
    const auto data = [](const Image& image) { return reinterpret_cast<T*>(image.data); };
    gpu.launch({photometric_kernels, kernel + (interleaved ? "interleaved_" : "planar_") + name_of(dtype)},
               {{ceil_div(pixels / kQuad, kThreads), batch}, kThreads},
               QuadArguments<T>{uint32_t(pixels), weight, data(x), data(y), data(score), data(grad_x)});
  });
  return true;
}

// The output has a channel for each of the images', or one for their mean.
void photometric_score(Gpu& gpu, Tensor any_x, Image y, float ssim, float l1, Image output) {
  const Image x = any_x.floats<4>();
  const int64_t group = output.size[1] == 1 ? x.size[1] : 1;
  const ScoreArguments args{x, y, {ssim / group, l1 / group}, group, {}, output};
  if (ssim) {
    const char* kernel = are_float32(x, y, output) ? "score_float32" : "score";
    launch_strips(gpu, kernel, output, kValueRows, kValueReach, args);
  } else if (!launch_quads(gpu, "quad_distance_", any_x.dtype(), args.weights.l1, x, y, output, x)) {
    launch_strips(gpu, "distance", output, kDistanceRows, 0, args);
  }
}

void photometric_score_backward(Gpu& gpu, Tensor any_x, Image y, Image grad_score, float ssim, float l1,
                                Image grad_x) {
  const Image x = any_x.floats<4>();
  const int64_t group = grad_score.size[1] == 1 ? x.size[1] : 1;
  if (group > 1) grad_score.stride[1] = 0;
  const ScoreGradArguments args{x, y, grad_score, {ssim / group, l1 / group}, {}, grad_x};
  if (ssim) {
    const char* kernel = are_float32(x, y, grad_score) ? "score_grad_float32" : "score_grad";
    launch_strips(gpu, kernel, grad_x, kGradientRows, kGradientReach, args);
  } else if (!launch_quads(gpu, "quad_distance_grad_", any_x.dtype(), args.weights.l1, x, y, grad_score,
                           grad_x)) {
    launch_strips(gpu, "distance_grad", grad_x, kDistanceRows, 0, args);
  }
}

}  // namespace

OPS_ENTRY(photometric_score);
OPS_ENTRY(photometric_score_backward);

}  // namespace ops
