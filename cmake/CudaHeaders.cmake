# Finds cuda.h, nvrtc.h and the header-only NVTX. Nothing of NVIDIA's is linked, and nvcc is not needed.
set(NEREID_CUDA_ROOT "" CACHE PATH "A CUDA toolkit, or a folder with its include/ and lib/")
set(cuda_roots ${NEREID_CUDA_ROOT} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
find_path(NEREID_CUDA_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES include NO_CACHE)
if(NOT NEREID_CUDA_INCLUDE_DIR OR NOT EXISTS "${NEREID_CUDA_INCLUDE_DIR}/cuda.h")
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found. Set NEREID_CUDA_ROOT to a CUDA 12 or 13 "
                      "toolkit, or run `tools/dev build`, which fetches them.")
endif()
find_path(NEREID_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS "${NEREID_CUDA_INCLUDE_DIR}" NO_CACHE)
if(NOT NEREID_NVTX_INCLUDE_DIR)
  message(FATAL_ERROR "nvtx3/nvToolsExt.h was not found. Install the toolkit's NVTX package, set "
                      "NEREID_NVTX_INCLUDE_DIR, or run `tools/dev build`, which fetches it.")
endif()

# At run time, the library looks for NVRTC here if the loader does not know it.
get_filename_component(cuda_root "${NEREID_CUDA_INCLUDE_DIR}/.." ABSOLUTE)
set(NEREID_CUDA_LIBRARY_DIR "${cuda_root}/lib")
if(EXISTS "${cuda_root}/lib64")
  set(NEREID_CUDA_LIBRARY_DIR "${cuda_root}/lib64")
endif()
