/* The C interface of tilejit: all that libtilejit.so exports.
 *
 * Errors    A function that can fail returns a tilejit_status. None prints, aborts or throws.
 * Handles   Each is destroyed once, in any order; destroying NULL does nothing. Engines and
 *           functions may be used by many threads at once, a graph by one at a time.
 * Pointers  What an argument points to is needed only until the function returns, unless its
 *           comment says otherwise. Strings end with a zero byte.
 * Versions  A program built with this header works with every later library of the same
 *           TILEJIT_ABI_VERSION. A struct that starts with `struct_size` may grow at its end: zero
 *           all of it, which gives the defaults, and then set `struct_size` to its sizeof. An older
 *           library refuses a field, flag or code that it does not know, and never ignores one.
 */
#ifndef TILEJIT_TILEJIT_H_
#define TILEJIT_TILEJIT_H_

#include <stddef.h>
#include <stdint.h>

#define TILEJIT_ABI_VERSION 1

#if defined(__GNUC__)
#define TILEJIT_API __attribute__((visibility("default")))
#else
#define TILEJIT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The release of the library that is loaded, such as "0.1.0". */
TILEJIT_API const char* tilejit_version(void);

/* ---- Errors ---- */

/* Treat a code that you do not know as a failure. */
typedef int32_t tilejit_status;
enum {
  TILEJIT_OK = 0,
  TILEJIT_INTERNAL = 1,  /* A bug in tilejit, or a failure of the system. */
  TILEJIT_BAD_INPUT = 2, /* A graph, tensor or argument is wrong. */
  TILEJIT_REFUSED = 3,   /* The request is valid, but this target or version cannot serve it. */
  TILEJIT_FAULT = 4,     /* A kernel failed while it ran. */
  TILEJIT_OUT_OF_MEMORY = 5
};

/* The cause and remedy of this thread's latest failure. Valid until its next one. Never NULL. */
TILEJIT_API const char* tilejit_last_error(void);

/* For the text that a function gives through a `char**`. */
TILEJIT_API void tilejit_text_destroy(char* text);

/* ---- Tensors ---- */

typedef int32_t tilejit_dtype;
enum {
  TILEJIT_F32 = 1,
  TILEJIT_F16 = 2,
  TILEJIT_BF16 = 3,
  TILEJIT_I8 = 4,
  TILEJIT_I16 = 5,
  TILEJIT_I32 = 6,
  TILEJIT_I64 = 7,
  TILEJIT_U8 = 8,
  TILEJIT_BOOL = 9, /* One byte. */
  /* The quantized types, for the weights of `linear` (see docs/formats.md). Shapes and strides
   * count values, not bytes. Each row is whole blocks, adjacent in memory. */
  /* Generated: the quantized types, by ./dev generate. */
  TILEJIT_Q8_0 = 10,
  TILEJIT_Q4_0 = 11,
  TILEJIT_Q4_K = 12,
  TILEJIT_MXFP4 = 13,
  TILEJIT_I4 = 14,
  TILEJIT_E2M1 = 15,
  TILEJIT_E4M3 = 16,
  TILEJIT_E8M0 = 17,
  TILEJIT_Q4_1 = 18,
  TILEJIT_Q5_0 = 19,
  TILEJIT_Q5_1 = 20,
  TILEJIT_Q2_K = 21,
  TILEJIT_Q3_K = 22,
  TILEJIT_Q5_K = 23,
  TILEJIT_Q6_K = 24,
  TILEJIT_IQ4_NL = 25,
  TILEJIT_IQ4_XS = 26,
  TILEJIT_IQ2_XXS = 27,
  TILEJIT_IQ2_XS = 28,
  TILEJIT_IQ2_S = 29,
  TILEJIT_IQ3_XXS = 30,
  TILEJIT_IQ3_S = 31,
  TILEJIT_IQ1_S = 32,
  TILEJIT_IQ1_M = 33,
  TILEJIT_TQ1_0 = 34,
  TILEJIT_TQ2_0 = 35,
  TILEJIT_NVFP4 = 36,
  TILEJIT_Q1_0 = 37,
  TILEJIT_Q2_0 = 38,
  /* End of generated lines. */
};

