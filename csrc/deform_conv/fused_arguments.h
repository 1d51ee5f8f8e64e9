// The arguments of the fused kernels, which multiply samples on tensor cores without storing them.
#pragma once

#include "deform_conv/arguments.h"

namespace ops {

// Each warp has 32 rows of a product, and takes a step of four vectors at a time along its depth.
constexpr int kFusedWarps = 4, kFusedThreads = kFusedWarps * kWarpSize;
constexpr int kStepVectors = 4;
// A warp skips the columns that a layer lacks in runs of this many.
constexpr int kOutputRun = 32;
// The columns of a forward block. Backward blocks have the smaller number.
constexpr int kNarrowTile = 64, kWideTile = 128;
// How many such blocks fit in the registers of a multiprocessor.
constexpr int kNarrowBlocks = 3, kWideBlocks = 2;

// What one lane samples at a time: a few channels at one tap. Backward, they are always four.
struct alignas(16) Unit {
  int place;          // in a pixel of the packed image, counted in units
  int sample;         // along the mask's channels
  float down, right;  // of the tap, from the first tap
};
constexpr int kGradientUnit = 4;
// The units that fill a line of the cache, and the rows of a warp in weight_gradient.cu.
constexpr int kLineUnits = 8;

// A group's units are listed a line of channels at a time, through all the taps, so that the L1 cache still
// holds that line of the nearby pixels when the next tap wants it.
struct UnitOrder {
  int taps, group_channels, offset_channels;  // K, C/G and C/D
  int segment, padded_segment;                // the channels that share both their group and their offsets
  int unit_channels, segment_units, tap_units;
  int count;   // in a group
  int listed;  // The list repeats its last unit up to this length, so that kernels can read ahead.
};

// Output pixels are listed in upright strips, so that those of a block are close in both directions.
constexpr int kStripWidth = 16;
struct PixelOrder {
  int count;
  Divisor image_pixels, strip_pixels, last_strip_width;
};

template <typename T>
struct SampleArguments {
  Window window;
  PixelOrder pixels;
  UnitOrder order;
  const Unit* units;  // (G, listed)
  const T* image;     // packed
  int height, width, pixel_units;
  View<const T, 4> offset, mask;  // The mask may be absent.
  int outputs;                    // O/G
  const T *last_offset = nullptr, *last_mask = nullptr;
};

// forward.cu
template <typename T>
struct ForwardArguments : SampleArguments<T> {
  // (G, steps, padded_outputs / 8, terms, 8, kStepVectors). The terms are the members of a Factor that are
  // used.
  const Vector<T>* weight;
  int padded_outputs;
  View<const T, 1> bias;  // or absent
  View<T, 4> output;      // dense
  int part_steps;         // A block takes this many steps.
  float* parts;           // If that isn't all of them, their sums go here, each laid out as the output is.
};

template <typename T>
struct GradientArguments : SampleArguments<T> {
  const Vector<T>* upstream;  // the output's gradient, packed with a segment for each group
  int output_vectors;         // in such a segment
};

// data_gradient.cu
constexpr int kPanelUnits = kNarrowTile / kGradientUnit;

// A gradient of the offset or the mask, which is absent if it isn't wanted.
template <typename T>
struct SampleGradient {
  View<T, 4> values;
  float* sums;  // If a sample has several terms, they are added here, laid out as `values` is.
};

template <typename T>
struct DataGradientArguments : GradientArguments<T> {
  const Vector<T>* weight;  // (G, panels, steps, kNarrowTile, kStepVectors), with outputs along the vectors
  int block_panels;
  Vector<float, kGradientUnit>* grad_image;  // packed and added to, or null
  SampleGradient<T> grad_offset, grad_mask;
};

// weight_gradient.cu
template <typename T>
struct WeightGradientArguments : GradientArguments<T> {
  int block_pixels;
  float* sums;       // (O, units, kGradientUnit), added to. If it is null, a block has all the pixels,
  T* gradient;       // and writes this.
  float* bias_sums;  // (O), added to, or null
};

}  // namespace ops
