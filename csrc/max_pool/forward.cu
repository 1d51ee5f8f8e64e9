// A thread finds the maximum of each row under its windows once, for all of them that hold the row. Memory
// bounds that where windows overlap little, and comparisons elsewhere.
#include "max_pool/windows.h"

namespace ops {

// The most negative finite number.
OPS_INLINE float lowest(float) { return -kFloatMax; }
OPS_INLINE Half lowest(Half) { return {0xfbff}; }
OPS_INLINE BFloat16 lowest(BFloat16) { return {0xff7f}; }

// The first maximum so far of each channel and, if kWhere, its place in the window.
template <typename T, int kChannels, bool kWhere>
struct Best {
  float value[kChannels];
  uint32_t place[kChannels];

  OPS_INLINE Best() {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) value[c] = widen(lowest(T())), place[c] = 0;
  }

  OPS_INLINE void offer(int c, float other, uint32_t where) {
    if (kWhere && other > value[c]) place[c] = where;
    value[c] = fmaxf(value[c], other);
  }

  template <bool kOnce = false>
  OPS_INLINE void offer(const T* pixel, bool inside, uint32_t column) {
    const auto pack = Pack<T, kChannels>::template load<kOnce>(pixel, inside, lowest(T()));
#pragma unroll
    for (int c = 0; c < kChannels; ++c) offer(c, widen(pack.at[c]), column);
  }

  OPS_INLINE void offer(const Best& row, uint32_t start) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) offer(c, row.value[c], start + row.place[c]);
  }

  OPS_INLINE bool found(int c) const { return value[c] > widen(lowest(T())); }

  template <bool kAside>
  OPS_INLINE void store(T* address) const {
    store_narrowed<kAside>(address, value);
  }

  OPS_INLINE void store_taps(uint8_t* address) const {
    Pack<uint8_t, kChannels> taps;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) taps.at[c] = found(c) ? place[c] : kNoTap;
    taps.store(address);
  }
};

#if __CUDA_ARCH__ >= 800
OPS_INLINE uint32_t max_of_pairs(Half, uint32_t a, uint32_t b) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
OPS_INLINE uint32_t max_of_pairs(BFloat16, uint32_t a, uint32_t b) {
  asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// The maximum alone needs no widening, and one instruction serves two channels of 16 bits.
template <typename T, int kChannels>
struct BestOfPairs {
  using Channels = Pack<T, kChannels>;
  Channels best = Channels::load(nullptr, false, lowest(T()));

  OPS_INLINE void offer(const Channels& other) {
    const auto larger = [](uint32_t a, uint32_t b) { return max_of_pairs(T(), a, b); };
    const auto a = best.word, b = other.word;
    best.word = {larger(a.x, b.x), larger(a.y, b.y), larger(a.z, b.z), larger(a.w, b.w)};
  }

  template <bool kOnce = false>
  OPS_INLINE void offer(const T* pixel, bool inside, uint32_t) {
    offer(Channels::template load<kOnce>(pixel, inside, lowest(T())));
  }

  OPS_INLINE void offer(const BestOfPairs& row, uint32_t) { offer(row.best); }

  template <bool kAside>
  OPS_INLINE void store(T* address) const {
    best.template store<kAside>(address);
  }
};

template <>
struct Best<Half, kPacked<Half>, false> : BestOfPairs<Half, kPacked<Half>> {};
// CUDA 12.4's and 12.6's ptxas crashes on this one for sm_90.
#if __CUDACC_VER_MAJOR__ >= 13
template <>
struct Best<BFloat16, kPacked<BFloat16>, false> : BestOfPairs<BFloat16, kPacked<BFloat16>> {};
#endif
#endif

template <typename T, int kChannels, int kKernel, int kStride, bool kWhere, bool kEvicts = false>
OPS_INLINE void pool(const PoolArguments<T>& args) {
  constexpr int kRows = window_rows(kChannels, kKernel);
  using Maximum = Best<T, kChannels, kWhere>;
  const auto& input = args.input;
  const Place<kChannels, (kKernel > 0)> at(args.grid);
  using Index = decltype(at.x);
  const Index height = input.size[2], width = input.size[3];
  const Index step = kStride ? kStride : args.vertical.stride.value;
  const Index top = at.strip * kRows * step - Index(args.vertical.padding);
  const Index left =
      at.x * Index(kStride ? kStride : args.horizontal.stride.value) - Index(args.horizontal.padding);
  // A place is row · pitch + column: a tap, or else an offset in the image.
  const bool tapped = kKernel || args.vertical.kernel * args.horizontal.kernel <= kNoTap;
  const uint32_t pitch = kKernel ? kKernel : tapped ? args.horizontal.kernel : width;

  Maximum best[kRows];
  if constexpr (kKernel > 0) {
    const Index corner = at.offset(input, top, left);
#pragma unroll
    for (int y = 0; y < (kRows - 1) * kStride + kKernel; ++y) {
      const T* const pixels = opaque(input.data + (corner + y * at.down(input)));
      Maximum row;
#pragma unroll
      for (int x = 0; x < kKernel; ++x) {
        row.template offer<kEvicts>(pixels + x * at.right(input),
                                    at.within(top + y, height) & at.within(left + x, width), x);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (const int dy = y - i * kStride; dy >= 0 && dy < kKernel) best[i].offer(row, dy * kKernel);
      }
    }
  } else {
    const int begin = max(-left, int64_t(0)),
              end = max(min(args.horizontal.kernel, width - left), int64_t(0));
    const int64_t bottom = min(top + (kRows - 1) * step + args.vertical.kernel, height);
#pragma unroll 1
    for (int64_t y = max(top, int64_t(0)); y < bottom; ++y) {
      const T* pixel = &input(at.n, at.c, y, left + begin);
      Maximum row;
#pragma unroll 4
      for (int x = begin; x < end; ++x, pixel += input.stride[3]) row.offer(pixel, true, x);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const uint64_t dy = y - top - i * step;
        if (dy < args.vertical.kernel) best[i].offer(row, uint32_t(dy) * pitch);
      }
    }
  }

  Index offset = at.offset(args.output, at.strip * kRows, at.x);
#pragma unroll
  for (int i = 0; i < kRows; ++i, offset += at.down(args.output)) {
    if (at.strip * kRows + i >= Index(args.output.size[2])) break;
    best[i].template store<kStride == 2 && !kWhere && !kEvicts>(args.output.data + offset);
    if constexpr (kWhere) {
      if (args.taps) best[i].store_taps(args.taps + offset);
      if (!args.indices) continue;
      const uint32_t corner = (top + i * step) * width + left, gap = uint32_t(width) - pitch;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const uint32_t place = best[i].place[c];
        args.indices[offset + c] = best[i].found(c) ? corner + place + place / pitch * gap : ~0u;
      }
    }
  }
}