enum { TILEJIT_DEVICE_HOST = 0, TILEJIT_DEVICE_ASCEND = 1 };

typedef struct tilejit_device {
  int32_t kind;
  int32_t index;
} tilejit_device;

enum {
  /* `data` is an array of shape[0] pointers, one to each index of the first axis, and strides[0]
   * is ignored. For inputs of rank 2 and up: checkpoints store each expert by itself. */
  TILEJIT_TENSOR_SLICED = 1
};

/* More flags, for a dense weight whose matrices [N, K] are each stored as
 * [N / rows, K / depth, rows, depth]; for a quantized type, see docs/embedding.md. Its shape stays
 * the same. See tilejit_function_packing. */
#define TILEJIT_TENSOR_PACKED(rows, depth) ((uint64_t)(rows) << 16 | (uint64_t)(depth) << 32)

/* A view of your memory, at any alignment. Only outputs are written. An output may be the very same
 * view as an input that it updates: by a scatter, which then writes only its rows, or elementwise,
 * as in y = x + f(x). Any other overlap of an output, with itself too, is an error. On a device, an
 * input is aligned to its elements and an output to 64 bytes, and a table of slices is in host
 * memory. */
typedef struct tilejit_tensor {
  void* data; /* The first element. May be NULL if there is none. */
  tilejit_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements, none negative. NULL means row-major with no padding. */
  tilejit_device device;
  uint64_t flags;
} tilejit_tensor;

/* Views a DLTensor, such as the `dl_tensor` of a DLManagedTensor or a DLManagedTensorVersioned. The
 * view shares its data, shape and strides, and owns nothing. 4-bit values must be packed. */
TILEJIT_API tilejit_status tilejit_tensor_from_dlpack(const void* dl_tensor, tilejit_tensor* view);

/* Copies dense matrices on the host to a tensor of the same type and shape, in the order that its
 * flags give: this packs, unpacks or repacks. If both have the same data, it works in place. */
TILEJIT_API tilejit_status tilejit_tensor_repack(const tilejit_tensor* from,
                                                 const tilejit_tensor* to);

/* Room in tilejit_tensor_type. This version's tensors have 1 to 4 axes. */
#define TILEJIT_RANK_CAPACITY 8

typedef struct tilejit_tensor_type {
  tilejit_dtype dtype;
  int32_t rank;
  int64_t shape[TILEJIT_RANK_CAPACITY];
} tilejit_tensor_type;

/* AWQ, GPTQ and others pack a matrix of codes or zero points in orders that kernels do not read.
 * `layout` names one, such as "gptq" or "awq_zeros". The first function gives the type that
 * `linear` takes it in, and the second copies it to a dense tensor of that type, on the host. With
 * an `order`, which is i32 or NULL, column j of `to` is the stored column order[j]. */
TILEJIT_API tilejit_status tilejit_checkpoint_type(const char* layout, const tilejit_tensor* from,
                                                   tilejit_tensor_type* type);
TILEJIT_API tilejit_status tilejit_checkpoint_convert(const char* layout,
                                                      const tilejit_tensor* from,
                                                      const tilejit_tensor* order,
                                                      const tilejit_tensor* to);

/* ---- Graphs ----
 *
 * A graph keeps the first error in building it, and every later use returns that error, so one
 * check at the end is enough. */

typedef struct tilejit_graph tilejit_graph;

/* An input, a result or a size in one graph. Never 0. */
typedef uint64_t tilejit_value;

