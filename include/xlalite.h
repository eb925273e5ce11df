/* The C interface of xlalite's plug-in, for programs that host TensorFlow without Python.
 *
 * Load libxlalite.so with TF_LoadLibrary. If XLALITE_FLAGS is set, even to nothing, that also switches it on.
 * Any thread may call these functions. A string that one returns lasts until that thread's next call. */
#ifndef XLALITE_H_
#define XLALITE_H_

#include <stdbool.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif

/* Compiles the graphs that are first run after this call. `flags` has `count` strings: names and values in turn.
 * Returns null, or else why nothing has changed: a bad flag, or a TensorFlow that this build does not serve. */
const char* xlalite_enable(const char* const* flags, int count);

/* Leaves the graphs that are first run after this call to TensorFlow. */
void xlalite_disable(void);

/* Returns true once every compilation that has started is done, and false if the time is up first. */
bool xlalite_wait(int milliseconds);

/* Totals over the process, as a JSON object. */
const char* xlalite_stats(void);

#ifdef __cplusplus
}
#endif

#endif
