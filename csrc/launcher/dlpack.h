// The part of DLPack's C exchange API, major version 1, that describes a tensor without calling Python.
#pragma once

#include "device/types.h"

namespace ops::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr char kCapsuleName[] = "dlpack_exchange_api";
constexpr int32_t kCpu = 1;

struct DataType {
  enum : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6 };
  uint8_t code, bits;
  uint16_t lanes;
};

// In the order of DType.
constexpr DataType kDataTypes[] = {
    {DataType::kUInt, 8, 1}, {DataType::kInt, 8, 1},    {DataType::kInt, 16, 1},   {DataType::kInt, 32, 1},
    {DataType::kInt, 64, 1}, {DataType::kFloat, 16, 1}, {DataType::kFloat, 32, 1}, {DataType::kFloat, 64, 1},
    {DataType::kBool, 8, 1}, {DataType::kBFloat, 16, 1}};

// Its sizes and strides belong to the tensor, and last only until Python runs again.
struct Tensor {
  char* data;
  int32_t device_type, device;
  int32_t rank;
  DataType dtype;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
};

struct Api {
  uint32_t major_version, minor_version;
  const Api* older;
  void *allocate, *export_owned, *import_owned;
  // May be null. It returns 0, or else sets Python's exception.
  int (*describe)(void* object, Tensor* described);
};

}  // namespace ops::dlpack
