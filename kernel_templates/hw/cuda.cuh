// What the source of a user's kernel may use with no include. On a GPU, NVRTC has CUDA's own names.
#pragma once

#include "kernel_templates/hw/bytes.cuh"
#include "kernel_templates/hw/thread.cuh"

// Only the interpreter needs to be told which function is the kernel.
#define NEREID_EXPORT(name, function)
