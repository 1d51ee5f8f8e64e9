// Calls an entry with a tuple of Python objects. This is the only way in from Python, and what a small call
// spends here counts: torch's dispatcher would take four times as long to hand over the same arguments.
//
// It asks a tensor only what any Python code may ask, or what DLPack tells.
#include <vector>

#include "launcher/cpython.h"
#include "launcher/entry.h"

namespace ops {
namespace {

// Python has an exception pending.
struct Raised {};

std::optional<Python> python;

class Reader {
 public:
  explicit Reader(Object arguments) {
    const int64_t count = python->length(arguments);
    owned_.reserve(8 * count);
    tensors_.reserve(count);
    integers_.reserve(2 * count);
    for (int64_t i = 0; i < count; ++i) read(python->item(arguments, i));
  }

  OpsCall call() {
    if (tensors_.empty()) throw std::invalid_argument("no tensor says which device to use");
    void* stream = nullptr;
    if (device_ >= 0) {
      const Object index = own(python->from_integer(device_));
      const int64_t handle = integer(own(python->call(python->current_stream, index, nullptr)));
      if (handle == -1) throw std::runtime_error("this torch did not give its current CUDA stream");
      stream = reinterpret_cast<void*>(handle);
    }
    return {kinds_.c_str(), tensors_.data(), integers_.data(), floats_.data(), stream, device_};
  }

 private:
  void read(Object argument) {
    const Object type = own(python->type_of(argument));
    if (argument == python->none) {
      kinds_ += 'n';
    } else if (python->is_subtype(type, python->tensor_type)) {
      kinds_ += 't';
      read_tensor(argument, type);
    } else if (python->is_subtype(type, python->int_type)) {
      read_integer(argument);
    } else if (python->is_subtype(type, python->float_type)) {
      kinds_ += 'f';
      floats_.push_back(python->to_float(argument));
    } else {
      const Object values = own(python->to_tuple(argument));
      for (int64_t i = 0; i < python->length(values); ++i) read_integer(python->item(values, i));
    }
  }

  void read_integer(Object value) {
    kinds_ += 'i';
    integers_.push_back(integer(value));
  }

  void read_tensor(Object tensor, Object type) {
    OpsTensor described = python->has_dlpack(type) ? describe_by_dlpack(tensor) : describe(tensor);
    // Two kinds of tensor don't hold their values: a lazy negation, and the zeros that autograd may pass.
    const int64_t* const sizes = described.sizes;
    const bool hollow = !described.data && !std::count(sizes, sizes + described.rank, 0);
    if (hollow || integer(own(python->call(python->is_negated, tensor, nullptr)))) {
      described = describe(ask(tensor, python->clone));
    }
    tensors_.push_back(described);
  }

  OpsTensor describe(Object tensor) {
    const int32_t device = integer(ask(tensor, python->get_device));
    void* const data = reinterpret_cast<void*>(integer(ask(tensor, python->data_ptr)));
    const Object sizes = own(python->attribute(tensor, python->shape)), strides = ask(tensor, python->stride);
    OpsTensor described = admit(device, data, python->length(sizes));
    for (int axis = 0; axis < described.rank; ++axis) {
      described.sizes[axis] = integer(python->item(sizes, axis));
      described.strides[axis] = integer(python->item(strides, axis));
    }
    const Object dtype = own(python->attribute(tensor, python->dtype));
    for (int i = 0; i < python->length(python->dtypes); ++i) {
      if (python->item(python->dtypes, i) == dtype) described.dtype = i;
    }
    return described;
  }

  // The same without five calls into Python.
  OpsTensor describe_by_dlpack(Object tensor) {
    dlpack::Tensor given;
    if (python->exchange->describe(tensor, &given)) throw Raised();
    OpsTensor described = admit(given.device_type == dlpack::kCpu ? -1 : given.device,
                                given.data ? given.data + given.byte_offset : nullptr, given.rank);
    std::copy_n(given.sizes, given.rank, described.sizes);
    std::copy_n(given.strides, given.rank, described.strides);
    for (int i = 0; i < int(std::size(dlpack::kDataTypes)); ++i) {
      if (!std::memcmp(&dlpack::kDataTypes[i], &given.dtype, sizeof given.dtype)) described.dtype = i;
    }
    return described;
  }

