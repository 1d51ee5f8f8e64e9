// All that comes before a path's main kernels, and all that comes after them, in one launch each. For a small
// layer, a launch costs more than any of these tasks. Memory bandwidth bounds their speed.
#include "deform_conv/layout.h"
#if __CUDA_ARCH__ >= 800
#include "deform_conv/weights.h"
#endif

namespace ops {

OPS_INLINE void run(const ZeroArguments& args, uint32_t block) {
  const int64_t first = int64_t(block) * kBlockFloats + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kBlockFloats; i += kStagingThreads) {
    if (first + i < args.count) args.data[first + i] = 0;
  }
}

template <typename T>
OPS_INLINE void run(const SumArguments<T>& args, uint32_t block) {
  constexpr int kEach = kBlockFloats / kStagingThreads;
  const int64_t first = int64_t(block) * kBlockFloats + threadIdx.x;
  const int left = min(args.count - first, int64_t(kBlockFloats));
  float sums[kEach] = {};
#pragma unroll 2
  for (int part = 0; part < args.part_count; ++part) {
    const float* const terms = args.parts + part * args.count + first;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sums[i] += i * kStagingThreads < left ? terms[i * kStagingThreads] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * kStagingThreads < left) args.total[first + i * kStagingThreads] = narrow<T>(sums[i]);
  }
}

// `block` counts from this task's first block, and afterwards from the next one's.
template <typename Arguments>
OPS_INLINE void offer(const Task<Arguments>& task, uint32_t& block) {
  if (block < uint32_t(task.blocks)) run(task.args, block);
  block -= task.blocks;
}

// Choosing first leaves one copy of the task's code.
template <typename Arguments, int Count>
OPS_INLINE void offer(const Task<Arguments> (&tasks)[Count], uint32_t& block) {
  Task<Arguments> chosen = tasks[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) {
    if (block >= uint32_t(chosen.blocks)) block -= chosen.blocks, chosen = tasks[i];
  }
  offer(chosen, block);
}

template <typename Weight, typename... Others>
OPS_INLINE void run_tasks(const Weight& weight, const Others&... others) {
  uint32_t block = blockIdx.x;
#if __CUDA_ARCH__ >= 800
  offer(weight, block);
#endif
  (offer(others, block), ...);
}

#define OPS_STAGING_KERNELS(T, dtype)                                                             \
  OPS_KERNEL __launch_bounds__(kStagingThreads) prepare_##dtype(const PrepareArguments<T> args) { \
    run_tasks(args.weight, args.images, args.zeros);                                              \
  }                                                                                               \
  OPS_KERNEL __launch_bounds__(kStagingThreads) finish_##dtype(const FinishArguments<T> args) {   \
    run_tasks(args.weight, args.image, args.sums);                                                \
  }
OPS_FOR_EACH_FLOAT(OPS_STAGING_KERNELS)

}  // namespace ops
