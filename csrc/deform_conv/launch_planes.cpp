// The path for layers whose channels each have their own offsets.
#include "deform_conv/plane_arguments.h"
#include "deform_conv/staging.h"

namespace ops::deform {
namespace {

OPS_MODULE(deform_conv_planes);
OPS_MODULE(deform_conv_planes_backward);

// With the pixels on one axis.
template <typename T>
View<T, 3> flattened(const View<T, 4>& image) {
  const auto& [data, size, stride] = image;
  return {data, {size[0], size[1], size[2] * size[3]}, {stride[0], stride[1], stride[size[3] > 1 ? 3 : 2]}};
}

template <typename T>
PlaneArguments<T> plane_arguments(Geometry geometry, Tensor input, Tensor offset, Optional mask,
                                  Tensor weight) {
  PlaneArguments<T> args{};
  args.window = window_of(geometry, weight, offset);
  args.input = input.view<const T, 4>();
  args.offset = flattened(offset.view<const T, 4>());
  args.mask = flattened(view_or_absent<const T, 4>(mask));
  const View<const T, 4> whole = weight.view<const T, 4>();
  const int64_t groups = geometry[6], outputs = whole.size[0] / groups, channels = whole.size[1];
  const int64_t taps = whole.size[2] * whole.size[3];
  args.weight = {
      whole.data, {groups, outputs, channels, taps}, {outputs * channels * taps, channels * taps, taps, 1}};
  return args;
}

void deform_planes(Gpu& gpu, Geometry geometry, Tensor input, Tensor offset, Optional mask, Tensor weight,
                   Optional bias, Tensor output, Optional bytes, int64_t needed) {
  dispatch_float(input.dtype(), [&](auto zero) {
    using T = decltype(zero);
    auto args = plane_arguments<T>(geometry, input, offset, mask, weight);
    args.bias = view_or_absent<const T, 1>(bias);
    args.output = flattened(output.view<T, 4>());
    const int64_t images = args.input.size[0] * args.weight.size[0], pixels = args.offset.size[2];
    const auto tiles = [&](int threads) { return ceil_div(pixels, threads * kPlanePixels); };
    // Every block loads whole channels, which is slow with few threads, and costs about as much as a warp.
    const int fewest = std::min<int64_t>(tiles(kWarpSize), 12) * kWarpSize;
    const int64_t multiprocessors = gpu.multiprocessors(), channels = args.weight.size[2];
    const int threads = cheapest(fewest, kMaxPlaneThreads, kWarpSize, [&](int threads) {
      return ceil_div(images * tiles(threads), multiprocessors) * (threads + kWarpSize);
    });
    // Latency bounds a block, so blocks share out the channels until all the threads that fit are at work.
    // Their parts take no more memory than the samples would.
    const int64_t memory = channels * args.weight.size[3] * sizeof(T) / (args.weight.size[1] * sizeof(float));
    const int64_t room = multiprocessors * (kMaxPlaneThreads / threads) / (images * tiles(threads));
    args.part_channels = ceil_div(channels, std::clamp<int64_t>(std::min(room, memory), 1, channels));
    const int parts = ceil_div(channels, args.part_channels);
    Staging<T> staging(bytes, needed);
    if (parts > 1) args.parts = staging.parts_of(args.output.data, args.output.numel(), parts);
    if (!staging.prepare(gpu)) return;

    const int64_t shared_bytes = 2 * sizeof(float) *
                                 plane_stage_floats(plane_cells(args.input.size[2], args.input.size[3]),
                                                    args.weight.size[3], kFewOutputs);
    gpu.launch({deform_conv_planes, "planes_" + name_of(input.dtype())},
               {{images, tiles(threads), parts}, threads, shared_bytes}, args);
    staging.finish(gpu);
  });
}

void deform_planes_backward(Gpu& gpu, Geometry geometry, Tensor input, Tensor offset, Optional mask,
                            Tensor weight, Tensor grad_output, Optional grad_input, Optional grad_offset,
                            Optional grad_mask, Optional grad_weight, Optional bytes, int64_t needed) {
  dispatch_float(input.dtype(), [&](auto zero) {
    using T = decltype(zero);
    Staging<T> staging(bytes, needed);
    auto args = plane_arguments<T>(geometry, input, offset, mask, weight);
    args.grad_output = flattened(grad_output.view<const T, 4>());
    args.grad_input = staging.sums_of(view_or_absent<T, 4>(grad_input));
    args.grad_weight = staging.sums_of(view_or_absent<T, 4>(grad_weight));
    args.grad_offset = flattened(view_or_absent<T, 4>(grad_offset));
    args.grad_mask = flattened(view_or_absent<T, 4>(grad_mask));
    const bool few = args.weight.size[1] <= kFewOutputs;
    const Kernel kernel{deform_conv_planes_backward,
                        (few ? "planes_backward_few_" : "planes_backward_many_") + name_of(input.dtype())};
    const int64_t shared_bytes =
        sizeof(float) * plane_grad_floats(plane_cells(args.input.size[2], args.input.size[3]),
                                          args.weight.size[3], few ? kFewOutputs : kManyOutputs);
    const int64_t runs = args.input.size[0] * args.input.size[1] * ceil_div(args.offset.size[2], kWarpSize);
    const int64_t resident =
        gpu.multiprocessors() * gpu.blocks_per_multiprocessor(kernel, kPlaneGradThreads, shared_bytes);
    args.runs_per_block = std::max<int64_t>(ceil_div(runs, resident), 8);
    if (!staging.prepare(gpu)) return;
    gpu.launch(kernel, {ceil_div(runs, args.runs_per_block), kPlaneGradThreads, shared_bytes}, args);
    staging.finish(gpu);
  });
}

}  // namespace

OPS_ENTRY(deform_planes);
OPS_ENTRY(deform_planes_backward);

}  // namespace ops::deform
