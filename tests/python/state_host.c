/* A host of two exports of test_export_state.py: one with state, and one that takes and gives strings. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "names.h"

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d fails\n", __LINE__), exit(1)))

static float second_of(const xlalite_tensor* tensor) { return ((const float*)tensor->data)[1]; }

/* Adds 10 to the second total, and returns that. */
static float add(xlalite_model* model) {
  const int32_t row = 1;
  const float amount = 10;
  const xlalite_tensor inputs[] = {{XLALITE_INT32, 0, NULL, &row}, {XLALITE_FLOAT32, 0, NULL, &amount}};
  const xlalite_tensor* outputs;
  REQUIRE(model_run(model, inputs, 2, &outputs) == XLALITE_OK);
  const float total = second_of(outputs);
  model_free_outputs(outputs);
  return total;
}

static void use_state(const char* weights) {
  int count;
  const xlalite_port* ports = model_list_state(&count);
  for (int place = 0; place < count; ++place) printf("%s ", ports[place].name);

  xlalite_model* model;
  const xlalite_tensor* saved;
  REQUIRE(model_version() == 1 && model_load(weights, 1, 0, &model) == XLALITE_OK);
  add(model);
  REQUIRE(model_get_state(model, &saved) == XLALITE_OK);
  const float later = add(model);
  REQUIRE(model_set_state(model, saved, count) == XLALITE_OK);
  const float restored = add(model);
  const float totals[] = {0, -7, 0};
  const xlalite_tensor some[] = {{XLALITE_UNCHANGED, 0, NULL, NULL},
                                 {XLALITE_UNCHANGED, 0, NULL, NULL},
                                 {XLALITE_FLOAT32, 1, ports[2].sizes, totals}};
  REQUIRE(model_set_state(model, some, count) == XLALITE_OK);
  const float partly_set = add(model);
  REQUIRE(model_reset_state(model) == XLALITE_OK);
  const float reset = add(model);
  REQUIRE(model_set_state(model, saved, 2) == XLALITE_BAD_INPUT);
  model_unload(model);
  printf("\nsaved %g, later %g, restored %g, partly set %g, reset %g\n", second_of(&saved[2]), later, restored,
         partly_set, reset);
  model_free_outputs(saved);
  puts(model_error());
  REQUIRE(model_get_state(NULL, &saved) == XLALITE_BAD_INPUT && saved == NULL);
  puts(model_error());
}

static void use_strings(void) {
  xlalite_model* model;
  REQUIRE(names_load("names.weights", 1, 0, &model) == XLALITE_OK);
  REQUIRE(names_signature()->outputs[0].type == XLALITE_STRING);
  char word[] = "a\0b";
  xlalite_string words[] = {{NULL, 3}, {NULL, 0}};
  const int64_t size = 2, labels[] = {-1, 2};
  const xlalite_tensor inputs[] = {{XLALITE_STRING, 1, &size, words}, {XLALITE_INT64, 1, &size, labels}};
  const xlalite_tensor* outputs;
  REQUIRE(names_run(model, inputs, 2, &outputs) == XLALITE_BAD_INPUT);
  puts(names_error());
  words[0].data = word;
  REQUIRE(names_run(model, inputs, 2, &outputs) == XLALITE_OK);
  /* The outputs depend neither on the inputs nor on the model. */
  word[0] = '?';
  names_unload(model);
  const xlalite_string* names = outputs[0].data;
  for (int place = 0; place < size; ++place) {
    REQUIRE(names[place].data[names[place].size] == 0);
    fwrite(names[place].data, 1, (size_t)names[place].size, stdout);
    putchar(' ');
  }
  names_free_outputs(outputs);
}

int main(int count, char** arguments) {
  REQUIRE(count == 2);
  use_state(arguments[1]);
  use_strings();
}
