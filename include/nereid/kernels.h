// Your own kernels and Triton's, in C: jit_kernel.hpp and triton_kernel.hpp. The rules of nereid.h
// hold here too, but a kernel keeps its definition's callbacks and their data.
#pragma once

#include "nereid/nereid.h"

#ifdef __cplusplus
extern "C" {
#endif

// Calls -------------------------------------------------------------------------------------------

typedef struct nereid_parameter {
  const char* name;
  const char* type;  ///< Such as "i32", "*f16", "*DTYPE" or "struct[24]".
  int32_t multiple_of;
} nereid_parameter;

typedef int32_t nereid_argument_kind;
enum {
  NEREID_TENSOR = 1,   ///< `tensor`, for a pointer or one of Triton's tensor descriptors.
  NEREID_POINTER = 2,  ///< `pointer`
  NEREID_INTEGER = 3,  ///< `integer`
  NEREID_NUMBER = 4,   ///< `number`
  NEREID_STRUCT = 5    ///< The `bytes` bytes at `pointer`, on the host.
};

typedef struct nereid_argument {
  nereid_argument_kind kind;
  bool pads_with_nan;  ///< These two are for a tensor descriptor.
  bool rounds_to_tf32;
  const nereid_tensor* tensor;
  const void* pointer;
  size_t bytes;
  int64_t integer;
  double number;
} nereid_argument;

typedef struct nereid_constant {
  const char* name;
  int64_t value;
  nereid_dtype dtype;  ///< If it is given, the constant is this type and not `value`.
} nereid_constant;

/// Axes are given in full, so a line of `n` programs is {n, 1, 1}.
typedef struct nereid_grid {
  int64_t x;
  int64_t y;
  int64_t z;
} nereid_grid;

typedef struct nereid_kernel_call {
  size_t size;
  const nereid_argument* arguments;
  int32_t argument_count;
  const nereid_grid* grid;  ///< One that is the same for all configs.
  const nereid_constant* constants;
  int32_t constant_count;
  const nereid_config* config;
  /// For a kernel of Triton's that needs it. It gives device memory that lasts until the launch has
  /// ended, and that no other launch is using.
  void* (*allocate_scratch)(void* data, size_t bytes);
  void* scratch_data;
} nereid_kernel_call;

// JitKernel ---------------------------------------------------------------------------------------

typedef struct nereid_jit_kernel nereid_jit_kernel;

/// A config and a call, by name. It lasts as long as the callback that is given it.
typedef struct nereid_meta nereid_meta;

/// A constant, a size or, for a grid, an integer argument. For an unknown name it gives 1, and the
/// call that ran the callback then fails.
NEREID_API int64_t nereid_meta_number(nereid_meta* meta, const char* name);

typedef struct nereid_header {
  const char* path;
  const char* text;
} nereid_header;

/// Each list of names ends with a NULL.
typedef struct nereid_kernel_definition {
  size_t size;
  const char* name;
  const char* source;
  const nereid_header* headers;
  int32_t header_count;
  const nereid_parameter* parameters;
  int32_t parameter_count;

  /// These may be called from any thread.
  nereid_grid (*grid)(void* data, nereid_meta* meta);
  size_t (*shared_bytes)(void* data, nereid_meta* meta);
  bool (*prune)(void* data, nereid_meta* meta);
  void* data;
  bool launch_pdl;

  const nereid_config* const* configs;
  int32_t config_count;
  const char* configs_yaml;
  /// In place of `source`: for each of `configs`, the folder that Triton compiled.
  const char* const* triton_folders;
  const char* const* key;
  const char* record_name;
  const char* const* reset_to_zero;
  const char* const* restore_value;
  const char* const* outputs;
  const double* tolerance;
} nereid_kernel_definition;

typedef int32_t nereid_config_source;
enum { NEREID_SHIPPED_DEFAULT = 0, NEREID_TUNING_RECORD = 1, NEREID_CALLER = 2 };

typedef struct nereid_choice {
  char config[512];  ///< Such as "BLOCK=256 num_warps=4".
  nereid_config_source source;
} nereid_choice;

NEREID_API nereid_status nereid_jit_kernel_create(const nereid_kernel_definition* definition,
                                                  nereid_jit_kernel** kernel);
NEREID_API void nereid_jit_kernel_destroy(nereid_jit_kernel* kernel);
NEREID_API nereid_status nereid_jit_kernel_launch(const nereid_jit_kernel* kernel,
                                                  nereid_runtime* runtime,
                                                  const nereid_kernel_call* call,
                                                  nereid_stream stream);
NEREID_API nereid_status nereid_jit_kernel_choice_for(const nereid_jit_kernel* kernel,
                                                      nereid_runtime* runtime,
                                                      const nereid_kernel_call* call,
                                                      nereid_stream stream, nereid_choice* choice);
NEREID_API nereid_status nereid_jit_kernel_tune(const nereid_jit_kernel* kernel,
                                                nereid_runtime* runtime,
                                                const nereid_kernel_call* call,
                                                nereid_stream stream);
/// Covers the call's key and all with smaller sizes.
NEREID_API nereid_status nereid_jit_kernel_prepare(const nereid_jit_kernel* kernel,
                                                   nereid_runtime* runtime,
                                                   const nereid_kernel_call* largest,
                                                   nereid_stream stream);

// TritonKernel ------------------------------------------------------------------------------------

typedef struct nereid_triton_kernel nereid_triton_kernel;

/// Loads one folder of Triton's cache into the stream's context.
NEREID_API nereid_status nereid_triton_kernel_create(nereid_runtime* runtime, const char* folder,
                                                     nereid_stream stream,
                                                     nereid_triton_kernel** kernel);
NEREID_API void nereid_triton_kernel_destroy(nereid_triton_kernel* kernel);
/// They last as long as the kernel.
NEREID_API nereid_status nereid_triton_kernel_parameters(const nereid_triton_kernel* kernel,
                                                         const nereid_parameter** parameters,
                                                         int32_t* count);
/// The call has a grid, and neither constants nor a config.
NEREID_API nereid_status nereid_triton_kernel_launch(const nereid_triton_kernel* kernel,
                                                     const nereid_kernel_call* call,
                                                     nereid_stream stream);

#ifdef __cplusplus
}
#endif