  // Leaves the sizes, the strides and the dtype to be filled in.
  OpsTensor admit(int32_t device, void* data, int32_t rank) {
    if (!tensors_.empty() && device != device_) {
      throw std::invalid_argument("the tensors are on different devices");
    }
    if (rank > kMaxRank) throw std::invalid_argument("a tensor has too many dimensions");
    device_ = device;
    return {data, {}, {}, rank, -1};
  }

  Object ask(Object tensor, Object method) { return own(python->call_method(tensor, method, nullptr)); }

  static int64_t integer(Object value) {
    const int64_t result = python->to_integer(value);
    if (result == -1 && python->pending_error()) throw Raised();
    return result;
  }

  Object own(Object result) {
    if (!result) throw Raised();
    owned_.push_back(result);
    return result;
  }

  struct References : std::vector<Object> {
    ~References() { std::for_each(begin(), end(), python->release); }
  } owned_;
  std::string kinds_;
  std::vector<OpsTensor> tensors_;
  std::vector<int64_t> integers_;
  std::vector<double> floats_;
  int32_t device_ = -1;
};

// Returns None, or the entry's error message as bytes.
Object call_entry(Object address, Object arguments) {
  const char* error;
  try {
    Reader reader(arguments);
    const OpsCall call = reader.call();
    const auto entry = reinterpret_cast<OpsEntry>(python->to_integer(address));
    // A launch waits when the GPU's queue is full.
    void* const state = python->let_others_run();
    error = entry(&call);
    python->resume(state);
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::exception& failure) {
    error = detail::remember(failure);
  }
  return error ? python->bytes(error, std::strlen(error)) : python->new_none();
}

// Returns bytes that tell the devices, dtypes and shapes of a tuple of dense tensors from any others, or None
// if DLPack can't describe them all.
Object traits_of(Object, Object tensors) {
  constexpr int kMostTensors = 8, kFields = 3;
  int64_t traits[kMostTensors * (kFields + kMaxRank)], *end = traits;
  const int64_t count = python->length(tensors);
  if (count > kMostTensors) return python->new_none();
  for (int64_t i = 0; i < count; ++i) {
    const Object tensor = python->item(tensors, i), type = python->type_of(tensor);
    const bool asked = python->has_dlpack(type);
    python->release(type);
    dlpack::Tensor given;
    if (!asked || python->exchange->describe(tensor, &given) || given.rank > kMaxRank) {
      python->clear_error();
      return python->new_none();
    }
    *end++ = int64_t{given.device_type} << 32 | uint32_t(given.device);
    *end++ = given.dtype.lanes << 16 | given.dtype.code << 8 | given.dtype.bits;
    *end++ = given.rank;
    end = std::copy_n(given.sizes, given.rank, end);
  }
  return python->bytes(traits, (end - traits) * sizeof *traits);
}

// A PyMethodDef, with the flag METH_O. Calling through ctypes would cost more.
struct Method {
  const char* name;
  Object (*function)(Object, Object);
  int flags = 8;
  const char* documentation = nullptr;
};

}  // namespace

// `find` gives the address of one of CPython's functions. Returns `traits_of` as a Python function. Both of
// these are called with Python's lock held.
OPS_EXPORT Object ops_connect(Find find, Object given) {
  static constexpr Method method{"traits_of", traits_of};
  const Python connected{find, given};
  connected.retain(given);
  if (!python) python = connected;
  return python->new_builtin(&method, nullptr, nullptr);
}

// Makes a Python function of one tuple for the entry at an address.
OPS_EXPORT Object ops_function(Object address) {
  static constexpr Method method{"entry", call_entry};
  return python->new_builtin(&method, address, nullptr);
}

}  // namespace ops