enum {
  TILEJIT_ARGUMENT_NONE = 0,    /* Left out, though it still takes up a position. */
  TILEJIT_ARGUMENT_VALUE = 1,   /* as.value */
  TILEJIT_ARGUMENT_INTEGER = 2, /* as.integer */
  TILEJIT_ARGUMENT_NUMBER = 3,  /* as.number */
  TILEJIT_ARGUMENT_BOOL = 4,    /* as.integer, where 0 is false */
  TILEJIT_ARGUMENT_WORD = 5,    /* as.word, such as "softmax"; in a list, a dimension's name */
  TILEJIT_ARGUMENT_DTYPE = 6,   /* as.integer, a tilejit_dtype */
  TILEJIT_ARGUMENT_LIST = 7     /* as.list, of `count` sizes: integers, words or values */
};

typedef struct tilejit_argument {
  const char* name; /* NULL if given by position. */
  int32_t kind;
  int32_t count;
  union {
    tilejit_value value;
    int64_t integer;
    double number;
    const char* word;
    const struct tilejit_argument* list;
  } as;
} tilejit_argument;

enum { TILEJIT_DIM_DYNAMIC = 1 };  /* The size is a run-time argument, not compiled in. */
enum { TILEJIT_INPUT_WEIGHT = 1 }; /* The tensor stays the same between calls. */

TILEJIT_API tilejit_status tilejit_graph_create(tilejit_graph** graph);
/* Reads `size` bytes of graph text. `file`, which may be NULL, names the text in messages. */
TILEJIT_API tilejit_status tilejit_graph_parse(const char* text, size_t size, const char* file,
                                               tilejit_graph** graph);
TILEJIT_API void tilejit_graph_destroy(tilejit_graph* graph);

/* The dimension of this name, declared at its first use. */
TILEJIT_API tilejit_status tilejit_graph_dim(tilejit_graph* graph, const char* name, uint64_t flags,
                                             tilejit_value* dim);
/* `shape` is a list. */
TILEJIT_API tilejit_status tilejit_graph_input(tilejit_graph* graph, const char* name,
                                               tilejit_dtype dtype, const tilejit_argument* shape,
                                               uint64_t flags, tilejit_value* input);
/* Applies any op of graph text, which must give `result_count` results. The operators are "add",
 * "sub", "mul", "div", "neg", "less", "less_equal", "greater", "greater_equal", "equal" and
 * "not_equal". On sizes alone, "add", "sub", "mul" and "neg" give a size. */
TILEJIT_API tilejit_status tilejit_graph_op(tilejit_graph* graph, const char* op,
                                            const tilejit_argument* arguments,
                                            size_t argument_count, tilejit_value* results,
                                            size_t result_count);
TILEJIT_API tilejit_status tilejit_graph_output(tilejit_graph* graph, const char* name,
                                                tilejit_value value);

/* Finds the errors that no sizes could mend. */
TILEJIT_API tilejit_status tilejit_graph_check(const tilejit_graph* graph);
/* The graph as graph text. Valid until the graph is printed again or destroyed. */
TILEJIT_API tilejit_status tilejit_graph_print(tilejit_graph* graph, const char** text);
/* The graph's "dims", "inputs" and "outputs" as JSON, for hosts whose shapes are symbolic. A size
 * is a list of terms to add, each a list of factors: [[8, "tokens"], [1]] is 8 * tokens + 1.
 * `sizes` has one for each dimension, or none; with -1 or none, a dimension stays a name in the
 * outputs. "outputs" is null if the graph needs the value of such a one. Valid until the graph is
 * described again or destroyed. */
TILEJIT_API tilejit_status tilejit_graph_describe(tilejit_graph* graph, const int64_t* sizes,
                                                  size_t size_count, const char** json);

/* ---- Engines ---- */

/* A target, with the threads, workspaces and kernels that its functions share. */
typedef struct tilejit_engine tilejit_engine;

enum { TILEJIT_LOG_INFO = 1, TILEJIT_LOG_WARNING = 2 }; /* A higher level is more severe. */

/* May run on several threads at once, a background compile's too. It must not call tilejit. */
typedef void (*tilejit_log_callback)(void* user, int32_t level, const char* message);

