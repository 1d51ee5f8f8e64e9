// Where a unit is in its group's weight.
#pragma once

#include "deform_conv/fused_arguments.h"
#include "device/prelude.h"

namespace ops {

struct Origin {
  int tap, segment, channel;  // The channel is the unit's first, within the segment.
  int channels;               // from there to the segment's end. A unit past the last has none.

  OPS_INLINE Origin(const UnitOrder& order, int listed) {
    const uint32_t unit = min(listed, order.count - 1);
    const uint32_t first = unit / (kLineUnits * order.taps) * kLineUnits;
    const uint32_t width = min(order.tap_units - first, kLineUnits), within = unit - first * order.taps;
    const uint32_t index = first + within % width;
    tap = within / width;
    segment = index / order.segment_units;
    channel = index % order.segment_units * order.unit_channels;
    channels = listed < order.count ? order.segment - channel : 0;
  }

  OPS_INLINE int group_channel(const UnitOrder& order) const { return segment * order.segment + channel; }
};

}  // namespace ops
