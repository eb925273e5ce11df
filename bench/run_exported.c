/* The C host of exported.py. Each line of its input names a file with the inputs of a call. It writes the first output
 * beside that, times the call for a while, and prints the seconds of the first call and of the fastest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

enum { kMostInputs = 8, kMostRank = 8 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void require(int holds) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", model_error());
  exit(1);
}

/* For each input, the file has its sizes, the number of its bytes, and those. */
static void read_inputs(const char* path, xlalite_tensor* inputs, int64_t sizes[][kMostRank + 1]) {
  FILE* file = fopen(path, "rb");
  require(file != NULL);
  for (int at = 0; at < model_signature()->input_count; ++at) {
    const xlalite_port* port = &model_signature()->inputs[at];
    require(fread(sizes[at], sizeof(int64_t), port->rank + 1, file) == (size_t)port->rank + 1);
    const size_t bytes = sizes[at][port->rank];
    void* data = malloc(bytes);
    require(fread(data, 1, bytes, file) == bytes);
    inputs[at] = (xlalite_tensor){port->type, port->rank, sizes[at], data};
  }
  fclose(file);
}

static void write_floats(const char* path, const xlalite_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= tensor->sizes[axis];
  FILE* file = fopen(path, "wb");
  require(file != NULL && fwrite(tensor->data, sizeof(float), count, file) == count);
  fclose(file);
}

int main(int count, char** arguments) {
  xlalite_model* model = NULL;
  require(count == 3 && model_load(arguments[1], 0, 0, &model) == XLALITE_OK);
  char path[4096];
  while (scanf("%4000s", path) == 1) {
    xlalite_tensor inputs[kMostInputs];
    int64_t sizes[kMostInputs][kMostRank + 1];
    read_inputs(path, inputs, sizes);
    double first = 0;
    double least = 1e9;
    for (const double end = now() + atof(arguments[2]); first == 0 || now() < end;) {
      const double start = now();
      const xlalite_tensor* outputs = NULL;
      require(model_run(model, inputs, model_signature()->input_count, &outputs) == XLALITE_OK);
      const double seconds = now() - start;
      if (first == 0) write_floats(strcat(path, ".out"), outputs);
      model_free_outputs(outputs);
      first = first == 0 ? seconds : first;
      least = seconds < least ? seconds : least;
    }
    for (int at = 0; at < model_signature()->input_count; ++at) free((void*)inputs[at].data);
    printf("%g %g\n", first, least);
    fflush(stdout);
  }
  model_unload(model);
  return 0;
}
