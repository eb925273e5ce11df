// The functions of TensorFlow's eager runtime that the extension calls. They are found by name, and are the same in
// every version, so the extension needs neither TensorFlow's headers nor a build for each.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>

struct TF_Status;
struct TF_Tensor;
struct TFE_Context;
struct TFE_Executor;
struct TFE_TensorHandle;

namespace xlalite::extension {

// What a thread has set in Python's eager context, laid out as TensorFlow's EagerContextThreadLocalData.
struct ThreadSettings {
  bool is_eager;
  bool is_in_op_callback;
  PyObject* device_name;
  PyObject* scope_name;
  PyObject* device_spec;
  PyObject* function_call_options;
  PyObject* executor;
  PyObject* op_callbacks;  // A list.
};

struct Eager {
  // `library` is a loaded one that depends on all of them. False, with an error of Python's, if one is missing.
  bool find_in(const char* library);

  bool (*is_tensor)(const PyObject*);
  TFE_TensorHandle* (*handle_of)(const PyObject*);
  PyObject* (*tensor_of)(TFE_TensorHandle*, bool is_packed);
  int (*type_of)(TFE_TensorHandle*);
  int (*rank_of)(TFE_TensorHandle*, TF_Status*);
  int64_t (*dim_of)(TFE_TensorHandle*, int, TF_Status*);
  TF_Tensor* (*resolve)(TFE_TensorHandle*, TF_Status*);
  TFE_TensorHandle* (*new_handle)(TFE_Context*, TF_Tensor*, TF_Status*);
  void (*delete_tensor)(TF_Tensor*);
  TFE_Executor* (*executor_of)(TFE_Context*);
  bool (*is_async)(TFE_Executor*);
  void (*delete_executor)(TFE_Executor*);
  ThreadSettings* (*settings_of_thread)(PyObject* context);
  TF_Status* (*new_status)();
  TF_Status* status;  // For calls that hold the GIL. Their results show a failure, so nothing reads it.
};

inline Eager eager;

struct DeleteTensor {
  void operator()(TF_Tensor* tensor) const { eager.delete_tensor(tensor); }
};
using OwnedTensor = std::unique_ptr<TF_Tensor, DeleteTensor>;

}  // namespace xlalite::extension
