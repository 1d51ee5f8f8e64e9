// Adds to consecutive numbers in global memory. The L2 cache adds a sector of 32 bytes at a time, so an
// instruction that fills its sectors is several times as fast as one that doesn't.
#pragma once

#include "device/prelude.h"

namespace ops {

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
constexpr bool kHasVectorAtomics = true;
#else
constexpr bool kHasVectorAtomics = false;
#endif

template <typename Real, int Count>
OPS_INLINE void atomic_add(Real* address, const Real (&values)[Count]) {
  if constexpr (kHasVectorAtomics && Count == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(values[0]),
                 "f"(values[1]), "f"(values[2]), "f"(values[3]));
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) atomic_add(address + i, values[i]);
  }
}

#if __CUDA_ARCH__ >= 600
// The hardware adds aligned pairs. Beside a single number, it adds -0, which changes nothing.
template <int Count>
OPS_INLINE void atomic_add_halves(Half* address, const float (&values)[Count]) {
  const int odd = Count == 1 && reinterpret_cast<uint64_t>(address) & sizeof(Half);
#pragma unroll
  for (int i = 0; i < Count; i += 2) {
    const uint32_t own = narrow<Half>(values[i]).bits;
    const uint32_t other = narrow<Half>(Count == 1 ? -0.f : values[(i + 1) % Count]).bits;
    asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(address + i - odd),
                 "r"(odd ? own << 16 | other : other << 16 | own));
  }
}
#endif

}  // namespace ops
