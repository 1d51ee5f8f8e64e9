// The fused backward pass: four launches.
#include "deform_conv/launch_fused.h"

namespace ops::deform {
namespace {

OPS_MODULE(deform_conv_data_gradient);
OPS_MODULE(deform_conv_weight_gradient);

// The bytes of the weight's sums that any layer can afford.
constexpr size_t kSmallSums = 1 << 19;

// The most of `items` that a block should take, if `blocks` take all of them and each costs `overhead` more.
int share_of(int items, int64_t blocks, double overhead, int multiprocessors) {
  const auto share = [&](int blocks_each) {
    return ceil_div(items, std::max<int64_t>(int64_t(blocks_each) * multiprocessors / blocks, 1));
  };
  return share(cheapest(1, 4 * kNarrowBlocks, 1, [&](int blocks_each) {
    const int64_t most = share(blocks_each);
    return (most + overhead) * grid_time(blocks * ceil_div(items, most), multiprocessors, kNarrowBlocks);
  }));
}

// Whether each sample's units are consecutive and in one panel, so that its gradients have a single term.
bool has_single_terms(const UnitOrder& order) {
  return order.segment == order.offset_channels && kLineUnits % order.segment_units == 0;
}

template <typename T>
SampleGradient<T> sample_gradient(Staging<T>& staging, const UnitOrder& order, const Optional& gradient) {
  const View<T, 4> values = view_or_absent<T, 4>(gradient);
  return {values, has_single_terms(order) ? nullptr : staging.sums_of(values)};
}

// Packs the input, and returns the packed sums of its gradient.
template <typename T>
Vector<float>* stage_image(Staging<T>& staging, Sampling<T>& sampling, const View<T, 4>& gradient) {
  const Packing<T>& packing = sampling.packing;
  const bool unpacks = gradient.data && !packing.describes(gradient);
  // Then the gradient is written last, and until then its memory can hold the packed input.
  T* const spare = unpacks && packing.elements == gradient.numel() ? gradient.data : nullptr;
  sampling.args.image = staging.packed(sampling.input, packing, spare);
  if (!unpacks) return reinterpret_cast<Vector<float>*>(staging.sums_of(gradient));
  auto* const sums = reinterpret_cast<Vector<float>*>(
      staging.zeroed(staging.template take<float>(packing.elements), packing.elements));
  staging.after.image = packing.task(gradient, static_cast<const Vector<float>*>(sums));
  return sums;
}

// Blocks that share out the pixels add to float32 sums. Where those would take more than a third of the
// memory that the samples would, the pixels are few, and there are no sums.
template <typename T>
float* stage_weight(Staging<T>& staging, const Sampling<T>& sampling, const View<T, 4>& gradient) {
  const UnitOrder& order = sampling.args.order;
  const int64_t count = gradient.size[0] * order.count * kGradientUnit;
  const int64_t samples = sampling.input.size[1] * order.taps * sampling.args.pixels.count;
  if (!gradient.data || count * sizeof(float) > std::max(samples * sizeof(T) / 3, kSmallSums)) return nullptr;
  float* const sums = staging.zeroed(staging.template take<float>(count), count);
  staging.after.weight =
      task_of(ceil_div(gradient.numel(), kStagingThreads),
              WeightSumArguments<T>{order, uint32_t(gradient.numel()), sums, gradient.data});
  return sums;
}

template <typename T>
void differentiate_weight(Gpu& gpu, WeightGradientArguments<T> args, int groups, bool tf32) {
  const int64_t tiles =
      ceil_div(args.order.count, kFusedWarps * kLineUnits) * ceil_div(args.outputs, kNarrowTile);
  const int rounds = ceil_div(args.pixels.count, kWarpSize);
  const int share = args.sums ? share_of(rounds, tiles * groups, 3, gpu.multiprocessors()) : rounds;
  args.block_pixels = share * kWarpSize;
  gpu.launch({deform_conv_weight_gradient, "weight_gradient_" + precision_of<T>(tf32)},
             {{tiles, ceil_div(rounds, share), groups}, kFusedThreads}, args);
}

template <typename T>
void differentiate_data(Gpu& gpu, DataGradientArguments<T> args, int groups, bool tf32) {
  const int64_t tiles = ceil_div(args.pixels.count, kFusedThreads),
                panels = ceil_div(args.order.count, kPanelUnits);
  args.block_panels = share_of(panels, tiles * groups, 0.3, gpu.multiprocessors());
  gpu.launch({deform_conv_data_gradient, "data_gradient_" + precision_of<T>(tf32)},
             {{tiles, groups, ceil_div(panels, args.block_panels)}, kFusedThreads}, args);
}

// The bias gets its gradient only together with the weight.
void deform_fused_backward(Gpu& gpu, Geometry geometry, bool tf32, Tensor input, Tensor offset, Optional mask,
                           Tensor weight, Tensor grad_output, Optional grad_input, Optional grad_offset,
                           Optional grad_mask, Optional grad_weight, Optional grad_bias, Optional bytes,
                           int64_t needed) {
  dispatch_float(input.dtype(), [&](auto zero) {
    using T = decltype(zero);
    Staging<T> staging(bytes, needed);
    Sampling<T> sampling(geometry, input, offset, mask, weight, kGradientUnit, staging);
    const UnitOrder& order = sampling.args.order;
    Vector<float>* const image_sums = stage_image(staging, sampling, view_or_absent<T, 4>(grad_input));
    const View<T, 4> weight_gradient = view_or_absent<T, 4>(grad_weight);
    float* const weight_sums = stage_weight(staging, sampling, weight_gradient);
    float* const bias_sums = grad_weight ? staging.sums_of(view_or_absent<T, 1>(grad_bias)) : nullptr;

    const View<const T, 4> upstream = grad_output.view<const T, 4>();
    const Packing<T> packing(upstream, sampling.args.outputs);
    const GradientArguments<T> common{sampling.args,
                                      reinterpret_cast<const Vector<T>*>(staging.packed(upstream, packing)),
                                      packing.padded_segment / kVectorElements<T>};
    const bool wants_data = grad_input || grad_offset || grad_mask;
    const int depth = wants_data ? ceil_div(common.output_vectors, kStepVectors) * kStepVectors : 0;
    const int64_t columns = ceil_div(order.count, kPanelUnits) * kNarrowTile;
    const DataGradientArguments<T> data{
        common,
        sampling.pack_weight(staging, WeightForm::DataGradient, columns * depth, depth * kVectorElements<T>,
                             weight_gradient),
        0,
        image_sums,
        sample_gradient(staging, order, grad_offset),
        sample_gradient(staging, order, grad_mask)};
    if (!staging.prepare(gpu)) return;

    // In this order, since the packed weight may be in the memory of the weight's gradient.
    if (wants_data) differentiate_data(gpu, data, sampling.groups, tf32);
    if (grad_weight) {
      differentiate_weight<T>(gpu, {common, 0, weight_sums, weight_gradient.data, bias_sums}, sampling.groups,
                              tf32);
    }
    staging.finish(gpu);
  });
}

}  // namespace

OPS_ENTRY(deform_fused_backward);

}  // namespace ops::deform
