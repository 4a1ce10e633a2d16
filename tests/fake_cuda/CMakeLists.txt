# It has the driver's name, so it keeps to a folder of its own.
add_library(nereid_fake_cuda SHARED driver.cpp contexts.cpp modules.cpp nvrtc.cpp stubs.cpp
            watching.cpp)
target_link_libraries(nereid_fake_cuda PRIVATE nereid_private_headers)
set_target_properties(nereid_fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/fake-cuda")
if(NEREID_FUZZ) # The stubs ignore their arguments, so they do not declare them.
  target_compile_options(nereid_fake_cuda PRIVATE -fno-sanitize=function)
endif()
