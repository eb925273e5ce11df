/* Runs a SavedModel through TensorFlow's C API, with xlalite on. docs/c-hosts.md says how to build it.
 *
 *   XLALITE_FLAGS= saved_model_host PLUGIN MODEL INPUT_OP OUTPUT_OP ROWS COLUMNS
 *
 * The input is a matrix of floats. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"
#include "xlalite.h"

static void require(bool holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

static void require_ok(const TF_Status* status) { require(TF_GetCode(status) == TF_OK, TF_Message(status)); }

int main(int count, char** arguments) {
  require(count == 7, "usage: saved_model_host PLUGIN MODEL INPUT_OP OUTPUT_OP ROWS COLUMNS");
  TF_Status* status = TF_NewStatus();
  /* This is all that xlalite needs. The rest of its interface is optional. */
  TF_LoadLibrary(arguments[1], status);
  require_ok(status);
  void* plugin = dlopen(arguments[1], RTLD_NOW);
  __typeof__(xlalite_wait)* wait_for_compiles = dlsym(plugin, "xlalite_wait");
  __typeof__(xlalite_stats)* stats = dlsym(plugin, "xlalite_stats");

  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, arguments[2], &tag, 1, graph, NULL, status);
  require_ok(status);
  const TF_Output feed = {TF_GraphOperationByName(graph, arguments[3]), 0};
  const TF_Output fetch = {TF_GraphOperationByName(graph, arguments[4]), 0};
  require(feed.oper != NULL && fetch.oper != NULL, "the model has no such op");

  const int64_t sizes[] = {atol(arguments[5]), atol(arguments[6])};
  require(sizes[0] > 0 && sizes[1] > 0, "the sizes must be positive");
  TF_Tensor* input = TF_AllocateTensor(TF_FLOAT, sizes, 2, sizes[0] * sizes[1] * sizeof(float));
  for (int64_t at = 0; at < sizes[0] * sizes[1]; ++at) ((float*)TF_TensorData(input))[at] = (float)(at % 7) / 7;

  /* TensorFlow runs the first call, while xlalite compiles. */
  for (int call = 0; call < 2; ++call) {
    TF_Tensor* output = NULL;
    TF_SessionRun(session, NULL, &feed, &input, 1, &fetch, &output, 1, NULL, 0, NULL, status);
    require_ok(status);
    printf("%.6f\n", *(const float*)TF_TensorData(output));
    TF_DeleteTensor(output);
    while (!wait_for_compiles(1000)) continue;
  }
  puts(stats());

  TF_DeleteTensor(input);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