enum {
  TILEJIT_ENGINE_NO_FALLBACK = 1,   /* A call that has no code fails, and does not run on Eigen. */
  TILEJIT_ENGINE_NO_DISK_CACHE = 2, /* No file is read or written. */
  TILEJIT_ENGINE_BATCH_INVARIANT = 4, /* A token's bits do not depend on its batch mates. */
  TILEJIT_ENGINE_RECORD = 8,          /* Keep the list that tilejit_engine_recorded gives. */
  TILEJIT_ENGINE_PERF_MAP = 16,       /* Name the process's kernels in /tmp/perf-<pid>.map. */
  TILEJIT_ENGINE_TUNE = 32            /* Time a few schedules, and keep the fastest. */
};

/* What a call does when its code is neither in memory nor on disk. Preparing and warming up compile
 * whatever this says. */
enum {
  TILEJIT_ON_MISS_COMPILE = 0,
  TILEJIT_ON_MISS_WARN = 1,       /* Compile, and log a warning. */
  TILEJIT_ON_MISS_BACKGROUND = 2, /* Fall back or fail, while a thread of ours compiles. */
  TILEJIT_ON_MISS_FROZEN = 3      /* Fall back or fail. */
};

typedef struct tilejit_options {
  size_t struct_size;
  uint64_t flags;
  const char* target;    /* "cpu" (NULL), "eigen", "a2a3-sim", "a5-sim", "a2a3" or "a5". */
  const char* cache_dir; /* NULL: $TILEJIT_CACHE_DIR, else under $XDG_CACHE_HOME or ~/.cache. */
  const char* cpu_isa;   /* The newest that code may use, such as "avx2". NULL: the host's. */
  int32_t threads;       /* At most this many, the caller's included. 0: one for each usable CPU. */
  int32_t cores;         /* Ascend clusters. 0: all that the chip has. */
  tilejit_log_callback log;
  void* log_user; /* Needed until the engine and all its functions are destroyed. */
  int64_t on_miss;
  const char* cache_layers;  /* Read-only folders, joined by colons. NULL: $TILEJIT_CACHE_LAYERS. */
  int64_t cache_max_bytes;   /* Of `cache_dir`. 0: $TILEJIT_CACHE_SIZE, else 1 GiB. */
  int64_t max_loaded;        /* Specializations that keep their code in memory. 0: 512. */
  int64_t trace_events;      /* How many of the latest events the trace holds. 0: no trace. */
  int64_t device_timeout_ms; /* Of one wait. 0: $TILEJIT_DEVICE_TIMEOUT_MS, else 50,000. */
  const char* failure_dir;   /* For evidence. NULL: $TILEJIT_FAILURE_DIR, else in `cache_dir`. */
} tilejit_options;

/* `options` may be NULL. No thread is started and no cache is touched before a call needs it. */
TILEJIT_API tilejit_status tilejit_engine_create(const tilejit_options* options,
                                                 tilejit_engine** engine);
TILEJIT_API void tilejit_engine_destroy(tilejit_engine* engine);

TILEJIT_API tilejit_status tilejit_engine_set_on_miss(tilejit_engine* engine, int64_t on_miss);

typedef struct tilejit_warm_report {
  size_t struct_size;      /* Set by you. */
  int64_t specializations; /* That the list needs, and that are now in memory. */
  int64_t compiles;
  int64_t cache_hits;
  int64_t refusals; /* Those that only the fallback can run. */
} tilejit_warm_report;

/* Compiles or loads the code for `size` bytes of a warm-up list (see docs/operations.md), for the
 * engine's present and future functions, and keeps it in memory. If one call of the list fails, the
 * others are still warmed up. `file` names the list in messages. It and `report` may be NULL. */
TILEJIT_API tilejit_status tilejit_engine_warm(tilejit_engine* engine, const char* list,
                                               size_t size, const char* file,
                                               tilejit_warm_report* report);
