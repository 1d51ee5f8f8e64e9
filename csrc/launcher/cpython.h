// The functions of CPython's stable API that the launcher calls, and the objects of torch that it needs. They
// are looked up at run time, so one build serves every Python and every torch, without their headers.
#pragma once

#include "launcher/dlpack.h"

namespace ops {

using Object = struct PyObject*;
using Find = void* (*)(const char* name);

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
  Object (*bytes)(const void*, int64_t) = Found{find("PyBytes_FromStringAndSize")};
  Object (*new_builtin)(const void* definition, Object self,
                        Object module) = Found{find("PyCFunction_NewEx")};
  void* (*open_capsule)(Object, const char* name) = Found{find("PyCapsule_GetPointer")};
  Object (*pending_error)() = Found{find("PyErr_Occurred")};
  void (*clear_error)() = Found{find("PyErr_Clear")};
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

  // A subclass may answer for itself.
  bool has_dlpack(Object type) const { return exchange && (type == tensor_type || type == parameter_type); }

  Object new_none() const { return retain(none), none; }

  const dlpack::Api* usable(Object capsule) const {
    if (capsule == none) return nullptr;
    const auto* api = static_cast<const dlpack::Api*>(open_capsule(capsule, dlpack::kCapsuleName));
    while (api && api->major_version != dlpack::kMajorVersion) api = api->older;
    return api && api->describe ? api : nullptr;
  }
};

}  // namespace ops
