#include "launcher/entry.h"
#include "max_pool/arguments.h"

namespace ops {
namespace {

OPS_MODULE(max_pool_forward);
OPS_MODULE(max_pool_backward);

// The kernel, stride and padding, each as height and width.
struct Geometry : std::array<int, 6> {
  PoolAxis axis(int which) const { return {at(which), at(2 + which), at(4 + which)}; }

  // The kernel's size if OPS_FOR_EACH_GEOMETRY has it, and otherwise 0.
  int unrolled() const {
    const int kernel = at(0), stride = at(2);
    const bool listed =
        stride == 1 ? kernel == 3 || kernel == 5 : stride == 2 && (kernel == 2 || kernel == 3);
    return listed && kernel == at(1) && stride == at(3) ? kernel : 0;
  }

  std::string name() const {
    return unrolled() ? "k" + std::to_string(at(0)) + "s" + std::to_string(at(2)) : "any";
  }
};

template <typename T>
constexpr int kPacked = kPackBytes / sizeof(T);

template <typename T>
bool is_aligned(const View<T, 4>& view, int elements) {
  return reinterpret_cast<uintptr_t>(view.data) % (elements * sizeof(T)) == 0;
}

template <typename T>
bool has_packed_channels(const View<T, 4>& view, int count) {
  const auto& [data, size, stride] = view;
  return stride[1] == 1 && (size[1] | stride[0] | stride[2] | stride[3]) % count == 0 &&
         is_aligned(view, count);
}

// What the unrolled kernels need. The offsets of the rows around the tensor must fit in 32 bits too.
template <typename T>
bool suits_unrolling(const View<T, 4>& view, bool packed) {
  constexpr int kMargin = 16;
  int64_t reach = 0, count = 1;
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t size = view.size[axis] + (axis >= 2 ? kMargin : 0);
    reach += size * view.stride[axis], count *= size;
  }
  return std::max(reach, count) <= kInt32Max && (packed || view.stride[3] == 1);
}

template <typename T>
bool has_patches(const Geometry& geometry, const View<T, 4>& image) {
  return geometry == std::array{2, 2, 2, 2, 0, 0} && image.is_contiguous() && is_aligned(image, kPacked<T>) &&
         image.size[2] % 2 == 0 && image.size[3] % kPacked<T> == 0;
}

// An input that would push the output out of the cache leaves it first, so that the next layer finds the
// output there. That costs time where both fit, or where the output is too large anyway.
template <typename T>
bool evicts_input(const Gpu& gpu, const View<const T, 4>& input, const View<T, 4>& output) {
  constexpr int kL2CacheSize = 38;  // from CUdevice_attribute
  const int64_t room = gpu.attribute(kL2CacheSize) / sizeof(T);
  return input.numel() + output.numel() > room && 3 * output.numel() < room;
}

template <typename T>
PoolGrid grid_of(const View<T, 4>& result, int64_t strips, int channels_each) {
  const int64_t channels = result.size[1] / channels_each;
  const bool last = result.stride[1] == 1 && result.stride[3] > 1;
  return {result.size[0] * channels * strips * result.size[3], last ? channels : 1, result.size[3], strips,
          last ? 1 : channels};
}

template <typename Arguments>
void run(Gpu& gpu, const Kernel& kernel, int64_t count, const Arguments& args) {
  constexpr int kThreads = 256;
  gpu.launch(kernel, {ceil_div(count, kThreads), kThreads}, args);
}

template <typename T>
void run_halve(Gpu& gpu, const Kernel& kernel, const int64_t* size, const T* from, T* to, uint8_t* taps,
               bool evicts = false) {
  constexpr int kThreads = 256;
  const int64_t across = size[3] / kPacked<T>, patches = size[0] * size[1] * size[2] / 2 * across;
  gpu.launch(kernel, {ceil_div(patches, kThreads), kThreads},
             HalveArguments<T>{patches, across, from, to, taps, evicts});
}

void max_pool2d(Gpu& gpu, Tensor any_input, std::array<int, 6> numbers, Tensor any_output,
                std::optional<View<int32_t, 4>> indices, std::optional<View<uint8_t, 4>> taps) {
  const Geometry geometry{numbers};
  const std::string dtype = name_of(any_input.dtype());
  dispatch_float(any_input.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto input = any_input.view<const T, 4>();
    const auto output = any_output.view<T, 4>();
    const bool evicts = evicts_input(gpu, input, output);
    if (!indices && has_patches(geometry, input)) {
      return run_halve(gpu, {max_pool_forward, "halve_" + dtype}, input.size, input.data, output.data,
                       or_absent(taps).data, evicts);
    }
    const bool packed = has_packed_channels(input, kPacked<T>) && has_packed_channels(output, kPacked<T>);
    const int channels = packed ? kPacked<T> : 1;
    const bool unrolled = suits_unrolling(input, packed) && suits_unrolling(output, packed);
    const int rows = window_rows(channels, unrolled ? geometry.unrolled() : 0);
    const PoolGrid grid = grid_of(output, ceil_div(output.size[2], rows), channels);
    const std::string name = (packed ? "pool_packed_" : "pool_") + (unrolled ? geometry.name() : "any");
    run(gpu, {max_pool_forward, name + "_" + dtype}, grid.count,
        PoolArguments<T>{grid, geometry.axis(0), geometry.axis(1), input, output, or_absent(indices).data,
                         or_absent(taps).data, evicts});
  });
}

// `winners` is the taps or the indices.
void max_pool2d_backward(Gpu& gpu, Tensor any_grad_output, Tensor winners, std::array<int, 6> numbers,
                         Tensor any_grad_input) {
  const Geometry geometry{numbers};
  const std::string dtype = name_of(any_grad_input.dtype());
  const bool tapped = winners.dtype() == DType::UInt8;
  const auto taps = tapped ? winners.view<const uint8_t, 4>() : View<const uint8_t, 4>{};
  const auto indices = tapped ? View<const int32_t, 4>{} : winners.view<const int32_t, 4>();
  dispatch_float(any_grad_input.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto grad_output = any_grad_output.view<const T, 4>();
    const auto grad_input = any_grad_input.view<T, 4>();
    if (tapped && has_patches(geometry, grad_input) && grad_output.is_contiguous() && taps.is_contiguous() &&
        is_aligned(grad_output, kPacked<T> / 2) && is_aligned(taps, kPacked<T> / 2)) {
      return run_halve(gpu, {max_pool_backward, "halve_grad_" + dtype}, grad_input.size, grad_output.data,
                       grad_input.data, const_cast<uint8_t*>(taps.data));
    }
    const bool packed = has_packed_channels(taps, kPacked<T>) &&
                        has_packed_channels(grad_output, kPacked<T>) &&
                        has_packed_channels(grad_input, kPacked<T>);
    const int channels = packed ? kPacked<T> : 1;
    const int64_t rows = grad_input.size[2] + geometry.axis(0).padding;
    const PoolGrid grid = grid_of(grad_input, ceil_div(rows, pixel_rows(channels)), channels);
    const bool unrolled = suits_unrolling(taps, packed) && suits_unrolling(grad_output, packed) &&
                          suits_unrolling(grad_input, packed);
    const std::string name = (packed ? "pool_packed_" : "pool_") + (unrolled ? geometry.name() : "any");
    run(gpu, {max_pool_backward, name + "_grad_" + dtype}, grid.count,
        PoolGradArguments<T>{grid, geometry.axis(0), geometry.axis(1), grad_output, taps, indices,
                             grad_input});
  });
}

}  // namespace

OPS_ENTRY(max_pool2d);
OPS_ENTRY(max_pool2d_backward);

}  // namespace ops
