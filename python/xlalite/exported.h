#ifndef XLALITE_NAME_H_
#define XLALITE_NAME_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The headers of all exports share this part. */
#ifndef XLALITE_INTERFACE_VERSION
#define XLALITE_INTERFACE_VERSION 1

typedef enum {
  XLALITE_OK = 0,
  XLALITE_BAD_INPUT = 1,   /* A wrong argument, type, shape or value. */
  XLALITE_BAD_WEIGHTS = 2, /* They are missing, damaged, or from another export. */
  XLALITE_WRONG_CPU = 3,   /* It lacks instructions that the code uses. */
  XLALITE_NO_MEMORY = 4,
  XLALITE_UNSUPPORTED = 5, /* Only exports of earlier releases return it. */
  XLALITE_FAILED = 6       /* Anything else, such as a thread that cannot start. */
} xlalite_status;

/* These are TensorFlow's numbers. A bool is a byte that is 0 or 1. */
typedef enum {
  XLALITE_FLOAT32 = 1,
  XLALITE_FLOAT64 = 2,
  XLALITE_INT32 = 3,
  XLALITE_UINT8 = 4,
  XLALITE_INT16 = 5,
  XLALITE_INT8 = 6,
  XLALITE_COMPLEX64 = 8,
  XLALITE_INT64 = 9,
  XLALITE_BOOL = 10,
  XLALITE_BFLOAT16 = 14,
  XLALITE_UINT16 = 17,
  XLALITE_COMPLEX128 = 18,
  XLALITE_FLOAT16 = 19,
  XLALITE_UINT32 = 22,
  XLALITE_UINT64 = 23
} xlalite_type;

/* Dense elements, with the last axis running fastest. */
typedef struct {
  int32_t type; /* An xlalite_type. */
  int32_t rank;
  const int64_t* sizes;
  const void* data;
} xlalite_tensor;

/* An input or an output of a model. An open size is -1, and so is the rank of an output if even that is open. */
typedef struct {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* sizes;
} xlalite_port;

typedef struct {
  int32_t input_count;
  int32_t output_count;
  const xlalite_port* inputs;
  const xlalite_port* outputs;
} xlalite_signature;

typedef struct xlalite_model xlalite_model;

/* A flag for loading. It spares the checksum of the weights, so only their header and their length are tested. */
#define XLALITE_SKIP_CHECKSUM 1

#endif

/* A flag for loading. The file is mapped and not read, so processes share its pages, and it is the model's memory until
 * the model is unloaded. The header of an earlier export lacks this flag, and may have come first. */
#define XLALITE_MAP_WEIGHTS 2

/* The header of an earlier export lacks these too. They leave all else as it is, so the version stays. */
#ifndef XLALITE_STRING
/* A type. The elements of such a tensor are xlalite_strings. */
#define XLALITE_STRING 7
/* In the place of a type, for a variable that is to keep its value. */
#define XLALITE_UNCHANGED 0

/* Any bytes, zeros included. Those of an output are followed by a zero, which `size` does not count. */
typedef struct {
  const char* data;
  int64_t size;
} xlalite_string;
#endif

/* The XLALITE_INTERFACE_VERSION of the library. */
int NAME_version(void);

/* It lasts for as long as the library is loaded. Null if there is no memory. */
const xlalite_signature* NAME_signature(void);

/* Reads the file of weights. A call uses up to `threads` threads, its caller among them; 0 means one for each core that
 * the process may use. `flags` is 0, or a sum of XLALITE_SKIP_CHECKSUM and XLALITE_MAP_WEIGHTS. */
xlalite_status NAME_load(const char* weights_path, int threads, int flags, xlalite_model** model);

/* Any number of threads may run one model at a time. The inputs are only read, and only during the call. `outputs` gets
 * an array with one tensor for each output, which the caller must free. After an error it gets null, and the model is
 * as it was. */
xlalite_status NAME_run(xlalite_model* model, const xlalite_tensor* inputs, int input_count,
                        const xlalite_tensor** outputs);

/* The state is the variables that calls write, and the streams of the random ops. This lists them, for as long as the
 * library is loaded. `count` gets their number, or -1 if there is no memory. */
const xlalite_port* NAME_list_state(int* count);

/* These three may run beside calls, and each falls between two of those. After an error the model is as it was. */

/* `values` gets an array with one tensor for each variable, which the caller must free as it frees outputs. Later calls
 * do not change them. */
xlalite_status NAME_get_state(xlalite_model* model, const xlalite_tensor** values);
/* Copies one tensor for each variable, in its type and shape, or with the type XLALITE_UNCHANGED. */
xlalite_status NAME_set_state(xlalite_model* model, const xlalite_tensor* values, int count);
/* Gives each variable the value that it had at the export. A random op with no seed gets a new one. */
xlalite_status NAME_reset_state(xlalite_model* model);

/* Outputs may outlive their model. Both functions take null too. */
void NAME_free_outputs(const xlalite_tensor* outputs);
/* No call of the model may still be running. */
void NAME_unload(xlalite_model* model);

/* The message of this thread's latest error. It lasts until the next one. */
const char* NAME_error(void);

#ifdef __cplusplus
}
#endif

#endif
