find_package(GTest REQUIRED)

add_library(harness STATIC harness.cc math_error.cc)
target_include_directories(harness PUBLIC .)
target_link_libraries(harness PUBLIC replay)

# Only the tests carry the back ends of other processors.
llvm_map_components_to_libnames(other_back_ends AArch64CodeGen X86CodeGen)
file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
# These two parts of the plug-in include nothing of TensorFlow's.
set(kernels ${PROJECT_SOURCE_DIR}/src/tensorflow/kernels)
add_executable(core_tests ${tests} ${kernels}/caller_runs_executor.cc ${kernels}/device_assignment.cc)
target_link_libraries(core_tests PRIVATE harness exporter ${other_back_ends} GTest::gmock GTest::gtest_main)
target_compile_definitions(core_tests PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                           EMPTY_LIBRARY="$<TARGET_FILE:model_library>")
target_include_directories(core_tests SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/python/xlalite)
add_dependencies(core_tests model_library)
add_test(NAME core COMMAND core_tests)

add_executable(sweep_math ${PROJECT_SOURCE_DIR}/tools/sweep_math.cc)
target_link_libraries(sweep_math PRIVATE harness)
add_executable(measure_costs ${PROJECT_SOURCE_DIR}/tools/measure_costs.cc)
target_link_libraries(measure_costs PRIVATE cpu)
add_executable(read_bandwidth ${PROJECT_SOURCE_DIR}/tools/read_bandwidth.cc)
target_link_libraries(read_bandwidth PRIVATE Threads::Threads)
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(read_bandwidth PRIVATE -march=native)
endif()
set_target_properties(core_tests sweep_math measure_costs read_bandwidth
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Without libFuzzer, only the linter looks at it.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ../fuzz/fuzz.cc)
target_link_libraries(fuzz_targets PUBLIC harness)
if(XLALITE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
  set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# A plug-in with one wrong lowering, for the tests of xlalite.verify.
if(XLALITE_PLUGIN)
  add_library(broken_plugin MODULE broken_lowering.cc)
  # It links the layers statically, so that a function of theirs can be wrapped. TensorFlow exports an LLVM of its own, and
  # must come behind ours.
  get_target_property(tensorflow plugin TENSORFLOW_LIBRARY)
  target_link_libraries(broken_plugin PRIVATE plugin_objects jit exporter gpu)
  set_property(TARGET LLVMDemangle APPEND PROPERTY INTERFACE_LINK_LIBRARIES
               $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,broken_plugin>:${tensorflow}>)
  target_link_options(broken_plugin PRIVATE
                      -Wl,--wrap=_ZN7xlalite3ops8rule_forESt17basic_string_viewIcSt11char_traitsIcEE)
  set_target_properties(broken_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} SKIP_BUILD_RPATH ON)
endif()
