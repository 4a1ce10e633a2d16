cmake_minimum_required(VERSION 3.22)
if(CMAKE_C_COMPILER_LOADED AND NOT CMAKE_CXX_COMPILER_LOADED)
  message(FATAL_ERROR "A program in C links Nereid's C++ too. Add CXX to your project's languages.")
endif()
project(nereid VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "GPU kernels for LLM inference: rotary embedding, flash and paged attention")

# As a subproject it builds the core alone, and looks for no other libraries.
option(NEREID_WITH_INTERPRETER "Support NEREID_INTERPRET" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_BUILD_TOOLS "Build the nereid command" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_BUILD_EXAMPLES "Build the examples and the demo" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NEREID_FUZZ "Instrument everything for tests/fuzz/, which needs Clang" OFF)
option(NEREID_INSTALL "Install the library, its package files and the command"
       ${PROJECT_IS_TOP_LEVEL})
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" OFF)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  # GCC's last two misfire inside the standard library and the CSV reader.
  add_compile_options(-Wall -Wextra
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-truncation>")
endif()

if(NEREID_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)

# What code needs that includes the library's private headers.
add_library(nereid_private_headers INTERFACE)
target_compile_features(nereid_private_headers INTERFACE cxx_std_20)
target_include_directories(nereid_private_headers INTERFACE include .)
target_include_directories(nereid_private_headers SYSTEM INTERFACE "${NEREID_CUDA_INCLUDE_DIR}")
target_link_libraries(nereid_private_headers INTERFACE fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp jit/*.cpp autotune/*.cpp bindings/c/*.cpp)
file(GLOB_RECURSE operations CONFIGURE_DEPENDS operations/*.cpp)
if(NEREID_WITH_INTERPRETER)
  file(GLOB interpreter CONFIGURE_DEPENDS jit/interpreter/*.cpp)
  list(FILTER interpreter EXCLUDE REGEX "absent.cpp$")
else()
  set(interpreter jit/interpreter/absent.cpp)
endif()
add_library(nereid_objects OBJECT ${sources} ${operations} ${interpreter})
set_target_properties(nereid_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(nereid_objects SYSTEM PRIVATE "${NEREID_XXHASH_INCLUDE_DIR}"
                           "${NEREID_NVTX_INCLUDE_DIR}")
target_link_libraries(nereid_objects PRIVATE nereid_private_headers ${nereid_libraries})
target_compile_definitions(nereid_objects PRIVATE XXH_INLINE_ALL)
# Otherwise no exported function is inlined, even in its own file.
target_compile_options(nereid_objects PRIVATE -fno-semantic-interposition)
set_property(SOURCE autotune/runtime.cpp
             PROPERTY COMPILE_DEFINITIONS NEREID_VERSION="${PROJECT_VERSION}")
set_property(SOURCE jit/nvrtc.cpp
             PROPERTY COMPILE_DEFINITIONS NEREID_CUDA_LIBRARY_DIR="${NEREID_CUDA_LIBRARY_DIR}")
file(GLOB_RECURSE templates CONFIGURE_DEPENDS
     kernel_templates/*.cuh kernel_templates/*.h kernel_templates/*.yaml)
nereid_embed(nereid_objects nereid::embedded_files ${templates})

add_library(nereid $<TARGET_OBJECTS:nereid_objects>)
add_library(nereid::nereid ALIAS nereid)
target_compile_features(nereid PUBLIC cxx_std_20)
target_include_directories(nereid PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(nereid PRIVATE ${nereid_libraries})

# The command and the tests also call what a shared library hides, so they link this instead.
add_library(nereid_internals INTERFACE)
target_link_libraries(nereid_internals INTERFACE nereid_private_headers)

if(BUILD_SHARED_LIBS)
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  set_target_properties(nereid PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS "${exports}"
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_options(nereid PRIVATE "LINKER:--version-script=${exports}")
  target_sources(nereid_internals INTERFACE $<TARGET_OBJECTS:nereid_objects>)
  target_link_libraries(nereid_internals INTERFACE ${nereid_libraries})
else()
  target_link_libraries(nereid_internals INTERFACE nereid)
endif()

if(NEREID_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(NEREID_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(NEREID_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NEREID_INSTALL)
  include(cmake/Install.cmake)
endif()