/* A warm-up list of all that has been called or prepared so far, whether or not it had code. */
TILEJIT_API tilejit_status tilejit_engine_recorded(const tilejit_engine* engine, char** text);

typedef struct tilejit_shared_counters {
  size_t struct_size;          /* Set by you. */
  int64_t loaded;              /* Specializations whose code functions hold now. */
  int64_t unloads;             /* Those that made way for others. */
  int64_t background_compiles; /* Waiting or running now. */
  int64_t cache_write_failures;
} tilejit_shared_counters;

TILEJIT_API tilejit_status tilejit_engine_counters(const tilejit_engine* engine,
                                                   tilejit_shared_counters* counters);
/* Those counters, and those of each present function, in Prometheus's text format. */
TILEJIT_API tilejit_status tilejit_engine_metrics(const tilejit_engine* engine, char** text);
/* The latest calls, kernels, compiles and loads, as JSON for Perfetto or chrome://tracing. */
TILEJIT_API tilejit_status tilejit_engine_trace(const tilejit_engine* engine, char** text);

/* ---- What a host lends to a call ---- */

typedef void (*tilejit_job)(void* state, int32_t index);

/* Your threads, in place of ours. */
typedef struct tilejit_pool {
  size_t struct_size;
  int64_t threads; /* How many jobs can run at once. */
  /* Calls job(state, i) once for each i in [0, count), and returns when all have ended. `count` is
   * at most `threads`. The jobs share out the work among themselves and never wait for each other,
   * so any order and any threads will do, the caller's too. Only tilejit_function_call needs it. */
  void (*run)(void* user, int32_t count, tilejit_job job, void* state);
  void* user;
} tilejit_pool;

/* One rank's link to the others, for one call at a time. See "Ranks" below. */
typedef struct tilejit_communicator tilejit_communicator;

/* For whatever is NULL, the engine uses its own. */
typedef struct tilejit_context {
  size_t struct_size;
  /* Memory on the tensors' device, of any alignment and contents, for one call at a time. */
  void* workspace;
  size_t workspace_bytes;
  const tilejit_pool* pool;
  void* stream;                       /* An aclrtStream, for targets a2a3 and a5. */
  tilejit_communicator* communicator; /* NULL: this is the only rank. */
} tilejit_context;

/* ---- Functions ----
 *
 * Tensors are given in the order of the graph's inputs and outputs. A `context` may be NULL. */

/* A graph that can be called. */
typedef struct tilejit_function tilejit_function;

/* Checks and copies the graph. Nothing is compiled until a call gives the sizes. */
TILEJIT_API tilejit_status tilejit_function_create(tilejit_engine* engine,
                                                   const tilejit_graph* graph,
                                                   tilejit_function** function);
/* `name` stands for the function in metrics, traces and the log: up to 48 letters, digits and
 * characters of _-.:/. With NULL, it comes from the graph's file, or a hash of its text. */
TILEJIT_API tilejit_status tilejit_function_create_named(tilejit_engine* engine,
                                                         const tilejit_graph* graph,
                                                         const char* name,
                                                         tilejit_function** function);
TILEJIT_API void tilejit_function_destroy(tilejit_function* function);

/* The name of an input or output, or NULL past the last. Valid as long as the function. */
TILEJIT_API const char* tilejit_function_input_name(const tilejit_function* function, size_t index);
TILEJIT_API const char* tilejit_function_output_name(const tilejit_function* function,
                                                     size_t index);
/* The number of axes that an input is declared with, or 0 past the last. */
TILEJIT_API int32_t tilejit_function_input_rank(const tilejit_function* function, size_t index);

/* The types that the outputs must have. Reads no `data`, and compiles nothing. */
TILEJIT_API tilejit_status tilejit_function_infer(tilejit_function* function,
                                                  const tilejit_tensor* inputs, size_t input_count,
                                                  tilejit_tensor_type* outputs,
                                                  size_t output_count);

