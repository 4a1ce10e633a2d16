if(NOT NEREID_BUILD_TOOLS OR NOT NEREID_BUILD_EXAMPLES OR NOT NEREID_WITH_INTERPRETER)
  message(FATAL_ERROR "The tests need NEREID_BUILD_TOOLS, NEREID_BUILD_EXAMPLES and "
                      "NEREID_WITH_INTERPRETER. Turn those on, or set -DNEREID_BUILD_TESTS=OFF.")
endif()

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp */*_test.cpp operations/*_support.cpp)
add_executable(nereid_tests ${sources})
target_link_libraries(nereid_tests PRIVATE nereid_readers doctest::doctest rapidcheck
                      nlohmann_json::nlohmann_json ${nereid_libraries})
file(GLOB kernels CONFIGURE_DEPENDS kernels/* fixtures/*)
nereid_embed(nereid_tests nereid::test::test_files ${kernels})
# The tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(nereid_tests PRIVATE -O0)
target_compile_definitions(nereid_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

add_executable(nereid_interpret programs/interpret.cpp)
target_link_libraries(nereid_interpret PRIVATE nereid_internals)
add_dependencies(nereid_tests nereid_interpret nereid_command nereid_continuous_batching
                 nereid_own_kernel nereid_gptq_example nereid_c_example)

add_executable(nereid_pretend_tuning programs/pretend_tuning.cpp harness/pretend_gpu.cpp
               "$<FILTER:$<TARGET_OBJECTS:nereid_command>,EXCLUDE,tune_runtime>")
target_link_libraries(nereid_pretend_tuning PRIVATE nereid_readers)
add_dependencies(nereid_tests nereid_pretend_tuning)

add_subdirectory(fake_cuda)
add_subdirectory(fuzz)
add_executable(nereid_server programs/server.cpp)
target_link_libraries(nereid_server PRIVATE nereid_internals)
add_dependencies(nereid_server nereid_fake_cuda)
add_executable(nereid_green programs/green.cpp)
target_link_libraries(nereid_green PRIVATE nereid_internals)
add_library(nereid_plugin MODULE programs/plugin.cpp)
target_link_libraries(nereid_plugin PRIVATE nereid_internals)
# One exported symbol of the standard library's would keep it from being unloaded.
file(GENERATE OUTPUT plugin.map CONTENT "{ global: serve; local: *; };")
target_link_options(nereid_plugin PRIVATE
                    "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/plugin.map")
set_target_properties(nereid_plugin PROPERTIES PREFIX "" OUTPUT_NAME plugin
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(nereid_tests nereid_server nereid_green nereid_plugin)

add_test(NAME nereid_tests COMMAND nereid_tests)
