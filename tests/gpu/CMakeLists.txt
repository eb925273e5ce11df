find_package(GTest REQUIRED)

# A program that searches this folder first finds the stand-in in the place of both of CUDA's libraries.
set(folder ${PROJECT_BINARY_DIR}/stand_in)
add_library(stand_in SHARED stand_in.cc threads.cc)
target_link_libraries(stand_in PRIVATE ir)
target_compile_definitions(stand_in PRIVATE EMULATION_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/cuda_on_cpu.h")
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK libcuda.so.1 ${folder}/libnvrtc.so.13 SYMBOLIC)

add_executable(gpu_tests gpu_test.cc)
target_link_libraries(gpu_tests PRIVATE harness stand_in GTest::gmock GTest::gtest_main)
target_link_options(gpu_tests PRIVATE -Wl,--disable-new-dtags)  # Its own path then wins over LD_LIBRARY_PATH.
set_target_properties(gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME gpu COMMAND gpu_tests)

if(XLALITE_PLUGIN)
  add_library(test_device MODULE test_device.cc test_device_kernels.cc)
  foreach(property COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set_property(TARGET test_device PROPERTY ${property} $<TARGET_PROPERTY:plugin_objects,${property}>)
  endforeach()
  target_include_directories(test_device SYSTEM PRIVATE $<TARGET_PROPERTY:plugin,TENSORFLOW_HEADERS>)
  target_link_libraries(test_device PRIVATE stand_in $<TARGET_PROPERTY:plugin,TENSORFLOW_LIBRARY>)
  set_target_properties(test_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
endif()
