// Lists the units of a fused kernel, puts the weight in their order, and takes its gradient out of it.
// A thread writes one vector or one element.
#pragma once

#include "deform_conv/origin.h"
#include "deform_conv/predicated.h"
#include "deform_conv/product.h"
#include "deform_conv/staging_arguments.h"

namespace ops {

// The inverse of Origin, for a channel of the group. Counts channels rather than units.
OPS_INLINE int place_of(const UnitOrder& order, uint32_t channel, int tap) {
  const uint32_t within = channel % order.segment;
  const uint32_t index = channel / order.segment * order.segment_units + within / kGradientUnit;
  const uint32_t first = index / kLineUnits * kLineUnits, width = min(order.tap_units - first, kLineUnits);
  return (first * order.taps + tap * width + index - first) * kGradientUnit + within % kGradientUnit;
}

template <typename T>
OPS_INLINE void list_units(const PackedWeightArguments<T>& args, uint32_t group, uint32_t thread) {
  const UnitOrder& order = args.order;
  const Window& window = args.window;
  if (thread >= order.listed) return;
  const Origin origin(order, thread);
  const uint32_t segment = group * (order.group_channels / order.segment) + origin.segment;
  args.units[group * order.listed + thread] = {
      int((segment * order.padded_segment + origin.channel) / order.unit_channels),
      int(segment * order.segment / order.offset_channels * order.taps + origin.tap),
      float(origin.tap / window.kernel_w * window.dilation_h),
      float(origin.tap % window.kernel_w * window.dilation_w)};
}

// Reads `count` weights that are `stride` apart, from channel `c` of a unit for output `o`. The rest are
// zero.
template <typename T>
OPS_INLINE Vector<T> read_weights(const PackedWeightArguments<T>& args, uint32_t group, int o,
                                  const Origin& origin, int c, int64_t stride, int count) {
  const T* const first = &args.weight(group * args.outputs + o, origin.group_channel(args.order) + c,
                                      origin.tap / args.window.kernel_w, origin.tap % args.window.kernel_w);
  Vector<T> vector = {};
#pragma unroll
  for (int i = 0; i < Words<T>::kCount; ++i) read_if(i < count, first + i * stride, vector.values[i]);
  return vector;
}

// For forward.cu, ready for the tensor cores.
template <bool Exact, typename T>
OPS_INLINE void pack_weight(const PackedWeightArguments<T>& args, uint32_t group, uint32_t thread) {
  const uint32_t steps = ceil_div(args.order.count, kStepVectors);
  const uint32_t o = thread / (steps * kStepVectors), unit = thread % (steps * kStepVectors);
  if (o >= args.padded_outputs) return;
  const Origin origin(args.order, unit);
  const Vector<T> vector =
      read_weights(args, group, o, origin, 0, args.weight.stride[1], o < args.outputs ? origin.channels : 0);
  float values[Words<T>::kCount];
#pragma unroll
  for (int c = 0; c < Words<T>::kCount; ++c) values[c] = widen(vector.values[c]);
  const int64_t step = group * steps + unit / kStepVectors,
                tile = (step * args.padded_outputs + o) / kTileColumns;
  Factor<T, Exact>::right(Words<T>::round(values))
      .store(args.packed, tile, o % kTileColumns * kStepVectors + unit % kStepVectors);
}

// For data_gradient.cu. A lane gets two neighbouring columns of each tile, so two tiles give it a unit.
template <typename T>
OPS_INLINE void pack_transposed_weight(const PackedWeightArguments<T>& args, uint32_t group,
                                       uint32_t thread) {
  constexpr int kCount = sizeof(Vector<T>) / sizeof(T);
  const uint32_t panels = ceil_div(args.order.count, kPanelUnits);
  const uint32_t steps = args.padded_outputs / (kCount * kStepVectors);
  const uint32_t column = thread / kStepVectors % kNarrowTile, stage = thread / kStepVectors / kNarrowTile;
  if (stage >= panels * steps) return;
  const int unit = stage / steps * kPanelUnits + column / 16 * kStepVectors + column % 8 / 2;
  const int c = column / 8 % 2 * 2 + column % 2;
  const int first_output = (stage % steps * kStepVectors + thread % kStepVectors) * kCount;
  const Origin origin(args.order, unit);
  args.packed[int64_t(group) * panels * steps * kNarrowTile * kStepVectors + thread] =
      read_weights(args, group, first_output, origin, c, args.weight.stride[0],
                   c < origin.channels ? args.outputs - first_output : 0);
}

template <typename T>
OPS_INLINE void run(const PackedWeightArguments<T>& args, uint32_t block) {
  const uint32_t group = block / args.group_blocks,
                 thread = block % args.group_blocks * kStagingThreads + threadIdx.x;
  list_units(args, group, thread);
  if (args.form == WeightForm::DataGradient) {
    pack_transposed_weight(args, group, thread);
  } else if (sizeof(T) == 4 && args.form == WeightForm::ExactForward) {
    pack_weight<true>(args, group, thread);
  } else {
    pack_weight<false>(args, group, thread);
  }
}

template <typename T>
OPS_INLINE void run(const WeightSumArguments<T>& args, uint32_t block) {
  const UnitOrder& order = args.order;
  const uint32_t thread = block * kStagingThreads + threadIdx.x, row = order.group_channels * order.taps;
  if (thread >= args.count) return;
  const int place = place_of(order, thread % row / order.taps, thread % order.taps);
  args.gradient[thread] = narrow<T>(args.sums[int64_t(thread / row) * order.count * kGradientUnit + place]);
}

}  // namespace ops
