// What the fused passes share on the host.
#pragma once

#include <numeric>

#include "deform_conv/fused_arguments.h"
#include "deform_conv/staging.h"

namespace ops::deform {

template <typename T>
std::string precision_of(bool tf32) {
  return std::is_same_v<T, float> && tf32 ? "tf32" : name_of(dtype_of<T>());
}

// How long a grid takes, in the time that a busy multiprocessor spends on one of its blocks. `resident`
// blocks hide each other's waiting, which is worth about one more.
inline int64_t grid_time(int64_t blocks, int multiprocessors, int resident) {
  const int64_t each = ceil_div(blocks, multiprocessors);
  return each + ceil_div(each, resident);
}

// One call's sampling: its arguments, whose image is for the caller to pack.
template <typename T>
class Sampling {
 public:
  const View<const T, 4> input, weight;
  const int groups;
  const Packing<T> packing;
  SampleArguments<T> args;

  Sampling(const Geometry& geometry, const Tensor& input_tensor, const Tensor& offset, const Optional& mask,
           const Tensor& weight_tensor, int unit_channels, Staging<T>& staging)
      : input(input_tensor.view<const T, 4>()),
        weight(weight_tensor.view<const T, 4>()),
        groups(geometry[6]),
        packing(input, std::gcd(weight.size[1], input.size[1] / geometry[7])),
        args{window_of(geometry, weight_tensor, offset),
             pixel_order(offset.view<const T, 4>()),
             unit_order(input.size[1] / geometry[7], unit_channels),
             nullptr,
             nullptr,
             int(input.size[2]),
             int(input.size[3]),
             packing.channels / unit_channels,
             offset.view<const T, 4>(),
             view_or_absent<const T, 4>(mask),
             int(weight.size[0] / groups)} {
    args.units = units_ = staging.template take<Unit>(int64_t(groups) * args.order.listed);
    args.last_offset = last_element(args.offset), args.last_mask = last_element(args.mask);
  }

  // Lists the units, and packs the weight. `vectors` counts those of a group, before any split into terms.
  // They take the memory of `spare`, a dense tensor, if they fit there.
  const Vector<T>* pack_weight(Staging<T>& staging, WeightForm form, int64_t vectors, int padded_outputs,
                               const View<T, 4>& spare = {}) const {
    const int64_t count = groups * vectors * (form == WeightForm::ExactForward ? 2 : 1);
    Vector<T>* const packed = count * kVectorElements<T> <= spare.numel()
                                  ? reinterpret_cast<Vector<T>*>(spare.data)
                                  : staging.template take<Vector<T>>(count);
    const uint32_t blocks = ceil_div(std::max<int64_t>(vectors, args.order.listed), kStagingThreads);
    staging.before.weight = task_of(int64_t(blocks) * groups,
                                    PackedWeightArguments<T>{args.window, args.order, form, args.outputs,
                                                             padded_outputs, blocks, weight, packed, units_});
    return packed;
  }

 private:
  static const T* last_element(const View<const T, 4>& view) {
    return &view(view.size[0] - 1, view.size[1] - 1, view.size[2] - 1, view.size[3] - 1);
  }

  static PixelOrder pixel_order(const View<const T, 4>& offset) {
    const int64_t height = offset.size[2], width = offset.size[3];
    return {int(offset.size[0] * height * width), height * width, height * kStripWidth, width % kStripWidth};
  }

  UnitOrder unit_order(int offset_channels, int unit_channels) const {
    const int taps = weight.size[2] * weight.size[3], channels = weight.size[1];
    const int segment_units = ceil_div(packing.segment, unit_channels);
    const int tap_units = channels / packing.segment * segment_units, count = taps * tap_units;
    return {taps,          channels,      offset_channels, packing.segment, packing.padded_segment,
            unit_channels, segment_units, tap_units,       count,           count + kFusedWarps * kLineUnits};
  }

  Unit* units_;
};

}  // namespace ops::deform