/* Gives for each input the TILEJIT_TENSOR_PACKED flags with which the target runs fastest, or 0 if
 * it is best left as it is. Packing is optional. Reads no `data`, and compiles nothing. */
TILEJIT_API tilejit_status tilejit_function_packing(tilejit_function* function,
                                                    const tilejit_tensor* inputs,
                                                    size_t input_count, uint64_t* flags);

/* Compiles or loads the code for such a call, and gives the size of its workspace, which depends
 * on the pool too. Reads no `data`: both serve the call whether or not its outputs are in place.
 * With no outputs, they are taken to be dense. `workspace_bytes` may be NULL. */
TILEJIT_API tilejit_status
tilejit_function_prepare(tilejit_function* function, const tilejit_tensor* inputs,
                         size_t input_count, const tilejit_tensor* outputs, size_t output_count,
                         const tilejit_context* context, size_t* workspace_bytes);

/* The same for every size of each dynamic dimension, up to the one that these tensors have. The
 * workspace is enough for them all. */
TILEJIT_API tilejit_status tilejit_function_prepare_up_to(
    tilejit_function* function, const tilejit_tensor* inputs, size_t input_count,
    const tilejit_tensor* outputs, size_t output_count, const tilejit_context* context,
    size_t* workspace_bytes);

/* With no stream, the call has ended when this returns. With one, it may only be enqueued: the
 * function, the tensors' data and the workspace are then needed until the stream has run it, and
 * tilejit_engine_wait reports what it found. Bad input or a refusal leaves the outputs as they
 * were, except for a bad id that only the wait reports. */
TILEJIT_API tilejit_status tilejit_function_call(tilejit_function* function,
                                                 const tilejit_tensor* inputs, size_t input_count,
                                                 const tilejit_tensor* outputs, size_t output_count,
                                                 const tilejit_context* context);

/* Waits for the calls that this engine's functions have enqueued on the context's stream, and
 * returns the first failure among them. With no stream, there are none. */
TILEJIT_API tilejit_status tilejit_engine_wait(tilejit_engine* engine,
                                               const tilejit_context* context);

/* Totals over the life of one function. The strings are valid as long as the function. */
typedef struct tilejit_counters {
  size_t struct_size;          /* Set by you. The library zeroes the fields that it lacks. */
  const char* target;          /* What really ran the latest call. */
  const char* fallback_reason; /* Of the latest fallback, or "". */
  int64_t calls;
  int64_t launches; /* Of generated kernels. */
  int64_t compiles;
  int64_t cache_hits; /* Specializations that were loaded from disk. */
  int64_t fallbacks;  /* Calls that Eigen ran because the target had no code for them. */
  int64_t cycles;     /* As modelled by a simulator. */
  double compile_ms;
  double load_ms;
  double run_ms;
  int64_t failures;          /* Calls that returned an error. */
  int64_t misses;            /* Specializations that a call found neither in memory nor on disk. */
  int64_t fallbacks_refused; /* These three add up to `fallbacks`. */
  int64_t fallbacks_compiling;
  int64_t fallbacks_frozen;
} tilejit_counters;

TILEJIT_API tilejit_status tilejit_function_counters(const tilejit_function* function,
                                                     tilejit_counters* counters);

/* The rows that the graph's dispatch number `dispatch`, from 0, has sent to each expert so far.
 * Writes `capacity` counts, and the number of experts. That is 0 if the graph has no such dispatch,
 * or has not been given sizes yet. */
TILEJIT_API tilejit_status tilejit_function_expert_rows(const tilejit_function* function,
                                                        size_t dispatch, int64_t* rows,
                                                        size_t capacity, size_t* experts);

/* ---- Calls in phases ----
 *
 * For a host whose threads are already running, and that can wait for them between steps but cannot
 * be asked to run jobs: a call is then a few phases, each of independent tasks. */

/* Serves one call at a time, and any number in turn. */
typedef struct tilejit_phases tilejit_phases;

