// The C API. It mirrors the C++ one, whose headers give each tensor's shape and each option's
// meaning. kernels.h adds your own kernels and Triton's.
//
// - A function returns NEREID_OK, or a status that `nereid_last_error` explains. None throws.
// - In a struct, a field that is 0 or NULL is left out, and has its default.
// - A struct that may grow starts with `size`. Set that to its sizeof.
// - A call keeps no pointer that it was given, but for a log callback and its data.
// - Handles may be destroyed in any order, once no work or graph uses them. NULL is ignored.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nereid/export.h"

#ifdef __cplusplus
extern "C" {
#endif

// Errors ------------------------------------------------------------------------------------------

typedef int32_t nereid_status;
enum {
  NEREID_OK = 0,
  NEREID_INVALID_ARGUMENT = 1,  ///< A wrong pointer, shape, dtype, option or config.
  NEREID_UNSUPPORTED = 2,       ///< A valid request that this chip or this version cannot serve.
  NEREID_NO_DEVICE = 3,         ///< No driver or no GPU, and the interpreter is off.
  NEREID_NO_COMPILER = 4,       ///< A kernel must be compiled, and the compiler is missing.
  NEREID_COMPILE_FAILED = 5,    ///< The text holds the compiler's log.
  NEREID_NOT_PREPARED = 6,      ///< A call missed under `require_prepared`.
  NEREID_DEVICE_FAILED = 7,     ///< The driver or the interpreter reported a failure.
  NEREID_BAD_FILE = 8,          ///< A file cannot be read, parsed or written.
  NEREID_POOL_FULL = 9,         ///< A page pool has too few free pages, and has changed nothing.
  NEREID_OUT_OF_MEMORY = 10,    ///< On the host.
  NEREID_INTERNAL_ERROR = 11
};

/// Why this thread's last failed call failed, or "". It lasts until the thread's next failure.
NEREID_API const char* nereid_last_error(void);

NEREID_API const char* nereid_version(void);

// Tensors -----------------------------------------------------------------------------------------

typedef int32_t nereid_dtype;
enum {
  NEREID_F16 = 1,
  NEREID_BF16 = 2,
  NEREID_F32 = 3,
  NEREID_I32 = 4,
  NEREID_I64 = 5,
  NEREID_E4M3 = 6,
  NEREID_I8 = 7,
  NEREID_BOOLEAN = 8
};

enum { NEREID_MAX_RANK = 5 };

/// A view of device memory (host memory in the interpreter). All zeros leaves an argument out.
typedef struct nereid_tensor {
  const void* data;
  nereid_dtype dtype;
  int32_t rank;
  int64_t shape[NEREID_MAX_RANK];
  const int64_t* strides;  ///< In elements, one for each axis. NULL means dense and row-major.
} nereid_tensor;

/// A `CUstream` or `cudaStream_t`. NULL is the default stream of the thread's current context, or
/// else of device 0.
typedef struct CUstream_st* nereid_stream;

// The runtime -------------------------------------------------------------------------------------

/// Owns the kernel caches and the tuning policy. Threads, streams and devices may share one.
typedef struct nereid_runtime nereid_runtime;

typedef int32_t nereid_switch;
enum { NEREID_ON = 1, NEREID_OFF = 2 };

typedef int32_t nereid_log_topic;
enum { NEREID_LOG_WARNING = 0, NEREID_LOG_KERNEL = 1, NEREID_LOG_TUNING = 2 };

/// The defaults come from the NEREID_* variables.
typedef struct nereid_runtime_options {
  size_t size;
  const char* cache_dir;            ///< "" keeps kernels and records in memory only.
  const uint64_t* max_cache_bytes;  ///< 0 sets no limit.
  const char* host_compiler;
  const char* nvrtc;
  nereid_switch interpret;
  nereid_switch autotune;
  nereid_switch always_compile;
  nereid_switch require_prepared;
  int32_t max_multiprocessors;
  /// May be called from any thread, but from one at a time.
  void (*log)(void* data, nereid_log_topic topic, const char* message);
  void* log_data;
  const char* interpret_chip;  ///< Such as "sm_89:128".
} nereid_runtime_options;

typedef struct nereid_device_info {
  char name[256];
  char arch[16];  ///< Such as "sm_90a".
  int32_t multiprocessors;
  bool interpreted;
} nereid_device_info;

/// `options` may be NULL. Every `create` sets the handle to NULL if it fails.
NEREID_API nereid_status nereid_runtime_create(const nereid_runtime_options* options,
                                               nereid_runtime** runtime);
NEREID_API void nereid_runtime_destroy(nereid_runtime* runtime);
NEREID_API nereid_status nereid_runtime_device(nereid_runtime* runtime, nereid_stream stream,
                                               nereid_device_info* info);
NEREID_API nereid_status nereid_runtime_synchronize(nereid_runtime* runtime, nereid_stream stream);

/// Within these, each `nereid_prepare_*` loads every kernel that calls of a shape can need. They
/// may be NULL there.
typedef struct nereid_limits {
  size_t size;
  int64_t max_batch;   ///< 1024 by default.
  int64_t max_length;  ///< 2^20 by default.
} nereid_limits;

/// Overrides a call's tuning record or shipped default.
typedef struct nereid_config nereid_config;

typedef struct nereid_setting {
  const char* name;  ///< Such as "BLOCK_HEIGHT" or "num_warps".
  int32_t value;
} nereid_setting;

NEREID_API nereid_status nereid_config_create(const nereid_setting* settings, int32_t count,
                                              nereid_config** config);
NEREID_API void nereid_config_destroy(nereid_config* config);

/// A dense tensor that owns its memory, for programs with no allocator of their own. It starts as
/// zeros. Reads and writes follow the work on its stream, and wait for it.
typedef struct nereid_buffer nereid_buffer;

NEREID_API nereid_status nereid_buffer_create(nereid_runtime* runtime, nereid_dtype dtype,
                                              const int64_t* shape, int32_t rank,
                                              nereid_stream stream, nereid_buffer** buffer);
NEREID_API void nereid_buffer_destroy(nereid_buffer* buffer);
NEREID_API nereid_status nereid_buffer_view(const nereid_buffer* buffer, nereid_tensor* view);
/// `count` is that of all its elements.
NEREID_API nereid_status nereid_buffer_write(nereid_buffer* buffer, const double* values,
                                             int64_t count);
NEREID_API nereid_status nereid_buffer_read(const nereid_buffer* buffer, double* values,
                                            int64_t count);

// Rotary embedding: rope.hpp and rope_frequencies.hpp ---------------------------------------------

typedef struct nereid_rope_frequencies nereid_rope_frequencies;

typedef int32_t nereid_rope_type;
enum {
  NEREID_ROPE_LINEAR = 1,
  NEREID_ROPE_DYNAMIC_NTK = 2,
  NEREID_ROPE_YARN = 3,
  NEREID_ROPE_LONG = 4,
  NEREID_ROPE_LLAMA3 = 5
};

/// Each type reads only its own fields.
typedef struct nereid_rope_scaling {
  size_t size;
  nereid_rope_type type;
  double factor;
  int64_t original_length;  ///< All but linear.
  int64_t length;           ///< Dynamic NTK and LongRoPE.
  double magnitude;         ///< YaRN and LongRoPE.
  double beta_fast;         ///< These five are YaRN's.
  double beta_slow;
  double mscale;
  double mscale_all_dim;
  bool no_truncate;
  const double* short_factors;  ///< These two are LongRoPE's, with rotary_dim/2 values each.
  const double* long_factors;
  double low_freq_factor;  ///< These two are Llama 3's.
  double high_freq_factor;
} nereid_rope_scaling;

/// `scaling` may be NULL.
NEREID_API nereid_status nereid_rope_frequencies_create(int32_t rotary_dim, double base,
                                                        const nereid_rope_scaling* scaling,
                                                        nereid_rope_frequencies** frequencies);
/// From the caller's own, in radians per position. `magnitude` is usually 1.
NEREID_API nereid_status nereid_rope_frequencies_from_radians(
    const double* radians, int32_t pairs, double magnitude, nereid_rope_frequencies** frequencies);
NEREID_API void nereid_rope_frequencies_destroy(nereid_rope_frequencies* frequencies);

typedef struct nereid_rope_args {
  size_t size;
  nereid_tensor q;          ///< [batch, tokens, q_heads, head_dim]
  nereid_tensor k;          ///< [batch, tokens, k_heads, head_dim]. Optional.
  nereid_tensor positions;  ///< [batch or 1, tokens]
  double base;              ///< 10000 by default. Or give `frequencies`, or `cos` and `sin`.
  const nereid_rope_frequencies* frequencies;
  nereid_tensor cos;
  nereid_tensor sin;
  int32_t rotary_dim;
  int32_t sections[4];  ///< How many pairs follow each axis of the positions.
  bool sections_interleaved;
  bool interleaved;  ///< Pair n is (2n, 2n + 1), not (n, n + rotary_dim/2).
  bool inverse;
  nereid_tensor q_out;  ///< Without these two, the call works in place.
  nereid_tensor k_out;
  const nereid_config* config;
} nereid_rope_args;

typedef struct nereid_rope_shape {
  size_t size;
  nereid_dtype dtype;
  int32_t q_heads;
  int32_t k_heads;
  int32_t head_dim;
  int32_t rotary_dim;
  int32_t position_axes;
  nereid_dtype table_dtype;  ///< Of `cos` and `sin`, if calls give them.
  bool interleaved;
  bool out_of_place;
} nereid_rope_shape;

NEREID_API nereid_status nereid_rope(nereid_runtime* runtime, const nereid_rope_args* args,
                                     nereid_stream stream);
NEREID_API nereid_status nereid_prepare_rope(nereid_runtime* runtime,
                                             const nereid_rope_shape* shape,
                                             const nereid_limits* limits, nereid_stream stream);

// What attention can do to its scores: scoring.hpp ------------------------------------------------

typedef struct nereid_score_function nereid_score_function;

typedef struct nereid_score_parameter {
  const char* name;
  nereid_dtype dtype;
  int32_t rank;
} nereid_score_parameter;

/// Each text is the body of a C++ function.
typedef struct nereid_score_source {
  size_t size;
  const char* range;
  const char* mask;
  const char* score;
  const nereid_score_parameter* tensors;
  int32_t tensor_count;
} nereid_score_source;

NEREID_API nereid_status nereid_score_function_create(const nereid_score_source* source,
                                                      nereid_score_function** function);
NEREID_API void nereid_score_function_destroy(nereid_score_function* function);

/// A query at position p keeps the keys from p - left to p + right. -1 is unbounded.
typedef struct nereid_window {
  int64_t left;
  int64_t right;
} nereid_window;

typedef struct nereid_scoring {
  size_t size;
  double soft_cap;
  nereid_tensor alibi_slopes;
  nereid_tensor bias;
  const nereid_score_function* function;
  const nereid_tensor* function_tensors;
  int32_t function_tensor_count;
  nereid_tensor mask;
  const nereid_window* window;
  nereid_tensor sinks;
} nereid_scoring;

/// For 8-bit tensors.
typedef struct nereid_scales {
  nereid_tensor q;
  nereid_tensor k;
  nereid_tensor v;
} nereid_scales;

// Flash attention: flash.hpp ----------------------------------------------------------------------

typedef struct nereid_flash_args {
  size_t size;
  nereid_tensor q;    ///< [batch, queries, q_heads, head_dim]
  nereid_tensor k;    ///< [batch, keys, kv_heads, head_dim]
  nereid_tensor v;    ///< [batch, keys, kv_heads, value_dim]
  nereid_tensor out;  ///< [batch, queries, q_heads, value_dim]
  nereid_tensor lse;  ///< Optional.
  bool causal;
  const double* scale;  ///< 1/sqrt(head_dim) by default.
  const nereid_scoring* scoring;
  const nereid_scales* scales;
  nereid_tensor query_offsets;  ///< With these two, the batch is packed and has no axis.
  nereid_tensor key_offsets;
  const nereid_config* config;
  bool batch_invariant;
} nereid_flash_args;

typedef struct nereid_flash_shape {
  size_t size;
  nereid_dtype dtype;
  int32_t q_heads;
  int32_t kv_heads;
  int32_t head_dim;
  int32_t value_dim;
  bool causal;
  bool packed;
  bool strided;
  const double* scale;
  const nereid_scoring* scoring;
  bool batch_invariant;
} nereid_flash_shape;

NEREID_API nereid_status nereid_flash_attention(nereid_runtime* runtime,
                                                const nereid_flash_args* args,
                                                nereid_stream stream);
NEREID_API nereid_status nereid_prepare_flash(nereid_runtime* runtime,
                                              const nereid_flash_shape* shape,
                                              const nereid_limits* limits, nereid_stream stream);

// Merging by log-sum-exp: merge.hpp ---------------------------------------------------------------

typedef struct nereid_attention_result {
  nereid_tensor out;
  nereid_tensor lse;
} nereid_attention_result;

typedef struct nereid_merge_args {
  size_t size;
  const nereid_attention_result* parts;
  int32_t part_count;  ///< From 1 to 16.
  nereid_attention_result result;
  const nereid_config* config;
} nereid_merge_args;

typedef struct nereid_merge_shape {
  size_t size;
  nereid_dtype dtype;
  nereid_dtype result_dtype;  ///< `dtype` by default.
  int32_t dim;
} nereid_merge_shape;

NEREID_API nereid_status nereid_merge(nereid_runtime* runtime, const nereid_merge_args* args,
                                      nereid_stream stream);
NEREID_API nereid_status nereid_prepare_merge(nereid_runtime* runtime,
                                              const nereid_merge_shape* shape,
                                              const nereid_limits* limits, nereid_stream stream);

// Quantized linear layers: linear.hpp -------------------------------------------------------------

typedef struct nereid_gptq_tensors {
  nereid_tensor qweight;
  nereid_tensor qzeros;
  nereid_tensor scales;
  nereid_tensor g_idx;
} nereid_gptq_tensors;

/// As `nereid_packed_format_of` fills it. No field has a default.
typedef struct nereid_packed_format {
  int32_t inputs;
  int32_t outputs;
  int32_t bits;
  int32_t groups;
  int32_t group_size;
  int32_t depth;
  int32_t reordered;
  int32_t common_zero;
  int32_t zero_offset;
} nereid_packed_format;

typedef struct nereid_packed_weights {
  nereid_tensor data;
  nereid_packed_format format;
} nereid_packed_weights;

typedef struct nereid_linear_args {
  size_t size;
  nereid_tensor x;
  nereid_packed_weights weights;
  nereid_tensor out;
  nereid_tensor bias;
  nereid_tensor workspace;
  const nereid_config* config;
} nereid_linear_args;

typedef struct nereid_linear_shape {
  size_t size;
  nereid_dtype dtype;
  nereid_packed_format format;
  bool strided;
} nereid_linear_shape;

NEREID_API nereid_status nereid_packed_format_of(nereid_runtime* runtime,
                                                 const nereid_gptq_tensors* tensors, int32_t bits,
                                                 bool v2, nereid_stream stream,
                                                 nereid_packed_format* format);
NEREID_API nereid_status nereid_packed_bytes(const nereid_packed_format* format, size_t* bytes);
NEREID_API nereid_status nereid_pack_weights(nereid_runtime* runtime,
                                             const nereid_gptq_tensors* tensors,
                                             const nereid_packed_weights* weights,
                                             nereid_stream stream);
NEREID_API nereid_status nereid_unpack_weights(nereid_runtime* runtime,
                                               const nereid_packed_weights* weights,
                                               const nereid_gptq_tensors* tensors,
                                               nereid_stream stream);
NEREID_API nereid_status nereid_dequantize_weights(nereid_runtime* runtime,
                                                   const nereid_packed_weights* weights,
                                                   const nereid_tensor* dense,
                                                   nereid_stream stream);
NEREID_API nereid_status nereid_quantized_linear(nereid_runtime* runtime,
                                                 const nereid_linear_args* args,
                                                 nereid_stream stream);
NEREID_API nereid_status nereid_prepare_linear(nereid_runtime* runtime,
                                               const nereid_linear_shape* shape,
                                               const nereid_limits* limits, nereid_stream stream);

// Paged attention, append and the step: paged.hpp, append.hpp and step.hpp ------------------------

/// The workspace and the error flags of paged calls. Calls that may overlap in time, as on two
/// streams, each need their own.
typedef struct nereid_paged_plan nereid_paged_plan;

typedef struct nereid_paged_shape {
  size_t size;
  nereid_dtype dtype;
  int32_t q_heads;
  int32_t kv_heads;
  int32_t head_dim;
  int32_t page_size;      ///< 16 by default.
  nereid_dtype kv_dtype;  ///< `dtype` by default.
  int32_t value_dim;
  bool shared_prefixes;
  // The rest matters only to `nereid_prepare_paged`.
  bool ragged;
  bool non_causal;
  bool tree_mask;
  bool batch_invariant;
  bool strided;
  const double* scale;
  const nereid_scoring* scoring;
} nereid_paged_shape;

/// [pages, kv_heads, page_size, head_dim or value_dim]
typedef struct nereid_paged_cache {
  nereid_tensor k;
  nereid_tensor v;
} nereid_paged_cache;

typedef struct nereid_paged_args {
  size_t size;
  nereid_tensor q;  ///< [queries, q_heads, head_dim]
  nereid_paged_cache cache;
  nereid_tensor block_table;  ///< [sequences, max_pages], or [pages] with `page_offsets`.
  nereid_tensor lengths;      ///< [sequences], with the newest tokens.
  nereid_tensor out;          ///< [queries, q_heads, value_dim]
  nereid_tensor lse;          ///< Optional.
  const double* scale;        ///< 1/sqrt(head_dim) by default.
  const nereid_scoring* scoring;
  const nereid_scales* scales;
  nereid_tensor query_offsets;  ///< Without it, each sequence has one query.
  nereid_tensor page_offsets;
  nereid_tensor tree_mask;
  bool non_causal;
  bool shared_prefixes;
  bool batch_invariant;
  const nereid_config* config;
  int64_t max_queries;
} nereid_paged_args;

typedef struct nereid_append_args {
  size_t size;
  nereid_tensor k;  ///< [batch, tokens, kv_heads, head_dim]
  nereid_tensor v;  ///< [batch, tokens, kv_heads, value_dim]
  nereid_paged_cache cache;
  nereid_tensor slots;  ///< [batch, tokens]: `page id * page_size + place in the page`.
  const nereid_scales* scales;
  const nereid_rope_args* rotary;  ///< Rotates k on its way into the cache, and its own q.
  const nereid_config* config;
} nereid_append_args;

typedef struct nereid_step_args {
  size_t size;
  const nereid_paged_args* attention;
  nereid_tensor k;                 ///< [queries, kv_heads, head_dim]
  nereid_tensor v;                 ///< [queries, kv_heads, value_dim]
  nereid_tensor slots;             ///< Without them, the table and the lengths place the tokens.
  const nereid_rope_args* rotary;  ///< Only its angles.
  nereid_tensor q_norm;            ///< [head_dim]. Each is optional.
  nereid_tensor k_norm;
  const double* norm_eps;  ///< 1e-6 by default.
} nereid_step_args;

typedef struct nereid_step_shape {
  size_t size;
  const nereid_paged_shape* paged;
  const nereid_rope_shape* rotary;  ///< Optional.
  bool q_norm;
  bool k_norm;
} nereid_step_shape;

NEREID_API nereid_status nereid_paged_plan_create(nereid_runtime* runtime,
                                                  const nereid_paged_shape* shape,
                                                  nereid_stream stream, nereid_paged_plan** plan);
NEREID_API void nereid_paged_plan_destroy(nereid_paged_plan* plan);
/// Fails if a kernel has met a length, page id or slot out of range since the last check. It never
/// waits for the GPU.
NEREID_API nereid_status nereid_paged_plan_check(nereid_paged_plan* plan);

NEREID_API nereid_status nereid_paged_attention(nereid_paged_plan* plan,
                                                const nereid_paged_args* args,
                                                nereid_stream stream);
NEREID_API nereid_status nereid_find_shared_prefixes(nereid_paged_plan* plan,
                                                     const nereid_paged_args* args,
                                                     nereid_stream stream);
NEREID_API nereid_status nereid_append(nereid_paged_plan* plan, const nereid_append_args* args,
                                       nereid_stream stream);
NEREID_API nereid_status nereid_attention_step(nereid_paged_plan* plan,
                                               const nereid_step_args* args, nereid_stream stream);

/// For attention, and for appends without rotary. `workspace_bytes`, which may be NULL, gets what
/// each plan allocates.
NEREID_API nereid_status nereid_prepare_paged(nereid_runtime* runtime,
                                              const nereid_paged_shape* shape,
                                              const nereid_limits* limits, nereid_stream stream,
                                              size_t* workspace_bytes);
NEREID_API nereid_status nereid_prepare_step(nereid_runtime* runtime,
                                             const nereid_step_shape* shape,
                                             const nereid_limits* limits, nereid_stream stream,
                                             size_t* workspace_bytes);
NEREID_API nereid_status nereid_prepare_rotary_append(nereid_runtime* runtime,
                                                      const nereid_paged_shape* paged,
                                                      const nereid_rope_shape* rotary,
                                                      const nereid_limits* limits,
                                                      nereid_stream stream);

// The page pool: page_pool.hpp --------------------------------------------------------------------

/// A paged cache and its bookkeeping. Use it from one thread at a time.
typedef struct nereid_page_pool nereid_page_pool;

/// It is never 0.
typedef uint64_t nereid_sequence;

typedef struct nereid_page_pool_options {
  size_t size;
  int32_t layers;      ///< 1 by default.
  int32_t pages;       ///< Of each layer.
  int32_t max_length;  ///< Of one sequence.
  int32_t max_batch;   ///< Sequences in one step.
  int32_t max_tokens;  ///< New tokens in one step.
  /// The most keys that a query sees, its own included. Pages before them are freed.
  int64_t sliding_window;
} nereid_page_pool_options;

typedef struct nereid_extension {
  nereid_sequence sequence;
  int32_t tokens;  ///< It has no default.
} nereid_extension;

typedef struct nereid_branch {
  nereid_sequence sequence;
  int32_t drafts;  ///< How many of its newest tokens are the tree.
  int32_t accepted_count;
  const int32_t* accepted;  ///< Indices among the drafts, rising.
} nereid_branch;

/// What append and paged attention take for one step. These are views of the pool's memory.
typedef struct nereid_paged_batch {
  nereid_tensor positions;
  nereid_tensor slots;
  nereid_tensor lengths;
  nereid_tensor query_offsets;
  nereid_tensor page_offsets;
  nereid_tensor block_table;
} nereid_paged_batch;

/// All its work goes to `stream`.
NEREID_API nereid_status nereid_page_pool_create(nereid_runtime* runtime,
                                                 const nereid_paged_shape* shape,
                                                 const nereid_page_pool_options* options,
                                                 nereid_stream stream, nereid_page_pool** pool);
NEREID_API void nereid_page_pool_destroy(nereid_page_pool* pool);
NEREID_API nereid_status nereid_page_pool_cache(const nereid_page_pool* pool, int32_t layer,
                                                nereid_paged_cache* cache);

NEREID_API nereid_status nereid_page_pool_allocate(nereid_page_pool* pool,
                                                   nereid_sequence* sequence);
NEREID_API nereid_status nereid_page_pool_fork(nereid_page_pool* pool, nereid_sequence parent,
                                               nereid_sequence* sequence);
NEREID_API nereid_status nereid_page_pool_truncate(nereid_page_pool* pool, nereid_sequence sequence,
                                                   int32_t length);
/// Moves each branch's accepted drafts to the front of its tree, and drops the other drafts.
NEREID_API nereid_status nereid_page_pool_keep_branches(nereid_page_pool* pool,
                                                        const nereid_branch* branches,
                                                        int32_t count);
NEREID_API nereid_status nereid_page_pool_free(nereid_page_pool* pool, nereid_sequence sequence);

/// Begins a step, by making room for each sequence's new tokens.
NEREID_API nereid_status nereid_page_pool_extend(nereid_page_pool* pool,
                                                 const nereid_extension* extensions, int32_t count,
                                                 nereid_paged_batch* batch);
/// The batch's tensors at a fixed size, for a graph that serves every step up to that size.
NEREID_API nereid_status nereid_page_pool_padded_batch(const nereid_page_pool* pool,
                                                       int32_t sequences, int32_t tokens,
                                                       nereid_paged_batch* batch);

NEREID_API nereid_status nereid_page_pool_length(const nereid_page_pool* pool,
                                                 nereid_sequence sequence, int32_t* length);
NEREID_API nereid_status nereid_page_pool_free_pages(const nereid_page_pool* pool, int32_t* pages);
/// How many free pages `nereid_page_pool_extend` would take.
NEREID_API nereid_status nereid_page_pool_pages_needed(const nereid_page_pool* pool,
                                                       const nereid_extension* extensions,
                                                       int32_t count, int64_t* pages);

#ifdef __cplusplus
}
#endif
