// Consecutive elements that one instruction loads or stores. Their address must be a multiple of their size.
#pragma once

#include "device/prelude.h"

namespace ops {

template <int kBytes>
struct Bits;
template <>
struct Bits<1> {
  using Type = uint8_t;
};
template <>
struct Bits<2> {
  using Type = uint16_t;
};
template <>
struct Bits<4> {
  using Type = uint32_t;
};
template <>
struct Bits<8> {
  using Type = uint2;
};
template <>
struct Bits<16> {
  using Type = uint4;
};

template <typename T, int N>
union Pack {
  using Word = typename Bits<sizeof(T) * N>::Type;

  Word word;
  T at[N];

  // Where the address is not `valid`, every element is `otherwise`. What is read only kOnce leaves the cache
  // first.
  template <bool kOnce = false>
  OPS_INLINE static Pack load(const T* address, bool valid = true, T otherwise = {}) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.at[i] = otherwise;
    const Word* const word = reinterpret_cast<const Word*>(address);
    if (valid) pack.word = kOnce ? __ldcs(word) : __ldg(word);
    return pack;
  }

  // What is written kAside leaves the cache before the kernel's inputs do.
  template <bool kAside = false>
  OPS_INLINE void store(T* address) const {
    if constexpr (kAside) {
      __stcs(reinterpret_cast<Word*>(address), word);
    } else {
      *reinterpret_cast<Word*>(address) = word;
    }
  }
};

template <bool kAside = false, typename T, int N>
OPS_INLINE void store_narrowed(T* address, const float (&values)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.at[i] = narrow<T>(values[i]);
  pack.template store<kAside>(address);
}

}  // namespace ops
