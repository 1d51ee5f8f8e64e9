// Calls an entry with a tuple of Python objects. This is the only way in from Python, and what a small call
// spends here counts: torch's dispatcher would take four times as long to hand over the same arguments.
//
// It asks a tensor only what any Python code may ask, through the stable part of CPython's API, or else
// through DLPack. So it needs no headers of theirs, and one build serves every torch and every Python.
#include <vector>

#include "launcher/dlpack.h"
#include "launcher/entry.h"

namespace ops {
namespace {

using Object = struct PyObject*;
using Find = void* (*)(const char* name);

// Python has an exception pending.
struct Raised {};

struct Python {
  // Converts to whichever function it initialises.
  struct Found {
    void* address;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Find find;
  Object given;  // by ops/_loader.py

  Object (*call)(Object, ...) = Found{find("PyObject_CallFunctionObjArgs")};
  Object (*call_method)(Object, Object, ...) = Found{find("PyObject_CallMethodObjArgs")};
  Object (*attribute)(Object, Object) = Found{find("PyObject_GetAttr")};
  Object (*type_of)(Object) = Found{find("PyObject_Type")};
  int (*is_subtype)(Object, Object) = Found{find("PyType_IsSubtype")};
  Object (*to_tuple)(Object) = Found{find("PySequence_Tuple")};
  int64_t (*length)(Object) = Found{find("PyTuple_Size")};
  Object (*item)(Object, int64_t) = Found{find("PyTuple_GetItem")};
  int64_t (*to_integer)(Object) = Found{find("PyLong_AsLongLong")};
  double (*to_float)(Object) = Found{find("PyFloat_AsDouble")};
  Object (*from_integer)(int64_t) = Found{find("PyLong_FromLongLong")};
  Object (*name)(const char*) = Found{find("PyUnicode_InternFromString")};
  Object (*text)(const char*) = Found{find("PyBytes_FromString")};
  Object (*new_builtin)(const void* definition, Object self,
                        Object module) = Found{find("PyCFunction_NewEx")};
  void* (*open_capsule)(Object, const char* name) = Found{find("PyCapsule_GetPointer")};
  Object (*pending_error)() = Found{find("PyErr_Occurred")};
  void (*retain)(Object) = Found{find("Py_IncRef")};
  void (*release)(Object) = Found{find("Py_DecRef")};
  void* (*let_others_run)() = Found{find("PyEval_SaveThread")};
  void (*resume)(void*) = Found{find("PyEval_RestoreThread")};

  Object none = item(given, 0), int_type = item(given, 1), float_type = item(given, 2);
  Object tensor_type = item(given, 3), dtypes = item(given, 4), is_negated = item(given, 5);
  Object current_stream = item(given, 6), parameter_type = item(given, 7);
  const dlpack::Api* exchange = usable(item(given, 8));
  Object data_ptr = name("data_ptr"), shape = name("shape"), stride = name("stride"), dtype = name("dtype");
  Object get_device = name("get_device"), clone = name("clone");

  const dlpack::Api* usable(Object capsule) const {
    if (capsule == none) return nullptr;
    const auto* api = static_cast<const dlpack::Api*>(open_capsule(capsule, dlpack::kCapsuleName));
    while (api && api->major_version != dlpack::kMajorVersion) api = api->older;
    return api && api->describe ? api : nullptr;
  }
};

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
    // A subclass may answer for itself.
    const bool plain = type == python->tensor_type || type == python->parameter_type;
    OpsTensor described = python->exchange && plain ? describe_by_dlpack(tensor) : describe(tensor);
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
  if (error) return python->text(error);
  python->retain(python->none);
  return python->none;
}

}  // namespace

// `find` gives the address of one of CPython's functions. Both of these are called with Python's lock held.
OPS_EXPORT void ops_connect(Find find, Object given) {
  const Python connected{find, given};
  connected.retain(given);
  if (!python) python = connected;
}

// Makes a Python function of one tuple for the entry at an address. Calling through ctypes would cost more.
OPS_EXPORT Object ops_function(Object address) {
  // A PyMethodDef, with the flag METH_O.
  static const struct {
    const char* name = "entry";
    Object (*function)(Object, Object) = call_entry;
    int flags = 8;
    const char* documentation = nullptr;
  } definition;
  return python->new_builtin(&definition, address, nullptr);
}

}  // namespace ops
