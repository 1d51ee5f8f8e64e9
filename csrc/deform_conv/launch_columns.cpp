// The general path, whose columns Python multiplies through torch.
#include "deform_conv/staging.h"

namespace ops::deform {
namespace {

OPS_MODULE(deform_conv_columns);

int compiled_for(Gpu& gpu) { return gpu.compiled_for({deform_conv_staging, "prepare_float32"}); }

// Fills the two ints at `address`, on the host, with what Python needs to choose a path.
void deform_limits(Gpu& gpu, Tensor /* on the GPU in question */, int64_t address) {
  int* const limits = reinterpret_cast<int*>(address);
  limits[0] = gpu.max_shared_bytes();
  limits[1] = compiled_for(gpu);
}

// These two move an image to channels-last and its gradient back. The channels must fill whole vectors.
void deform_pack(Gpu& gpu, Tensor image, Tensor packed) {
  dispatch_float(image.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const View<const T, 4> from = image.view<const T, 4>();
    Staging<T> staging;
    staging.before.images[0] =
        Packing<T>(from, from.size[1]).task(from, reinterpret_cast<Vector<T>*>(packed.view<T, 4>().data));
    staging.prepare(gpu);
  });
}

void deform_unpack(Gpu& gpu, View<const float, 4> packed, Tensor image) {
  dispatch_float(image.dtype(), [&](auto zero) {
    using T = decltype(zero);
    Staging<T> staging;
    staging.after.image = Packing<T>(packed, packed.size[1])
                              .task(image.view<T, 4>(), reinterpret_cast<const Vector<float>*>(packed.data));
    staging.finish(gpu);
  });
}

template <typename T>
void sample(Gpu& gpu, ColumnArguments<T> args) {
  const bool backward = args.grad_image || args.grad_offset.data || args.grad_mask.data;
  const int64_t channels = args.image.size[1] / args.offset_groups, taps = args.columns.size[2];
  const bool teams = args.image.stride[1] == 1 && args.columns.stride[3] == 1;
  const bool vectors = teams && !std::is_same_v<T, double> && channels % 4 == 0 &&
                       args.columns.size[3] % 4 == 0 &&
                       reinterpret_cast<uintptr_t>(args.image.data) % (4 * sizeof(T)) == 0 &&
                       (!backward || compiled_for(gpu) >= 90);
  const Kernel kernel{deform_conv_columns, std::string(backward ? "columns_backward_" : "columns_") +
                                               (vectors ? "4_" : "1_") + name_of(dtype_of<T>())};
  // A team takes up to 32 channels at a time.
  const int per_lane = vectors ? 4 : 1;
  while (teams && per_lane << (args.team_bits + 1) <= std::min<int64_t>(channels, 32)) ++args.team_bits;

  // Without teams, a warp keeps to a few channels, which then stay in the L1 cache for all its taps. The
  // backward pass can't, since it sums over the channels.
  args.channels_per_warp =
      teams || backward ? channels : std::max<int64_t>(4, ceil_div(channels, kMaxGridYZ));
  const int64_t slices = ceil_div(channels, args.channels_per_warp);
  const int64_t group_warps = ceil_div(args.columns.size[1] << args.team_bits, kWarpSize);
  args.warps_along_rows = teams || args.offset.stride[1] == 1 ? 1 : group_warps;

  const int64_t warps = args.offset_groups * group_warps;
  if (warps > kInt32Max) throw std::length_error("a piece of columns must be smaller");
  // Warps share out the taps too, until there are enough of them to fill the GPU twice.
  args.taps_per_warp = ceil_div(taps, ceil_div(128 * gpu.multiprocessors(), warps * slices));
  gpu.launch(kernel,
             {{ceil_div(warps * kWarpSize, kColumnThreads), ceil_div(taps, args.taps_per_warp), slices},
              kColumnThreads},
             args);
}

// Fills the columns, which are (G, K·C/G, m). If any gradient is asked for, they must hold their own
// beforehand.
void deform_columns(Gpu& gpu, Geometry geometry, int64_t first_row, bool channels_last, Tensor image,
                    Tensor offset, Optional mask, Tensor weight, Tensor columns, Optional grad_image,
                    Optional grad_offset, Optional grad_mask) {
  dispatch<Half, BFloat16, float, double>(image.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const View<const T, 4> offsets = offset.view<const T, 4>();
    const auto [data, size, stride] = columns.view<T, 3>();
    const int64_t channels = weight.raw().sizes[1], taps = size[1] / channels;
    const View<T, 4> entries{data,
                             {size[0], size[2], taps, channels},
                             {stride[0], stride[2], stride[1] * (channels_last ? channels : 1),
                              stride[1] * (channels_last ? 1 : taps)}};
    const bool half_sums = std::is_same_v<T, Half> && grad_image && grad_image->dtype() == image.dtype();
    void* const sums = half_sums ? grad_image->raw().data : view_or_absent<Sum, 4>(grad_image).data;
    sample(gpu,
           ColumnArguments<T>{window_of(geometry, weight, offset), first_row, offsets.size[3],
                              offsets.size[2], channels, geometry[7], 0, 0, 0, 0, image.view<const T, 4>(),
                              offsets, view_or_absent<const T, 4>(mask), entries, sums, half_sums,
                              view_or_absent<T, 4>(grad_offset), view_or_absent<T, 4>(grad_mask)});
  });
}

}  // namespace

OPS_ENTRY(deform_limits);
OPS_ENTRY(deform_pack);
OPS_ENTRY(deform_unpack);
OPS_ENTRY(deform_columns);

}  // namespace ops::deform
