cmake_minimum_required(VERSION 3.22)
project(nereid VERSION 0.1.0 LANGUAGES CXX)

# As a subproject it builds the core alone, and looks for no other libraries.
option(NEREID_WITH_INTERPRETER "Support NEREID_INTERPRET" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_BUILD_TOOLS "Build the nereid command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  # GCC's last two misfire inside the standard library and the CSV reader.
  add_compile_options(-Wall -Wextra
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-truncation>")
endif()

include(cmake/CudaHeaders.cmake)
include(cmake/Embed.cmake)
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_library(NEREID_XXHASH_LIBRARY xxhash REQUIRED)
find_path(NEREID_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# What code needs that includes the library's private headers: its own, the tools' and the tests'.
add_library(nereid_internals INTERFACE)
target_include_directories(nereid_internals INTERFACE "${PROJECT_SOURCE_DIR}")
target_include_directories(nereid_internals SYSTEM INTERFACE "${NEREID_CUDA_INCLUDE_DIR}")
target_link_libraries(nereid_internals INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS
     support/*.cpp jit/*.cpp autotune/*.cpp kernel_templates/*.cpp kernel_templates/*/*.cpp)
add_library(nereid ${sources})
add_library(nereid::nereid ALIAS nereid)
set_target_properties(nereid PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(nereid PUBLIC cxx_std_20)
target_include_directories(nereid PUBLIC include)
target_include_directories(nereid SYSTEM PRIVATE "${NEREID_XXHASH_INCLUDE_DIR}"
                           "${NEREID_NVTX_INCLUDE_DIR}")
target_link_libraries(nereid PRIVATE nereid_internals "${NEREID_XXHASH_LIBRARY}"
                      $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_compile_definitions(nereid PRIVATE NEREID_VERSION="${PROJECT_VERSION}"
                           NEREID_CUDA_LIBRARY_DIR="${NEREID_CUDA_LIBRARY_DIR}")

file(GLOB_RECURSE templates CONFIGURE_DEPENDS
     kernel_templates/*.cuh kernel_templates/*.h kernel_templates/*.yaml)
nereid_embed(nereid nereid::embedded_files ${templates})

if(NEREID_WITH_INTERPRETER)
  find_package(Boost CONFIG REQUIRED COMPONENTS context)
  file(GLOB interpreter CONFIGURE_DEPENDS jit/interpreter/*.cpp)
  list(FILTER interpreter EXCLUDE REGEX "absent.cpp$")
  target_sources(nereid PRIVATE ${interpreter})
  target_link_libraries(nereid PRIVATE Boost::context)
else()
  target_sources(nereid PRIVATE jit/interpreter/absent.cpp)
endif()

if(NEREID_BUILD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(NEREID_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
