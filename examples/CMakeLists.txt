add_executable(nereid_example main.cpp)
target_link_libraries(nereid_example PRIVATE nereid::nereid)
