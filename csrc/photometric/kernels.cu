// A warp loads a strip of both images into registers, then slides a window down it, and gets the neighbouring
// columns by shuffles. Arithmetic bounds the kernels with SSIM, and memory those without.
#include "device/prelude.h"
#include "photometric/arguments.h"
#include "photometric/quads.h"
#include "photometric/strip.h"
#include "photometric/window.h"

namespace ops {

constexpr int kStripThreads = kStripsPerBlock * kWarpSize;

// `add(strip, x, y, total)` adds the scores of one channel.
template <typename Part, typename Add>
OPS_INLINE void sum_over_channels(const ScoreArguments& args, Add add) {
  const Part strip(args.strips, args.output);
  if (!strip.exists) return;
  auto x_column = strip.column(args.x, strip.channel * args.group);
  auto y_column = strip.column(args.y, strip.channel * args.group);
  float total[Part::kRows] = {};
#pragma unroll 1
  for (int64_t remaining = args.group; remaining > 0; --remaining) {
    float x[Part::kLoaded], y[Part::kLoaded];
    strip.load(x_column, x);
    strip.load(y_column, y);
    add(strip, x, y, total);
    x_column.pointer += args.x.stride[1];
    y_column.pointer += args.y.stride[1];
  }
  strip.store(strip.column(args.output, strip.channel), total);
}

OPS_INLINE void add_scores(const ScoreArguments& args) {
  using Part = Strip<kValueRows, kValueReach>;
  sum_over_channels<Part>(args, [&](const Part& strip, float* x, float* y, float* total) {
    strip.reflect(x);
    strip.reflect(y);
    Row above = next_row({}, {x[0], y[0]}), middle = next_row(above, {x[1], y[1]});
#pragma unroll
    for (int i = 0; i < kValueRows; ++i) {
      const Row below = next_row(middle, {x[i + 2], y[i + 2]});
      total[i] += args.weights.ssim * dissimilarity(window_of(above, middle, below));
      total[i] += args.weights.l1 * fabsf(pair_of(middle.centre).d);
      above = middle;
      middle = below;
    }
  });
}

// Recomputes the windows, and gathers the nine that hold each pixel: nothing is kept from the forward pass,
// and nothing is added atomically. Its strips are tall, so it loads each row a step before it needs it.
//
// A window on a border holds its inner neighbour twice. Between rows, that is a weight of 2. Between columns,
// the lanes reflect the windows like the pixels: a border's window is doubled, and a border's pixel, which
// then gets everything twice, is halved.
OPS_INLINE void gather_score_grad(const ScoreGradArguments& args) {
  const Strip<kGradientRows, kGradientReach> strip(args.strips, args.grad_x);
  if (!strip.exists) return;
  auto x = strip.column(args.x, strip.channel), y = strip.column(args.y, strip.channel);
  auto grad_score = strip.column(args.grad_score, strip.channel);
  auto grad_x = strip.column(args.grad_x, strip.channel);
  const float window_weight = (strip.on_side ? 2 : 1) * args.weights.ssim;
  const float pixel_weight = strip.on_side ? 0.5f : 1;

  // The top border is row 2, so row 3 stands in for the two before it.
  const auto load = [&](int row) { return Pixel{x.load(row), y.load(row)}; };
  Pixel next = load(2);
  float next_grad = grad_score.load(1, !strip.at_top);
  Row above = next_row({}, load(strip.at_top ? 3 : 0));
  Row middle = next_row(above, load(strip.at_top ? 3 : 1));
  x.descend(3), y.descend(3), grad_score.descend(2);

  Pull pull_above = {};
  float sum_above = 0, l1_above = 0;
  const int below_top = strip.at_top ? 3 : 0, end = min(strip.last + 1, kGradientRows + 2);
#pragma unroll 2
  for (int i = 1; i <= end; ++i) {  // The middle row.
    const Pixel pixel = next;
    const float grad = next_grad;
    next = i + 2 <= strip.last ? load(0) : middle.centre;
    next_grad = grad_score.load(0, i + 1 <= strip.last);

    const Row below = next_row(middle, pixel);
    const Pull pull = with_neighbours(pull_of(window_of(above, middle, below), grad, window_weight), middle);
    sum_above += (i == strip.last ? 2.f : 1.f) * pull.before(middle.centre_step);
    if (strip.writes && i >= 3) grad_x.store(pixel_weight * sum_above + l1_above);

    sum_above = pull.value + (i == below_top ? 2.f : 1.f) * pull_above.after(middle.centre_step);
    l1_above = args.weights.l1 * grad * sign(pair_of(middle.centre).d);
    pull_above = pull;
    above = middle;
    middle = below;
    x.descend(), y.descend(), grad_score.descend(), grad_x.descend();
  }
}

OPS_KERNEL __launch_bounds__(kStripThreads) score(const ScoreArguments args) { add_scores(args); }
OPS_KERNEL __launch_bounds__(kStripThreads) score_float32(ScoreArguments args) {
  assume_float32(args.x, args.y, args.output);
  add_scores(args);
}

OPS_KERNEL __launch_bounds__(kStripThreads, 6) score_grad(const ScoreGradArguments args) {
  gather_score_grad(args);
}
OPS_KERNEL __launch_bounds__(kStripThreads, 8) score_grad_float32(ScoreGradArguments args) {
  assume_float32(args.x, args.y, args.grad_score, args.grad_x);
  gather_score_grad(args);
}

OPS_KERNEL __launch_bounds__(kStripThreads) distance(const ScoreArguments args) {
  using Part = Strip<kDistanceRows, 0>;
  sum_over_channels<Part>(args, [&](const Part&, float* x, float* y, float* total) {
#pragma unroll
    for (int i = 0; i < kDistanceRows; ++i) total[i] += args.weights.l1 * fabsf(x[i] - y[i]);
  });
}

OPS_KERNEL __launch_bounds__(kStripThreads) distance_grad(const ScoreGradArguments args) {
  const Strip<kDistanceRows, 0> strip(args.strips, args.grad_x);
  if (!strip.exists) return;
  float x[kDistanceRows], y[kDistanceRows], grad[kDistanceRows];
  strip.load(strip.column(args.x, strip.channel), x);
  strip.load(strip.column(args.y, strip.channel), y);
  strip.load(strip.column(args.grad_score, strip.channel), grad);
#pragma unroll
  for (int i = 0; i < kDistanceRows; ++i) grad[i] *= args.weights.l1 * sign(x[i] - y[i]);
  strip.store(strip.column(args.grad_x, strip.channel), grad);
}

#define OPS_QUAD_KERNELS(name, T, dtype)                                                  \
  OPS_KERNEL name##_planar_##dtype(const QuadArguments<T> args) { name<T, false>(args); } \
  OPS_KERNEL name##_interleaved_##dtype(const QuadArguments<T> args) { name<T, true>(args); }
#define OPS_KERNELS(T, dtype) \
  OPS_QUAD_KERNELS(quad_distance, T, dtype) OPS_QUAD_KERNELS(quad_distance_grad, T, dtype)
OPS_FOR_EACH_FLOAT(OPS_KERNELS)

}  // namespace ops
