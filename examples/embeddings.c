/* Compares four sentences with an exported MiniLM. It needs neither TensorFlow nor Python.
 *
 *   python examples/export_embeddings.py minilm
 *   cc examples/embeddings.c -o embeddings -Iminilm -Lminilm -lminilm -Wl,-rpath,minilm
 *   ./embeddings minilm/minilm.weights */
#include <stdbool.h>
#include <stdio.h>

#include "minilm.h"

enum { kSentences = 4, kLength = 14 };

static const char* const kTexts[kSentences] = {
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun by the window.",
    "Interest rates rose for the third time this year.",
    "The central bank has made borrowing dearer again.",
};
/* What the model's tokenizer makes of them. */
static const int32_t kTokens[kSentences][kLength] = {
    {101, 1037, 4937, 25126, 2006, 1996, 4010, 3645, 8591, 1012, 102},
    {101, 1996, 18401, 2003, 18996, 4691, 1999, 1996, 3103, 2011, 1996, 3332, 1012, 102},
    {101, 3037, 6165, 3123, 2005, 1996, 2353, 2051, 2023, 2095, 1012, 102},
    {101, 1996, 2430, 2924, 2038, 2081, 23733, 6203, 2121, 2153, 1012, 102},
};

static int fail(void) {
  fprintf(stderr, "%s\n", minilm_error());
  return 1;
}

int main(int count, char** arguments) {
  xlalite_model* model = NULL;
  if (minilm_load(count > 1 ? arguments[1] : "minilm.weights", 0, 0, &model) != XLALITE_OK) return fail();

  bool mask[kSentences][kLength];
  for (int row = 0; row < kSentences; ++row) {
    for (int at = 0; at < kLength; ++at) mask[row][at] = kTokens[row][at] != 0;
  }
  const int64_t sizes[] = {kSentences, kLength};
  const xlalite_tensor inputs[] = {{XLALITE_INT32, 2, sizes, kTokens}, {XLALITE_BOOL, 2, sizes, mask}};
  const xlalite_tensor* outputs = NULL;
  if (minilm_run(model, inputs, 2, &outputs) != XLALITE_OK) return fail();

  const float* vectors = outputs[0].data;
  const int64_t width = outputs[0].sizes[1];
  for (int row = 0; row < kSentences; ++row) {
    for (int other = 0; other < kSentences; ++other) {
      float similarity = 0;
      for (int64_t at = 0; at < width; ++at) similarity += vectors[row * width + at] * vectors[other * width + at];
      printf("%5.2f ", similarity);
    }
    printf(" %s\n", kTexts[row]);
  }
  minilm_free_outputs(outputs);
  minilm_unload(model);
  return 0;
}
