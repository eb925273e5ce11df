// The module xlalite._native, whose functions python/xlalite/_native.pyi describes.
#include <algorithm>
#include <utility>
#include <vector>

#include "extension/flatten.h"
#include "tensorflow/api/direct.h"
#include "tensorflow/api/numpy_array.h"

namespace xlalite::extension {
namespace {

using plugin::DirectInput;
using plugin::NumpyArray;

// The entry of a traced function. Python keeps it open.
struct Callee {
  plugin::DirectFunction* function;
  TFE_Context* context;
  size_t result_count;
};

// From the leaves of a call to the arguments of one traced function.
struct Route {
  struct Argument {
    Py_ssize_t leaf;
    std::vector<std::pair<int, int64_t>> fixed_sizes;  // Those that the key does not tell, by axis.
  };

  Callee callee;
  bool may_spare_copies;
  std::vector<Argument> arguments = {};
  std::vector<OwnedTensor> captured = {};
};

plugin::DirectFunction* function_at(PyObject* address) {
  return static_cast<plugin::DirectFunction*>(PyLong_AsVoidPtr(address));
}

Callee callee_of(PyObject* tuple) {
  return {function_at(PyTuple_GetItem(tuple, 0)),
          static_cast<TFE_Context*>(PyLong_AsVoidPtr(PyTuple_GetItem(tuple, 1))),
          PyLong_AsSize_t(PyTuple_GetItem(tuple, 2))};
}

OwnedTensor resolved(PyObject* tensor) {
  return OwnedTensor(eager.is_tensor(tensor) ? eager.resolve(eager.handle_of(tensor), eager.status) : nullptr);
}

PyObject* set_up(PyObject* const* args) {
  const char* library = PyBytes_AsString(args[0]);
  numpy = {Py_NewRef(args[1]), Py_NewRef(args[2])};
  describe = Py_NewRef(args[3]);
  return library != nullptr && eager.find_in(library) ? Py_NewRef(Py_None) : nullptr;
}

PyObject* flatten_call(PyObject* const* args) { return flatten(args[0], args[1], args[2], PyLong_AsSsize_t(args[3])); }

// Python's own way to each of these fields takes a thirtieth of a short call.
PyObject* settings_of_thread(PyObject* const* args) {
  const ThreadSettings* settings = eager.settings_of_thread(args[0]);
  if (settings == nullptr) return nullptr;
  const bool is_plain = settings->is_eager && PyObject_IsTrue(settings->op_callbacks) == 0;
  return PyTuple_Pack(3, is_plain ? Py_True : Py_False, settings->device_name, settings->function_call_options);
}

PyObject* note_call_in_tensorflow(PyObject* const* args) {
  function_at(args[0])->note_call_in_tensorflow(args[1] == Py_True);
  return Py_NewRef(Py_None);
}

PyObject* make_route(PyObject* const* args) {
  auto route = std::make_unique<Route>(callee_of(args[0]), args[1] == Py_True);
  for (Py_ssize_t at = 0; at < PyList_Size(args[2]); ++at) {
    PyObject* sizes = PyList_GetItem(args[3], at);
    Route::Argument& argument = route->arguments.emplace_back(PyLong_AsSsize_t(PyList_GetItem(args[2], at)));
    for (int axis = 0; axis < PyList_Size(sizes); ++axis) {
      PyObject* size = PyList_GetItem(sizes, axis);
      if (size != Py_None) argument.fixed_sizes.emplace_back(axis, PyLong_AsLongLong(size));
    }
  }
  for (Py_ssize_t at = 0; at < PyList_Size(args[4]); ++at) {
    if (!route->captured.emplace_back(resolved(PyList_GetItem(args[4], at)))) return Py_NewRef(Py_None);
  }
  return PyCapsule_New(route.release(), nullptr,
                       [](PyObject* capsule) { delete static_cast<Route*>(PyCapsule_GetPointer(capsule, nullptr)); });
}

// Earlier ops may then still be waiting to write a variable.
bool is_asynchronous(TFE_Context* context) {
  TFE_Executor* executor = eager.executor_of(context);
  const bool is_async = eager.is_async(executor);
  eager.delete_executor(executor);
  return is_async;
}

// The copy takes the array's place, so that the caller's list frees it.
const NumpyArray* dense_array(PyObject* leaves, Py_ssize_t place) {
  constexpr int kWanted = NumpyArray::kIsDense | NumpyArray::kIsAligned;
  PyObject* leaf = PyList_GetItem(leaves, place);
  if ((reinterpret_cast<const NumpyArray*>(leaf)->flags & kWanted) != kWanted) {
    leaf = PyObject_CallMethod(leaf, "copy", nullptr);
    if (leaf != nullptr) PyList_SetItem(leaves, place, leaf);
  }
  return reinterpret_cast<const NumpyArray*>(leaf);
}

// False if the leaves do not fit, or with an error of Python's.
bool add_arguments(const Route& route, PyObject* leaves, std::vector<DirectInput>& inputs,
                   std::vector<OwnedTensor>& tensors) {
  for (const auto& [place, fixed_sizes] : route.arguments) {
    PyObject* leaf = PyList_GetItem(leaves, place);
    if (const int type = type_of_array(leaf)) {
      const NumpyArray* array = dense_array(leaves, place);
      const auto fits = [&](const auto& fixed) { return array->dims[fixed.first] == fixed.second; };
      if (array == nullptr || !std::ranges::all_of(fixed_sizes, fits)) return false;
      inputs.push_back({nullptr, type, {array->dims, static_cast<size_t>(array->rank)}, array->data});
      continue;
    }
    const auto fits = [&](const auto& fixed) {
      return eager.dim_of(eager.handle_of(leaf), fixed.first, eager.status) == fixed.second;
    };
    if (!tensors.emplace_back(resolved(leaf)) || !std::ranges::all_of(fixed_sizes, fits)) return false;
    inputs.push_back({tensors.back().get()});
  }
  for (const OwnedTensor& tensor : route.captured) inputs.push_back({tensor.get()});
  return true;
}

PyObject* list_of(std::span<TF_Tensor* const> results, TFE_Context* context) {
  PyObject* list = PyList_New(std::ssize(results));
  for (Py_ssize_t at = 0; TF_Tensor * result : results) {
    const OwnedTensor owned(result);
    PyObject* tensor =
        list == nullptr ? nullptr : eager.tensor_of(eager.new_handle(context, result, eager.status), false);
    if (tensor == nullptr) Py_CLEAR(list);
    if (tensor != nullptr) PyList_SetItem(list, at++, tensor);
  }
  return list;
}

// At exit, Python ends a daemon thread as it asks for the GIL. That must not happen in a destructor.
auto without_gil(const auto& work) {
  PyThreadState* thread = PyEval_SaveThread();
  auto result = work();
  PyEval_RestoreThread(thread);
  return result;
}

// It is asked before the arguments are read, which may wait for a device.
bool can_call(const Callee& callee) {
  plugin::DirectFunction& function = *callee.function;
  if (function.may_start_warm()) without_gil([&] { return function.try_warm_start(), 0; });
  return function.is_whole() && !is_asynchronous(callee.context);
}

PyObject* call_on(const Callee& callee, std::span<const DirectInput> inputs, bool may_spare_copies) {
  std::vector<TF_Tensor*> results(callee.result_count);
  const auto [has_run, error_code, message] =
      without_gil([&] { return callee.function->call(inputs, results, may_spare_copies); });
  if (!has_run) return Py_NewRef(Py_None);
  if (error_code != 0) return Py_BuildValue("iy#", error_code, message.data(), std::ssize(message));
  return list_of(results, callee.context);
}

PyObject* call_by_route(PyObject* const* args) {
  const Route& route = *static_cast<const Route*>(PyCapsule_GetPointer(args[0], nullptr));
  std::vector<DirectInput> inputs;
  std::vector<OwnedTensor> tensors;
  inputs.reserve(route.arguments.size() + route.captured.size());
  if (!can_call(route.callee) || !add_arguments(route, args[1], inputs, tensors))
    return PyErr_Occurred() != nullptr ? nullptr : Py_NewRef(Py_None);
  return call_on(route.callee, inputs, route.may_spare_copies);
}

PyObject* call_on_tensors(PyObject* const* args) {
  const Callee callee = callee_of(args[0]);
  if (!can_call(callee)) return Py_NewRef(Py_None);
  std::vector<DirectInput> inputs;
  std::vector<OwnedTensor> tensors;
  for (Py_ssize_t at = 0; at < PyTuple_Size(args[1]); ++at) {
    if (!tensors.emplace_back(resolved(PyTuple_GetItem(args[1], at)))) return Py_NewRef(Py_None);
    inputs.push_back({tensors.back().get()});
  }
  return call_on(callee, inputs, /*may_spare_copies=*/false);
}

PyObject* lines_below(PyObject* top) {
  PyObject* lines = PyList_New(0);
  PyObject* frame = Py_NewRef(top);
  while (lines != nullptr && frame != Py_None) {
    auto* typed = reinterpret_cast<PyFrameObject*>(frame);
    PyObject* line = Py_BuildValue("Ni", PyFrame_GetCode(typed), PyFrame_GetLineNumber(typed));
    PyObject* caller = line == nullptr ? nullptr : PyObject_GetAttrString(frame, "f_back");
    if (caller == nullptr || PyList_Append(lines, line) != 0) Py_CLEAR(lines);
    Py_XDECREF(line);
    Py_DecRef(std::exchange(frame, caller));
  }
  Py_XDECREF(frame);
  return lines;
}

// No other thread runs meanwhile, so we never keep the variables of a function that has returned alive. The collector
// is off because before Python 3.11.9, a collection inside sys._current_frames can deadlock.
PyObject* lines_of_threads(PyObject* const* /*args*/) {
  const bool was_collecting = PyGC_Disable() != 0;
  PyObject* threads = PyObject_CallNoArgs(PySys_GetObject("_current_frames"));
  PyObject* thread = nullptr;
  PyObject* top = nullptr;
  for (Py_ssize_t at = 0; threads != nullptr && PyDict_Next(threads, &at, &thread, &top) != 0;) {
    PyObject* lines = lines_below(top);
    if (lines == nullptr || PyDict_SetItem(threads, thread, lines) != 0) Py_CLEAR(threads);
    Py_XDECREF(lines);
  }
  if (was_collecting) PyGC_Enable();
  return threads;
}

template <PyObject* (*kFunction)(PyObject* const*)>
PyMethodDef method(const char* name) {
  const auto guarded = +[](PyObject* /*module*/, PyObject* const* args, Py_ssize_t /*count*/) {
    try {
      return kFunction(args);
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(guarded)), METH_FASTCALL, nullptr};
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {  // NOLINT(*-reserved-identifier, *-identifier-naming)
  static PyMethodDef methods[] = {method<set_up>("set_up"),
                                  method<flatten_call>("flatten"),
                                  method<settings_of_thread>("settings_of_thread"),
                                  method<note_call_in_tensorflow>("note_call_in_tensorflow"),
                                  method<make_route>("make_route"),
                                  method<call_by_route>("call_by_route"),
                                  method<call_on_tensors>("call_on_tensors"),
                                  method<lines_of_threads>("lines_of_threads"),
                                  {}};
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_native", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
  return PyModule_Create(&module);
}

}  // namespace xlalite::extension
