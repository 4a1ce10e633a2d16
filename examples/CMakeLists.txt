add_executable(nereid_example main.cpp)
target_link_libraries(nereid_example PRIVATE nereid::nereid)

add_executable(nereid_continuous_batching continuous_batching.cpp)
target_link_libraries(nereid_continuous_batching PRIVATE nereid::nereid)

add_executable(nereid_own_kernel own_kernel.cpp)
target_link_libraries(nereid_own_kernel PRIVATE nereid::nereid)

add_executable(nereid_gptq_example gptq.cpp)
target_link_libraries(nereid_gptq_example PRIVATE nereid::nereid)

enable_language(C)
add_executable(nereid_c_example c/main.c)
target_link_libraries(nereid_c_example PRIVATE nereid::nereid m)