template <typename T, int kChannels, int kKernel, int kStride>
OPS_INLINE void pool(const PoolArguments<T>& args) {
  if (grid_thread() >= args.grid.count) return;
  if (args.taps || args.indices) return pool<T, kChannels, kKernel, kStride, true>(args);
  if (kStride == 2 && args.evicts) return pool<T, kChannels, kKernel, kStride, false, true>(args);
  pool<T, kChannels, kKernel, kStride, false>(args);
}

// A thread per patch.
template <typename T>
OPS_INLINE void halve(const HalveArguments<T>& args) {
  constexpr int kWindows = kPacked<T> / 2;
  const int64_t i = grid_thread();
  if (i >= args.patches) return;
  const uint4* patch =
      reinterpret_cast<const uint4*>(args.from) + i + args.across.quotient(i) * args.across.value;
  const auto read = [&](const uint4* row) { return args.evicts ? __ldcs(row) : __ldg(row); };
  const Pack<T, kPacked<T>> rows[] = {{read(patch)}, {read(patch + args.across.value)}};
  Best<T, kWindows, true> best;
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
#pragma unroll
    for (int w = 0; w < kWindows; ++w) best.offer(w, widen(rows[tap / 2].at[2 * w + tap % 2]), tap);
  }
  store_narrowed(args.to + i * kWindows, best.value);
  if (args.taps) best.store_taps(args.taps + i * kWindows);
}

#define OPS_POOL(name, kernel, stride, T, dtype)                                                      \
  OPS_KERNEL pool_##name##_##dtype(const PoolArguments<T> args) { pool<T, 1, kernel, stride>(args); } \
  OPS_KERNEL pool_packed_##name##_##dtype(const PoolArguments<T> args) {                              \
    pool<T, kPacked<T>, kernel, stride>(args);                                                        \
  }
#define OPS_KERNELS(T, dtype)               \
  OPS_FOR_EACH_GEOMETRY(OPS_POOL, T, dtype) \
  OPS_KERNEL halve_##dtype(const HalveArguments<T> args) { halve(args); }
OPS_FOR_EACH_FLOAT(OPS_KERNELS)

}  // namespace ops
