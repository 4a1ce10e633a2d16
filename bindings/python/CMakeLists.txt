# The Python package. pip builds it, as pyproject.toml says.
cmake_minimum_required(VERSION 3.22)
project(nereid_python LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_path(NEREID_CUDA_ROOT include/nvrtc.h PATH_SUFFIXES nvidia/cu13 REQUIRED)
# Distributions have DLPack 0.6, which lacks flags and the exchange table. Apache's wheel has 1.3.
find_path(NEREID_DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS "${Python_SITELIB}"
          PATH_SUFFIXES tvm_ffi/include NO_CMAKE_SYSTEM_PATH REQUIRED)

set(BUILD_SHARED_LIBS OFF)
set(NEREID_WITH_INTERPRETER ON)
set(NEREID_BUILD_TOOLS ON)
# The run path leads to NVIDIA's wheels of NVRTC. The build's own copy is about to be deleted.
set(NEREID_CUDA_LIBRARY_DIR /usr/local/cuda/lib64)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib" "$ORIGIN/../nvidia/cuda_nvrtc/lib")
add_subdirectory(../.. nereid)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(_core PRIVATE -Wall -Wextra)
target_include_directories(_core SYSTEM PRIVATE "${NEREID_DLPACK_INCLUDE_DIR}")
target_link_libraries(_core PRIVATE nereid_internals)
# Nothing of the library may clash with another copy in the process.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES VISIBILITY_INLINES_HIDDEN ON)

set_target_properties(nereid_command PROPERTIES OUTPUT_NAME _command)
install(TARGETS _core nereid_command DESTINATION nereid)
