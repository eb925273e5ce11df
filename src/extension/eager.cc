#include "extension/eager.h"

#include <dlfcn.h>

namespace xlalite::extension {

bool Eager::find_in(const char* library) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
    if (function == nullptr) PyErr_Format(PyExc_ImportError, "xlalite cannot find %s through %s", name, library);
    return function != nullptr;
  };
  const bool has_all = find(is_tensor, "_Z22EagerTensor_CheckExactPK7_object") &&
                       find(handle_of, "_Z18EagerTensor_HandlePK7_object") &&
                       find(tensor_of, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb") &&
                       find(type_of, "TFE_TensorHandleDataType") && find(rank_of, "TFE_TensorHandleNumDims") &&
                       find(dim_of, "TFE_TensorHandleDim") && find(resolve, "TFE_TensorHandleResolve") &&
                       find(new_handle, "TFE_NewTensorHandleFromTensor") && find(delete_tensor, "TF_DeleteTensor") &&
                       find(executor_of, "TFE_ContextGetExecutorForThread") && find(is_async, "TFE_ExecutorIsAsync") &&
                       find(delete_executor, "TFE_DeleteExecutor") && find(new_status, "TF_NewStatus") &&
                       find(settings_of_thread, "_ZN10tensorflow30GetEagerContextThreadLocalDataEP7_object");
  if (has_all) status = new_status();
  return has_all;
}

}  // namespace xlalite::extension
