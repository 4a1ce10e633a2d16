# The readers of users' files, which the tests and the fuzz harnesses also call.
file(GLOB_RECURSE readers CONFIGURE_DEPENDS nereid/readers/*.cpp)
add_library(nereid_readers STATIC ${readers})
target_include_directories(nereid_readers SYSTEM PRIVATE "${NEREID_FCCP_INCLUDE_DIR}")
target_link_libraries(nereid_readers PRIVATE nereid_private_headers nlohmann_json::nlohmann_json
                      INTERFACE nereid_internals)
nereid_embed(nereid_readers nereid::cli::model_tables nereid/readers/model/defaults.jsonc
             nereid/readers/model/families.jsonc)

file(GLOB sources CONFIGURE_DEPENDS nereid/*.cpp)
add_executable(nereid_command ${sources})
set_target_properties(nereid_command PROPERTIES OUTPUT_NAME nereid)
target_link_libraries(nereid_command PRIVATE nereid_readers CLI11::CLI11
                      nlohmann_json::nlohmann_json)
nereid_embed(nereid_command nereid::cli::built_in_workloads nereid/workloads.csv nereid/verify.csv)

if(NEREID_BUILD_EXAMPLES AND NEREID_WITH_INTERPRETER)
  add_executable(nereid_demo demo/main.cpp)
  target_link_libraries(nereid_demo PRIVATE nereid_internals)
endif()
if(NEREID_BUILD_EXAMPLES)
  add_executable(nereid_call_cost bench/call_cost.cpp)
  target_link_libraries(nereid_call_cost PRIVATE nereid_internals)
  add_executable(nereid_pool_cost bench/pool_cost.cpp)
  target_link_libraries(nereid_pool_cost PRIVATE nereid_internals)
  add_executable(nereid_features bench/features/main.cpp bench/features/features.cpp)
  target_link_libraries(nereid_features PRIVATE nereid_internals)
  # C's structs have no default initialisers, and 0 is how they leave a field out.
  target_compile_options(nereid_features PRIVATE -Wno-missing-field-initializers)
endif()