TILEJIT_API tilejit_status tilejit_phases_create(tilejit_function* function,
                                                 tilejit_phases** phases);
TILEJIT_API void tilejit_phases_destroy(tilejit_phases* phases);

/* Checks the call, and gives its number of phases. The number of threads is that of the context's
 * pool, or 1 with no pool. The tensors' data and the workspace are needed until the call ends. */
TILEJIT_API tilejit_status tilejit_phases_begin(tilejit_phases* phases,
                                                const tilejit_tensor* inputs, size_t input_count,
                                                const tilejit_tensor* outputs, size_t output_count,
                                                const tilejit_context* context, int32_t* count);
/* Works on a phase until no task of it is left. Any of the threads may, each under its own number
 * from 0, once all have returned from the phase before. A phase past the last does nothing. */
TILEJIT_API void tilejit_phases_run(tilejit_phases* phases, int32_t phase, int32_t thread);
/* The result of the call. */
TILEJIT_API tilejit_status tilejit_phases_end(tilejit_phases* phases);

/* ---- Ranks ----
 *
 * A graph with `allreduce`, or with a `map` in a dispatch, spans ranks (see docs/ranks.md). All of
 * them call such functions in the same order, each with its communicator in the context. Other
 * functions ignore it. */

/* One all-to-all. Each buffer holds a message for each rank, back to back in rank order. A rank's
 * message to itself is empty, and the two ends of a message give it the same size. */
typedef struct tilejit_round {
  const void* send;
  const size_t* send_bytes; /* One for each rank. */
  void* receive;
  const size_t* receive_bytes;
  int64_t timeout_ms;
  uint8_t* missing; /* A zero for each rank. On failure, set those that you waited for to 1. */
} tilejit_round;

/* Carries bytes between ranks. Fill it in with your own collectives, or see tilejit_mpi.h. */
typedef struct tilejit_transport {
  size_t struct_size;
  int32_t rank;
  int32_t ranks;
  /* Returns NULL once the round is complete, or else the cause, within the time-out. After a
   * failure it is not called again, and `send` and `receive` stay valid for ever. */
  const char* (*all_to_all)(void* user, const tilejit_round* round);
  void (*destroy)(void* user); /* May be NULL. */
  void* user;
} tilejit_transport;

typedef struct tilejit_communicator_options {
  size_t struct_size;
  int64_t timeout_ms; /* For each wait, which may be for a rank that is compiling. 0: 60,000. */
  const char* allreduce_schedule; /* On Ascend (see docs/ascend-ranks.md). NULL: by size. */
} tilejit_communicator_options;

/* Takes over the transport, and destroys it if its values or the options are wrong. `options` may
 * be NULL. No message is sent. */
TILEJIT_API tilejit_status tilejit_communicator_create(const tilejit_transport* transport,
                                                       const tilejit_communicator_options* options,
                                                       tilejit_communicator** communicator);
/* Makes one for each of `ranks` threads of this process. */
TILEJIT_API tilejit_status
tilejit_communicator_create_local(int32_t ranks, const tilejit_communicator_options* options,
                                  tilejit_communicator** communicators);
/* Stands for a communicator that could not be made, where NULL would let each rank run alone: every
 * call that is given it fails with TILEJIT_BAD_INPUT and this cause. Never returns NULL. If `cause`
 * is NULL, the result is a constant that need not be destroyed. */
TILEJIT_API tilejit_communicator* tilejit_communicator_failed(const char* cause);
TILEJIT_API void tilejit_communicator_destroy(tilejit_communicator* communicator);

/* In place of a call that this rank cannot make. Waits for the other ranks' calls, and fails them
 * with TILEJIT_FAULT and this reason. */
TILEJIT_API tilejit_status tilejit_communicator_withdraw(tilejit_communicator* communicator,
                                                         const char* reason);

#ifdef __cplusplus
}
#endif

#endif /* TILEJIT_TILEJIT_H_ */
