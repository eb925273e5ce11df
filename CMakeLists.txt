cmake_minimum_required(VERSION 3.25)
project(xlalite LANGUAGES C CXX)

option(XLALITE_PLUGIN "Build the TensorFlow plug-in" ON)
option(XLALITE_CPU "Build the back end for CPUs, which needs LLVM" ON)
option(XLALITE_TESTS "Build the tests and tools of the core" OFF)
set(XLALITE_PEERS "" CACHE PATH "A prefix with oneDNN and OpenBLAS, to build bench_products")
set(XLALITE_SANITIZE "" CACHE STRING "Sanitizers for Clang, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a file's time goes into headers that its neighbours include too. So names must be unique within a folder.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# A file that includes TensorFlow or LLVM needs over a gigabyte, so jobs are bounded by memory as well as by cores.
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
cmake_host_system_information(RESULT megabytes QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR jobs "${megabytes} / 2048 + 1")
if(jobs GREATER cores)
  set(jobs ${cores})
endif()
set_property(GLOBAL PROPERTY JOB_POOLS bounded=${jobs})
set(CMAKE_JOB_POOL_COMPILE bounded)
set(CMAKE_JOB_POOL_LINK bounded)

# The interpreter must round as the kernels do, so nothing is contracted into a fused multiply-add.
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_compile_options(-Wall -Wextra -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 reports overlapping copies in std::string that cannot happen (its bug 105329). It also takes the files of a
  # unity build for headers.
  add_compile_options(-Wno-restrict -Wno-subobject-linkage)
endif()
# GCC 12's library uses what it deprecates, and {fmt} 12 deprecates the only way that 9 has to read a pattern.
add_compile_options(-Wno-deprecated-declarations)
if(XLALITE_SANITIZE)
  # The check of function types reads in front of generated code.
  add_compile_options(-O1 -fsanitize=${XLALITE_SANITIZE} -fno-sanitize=function -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${XLALITE_SANITIZE})
endif()

find_path(FMT_HEADERS fmt/format.h REQUIRED)
find_package(Threads REQUIRED)
if(XLALITE_CPU)
  include(cmake/llvm.cmake)
endif()

# One library for each folder of src/, linked only to the layers that it may use.
function(xlalite_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main.cc$")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

xlalite_layer(base Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(base SYSTEM PUBLIC ${FMT_HEADERS})
# It includes more of {fmt}, which must come before any use.
set_source_files_properties(src/base/text.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
xlalite_layer(flags base)
xlalite_layer(graph base)
xlalite_layer(ir base)
xlalite_layer(ops graph ir)
xlalite_layer(bridge flags ops)
xlalite_layer(schedule ir)
xlalite_layer(rewrite schedule)
xlalite_layer(plan rewrite)
xlalite_layer(gpu plan runtime)
xlalite_layer(no_cpu ir)
if(XLALITE_CPU)
  xlalite_layer(cpu runtime)
  target_link_libraries(cpu PRIVATE llvm_native)
endif()
xlalite_layer(runtime jit gpu $<IF:$<BOOL:${XLALITE_CPU}>,cpu,no_cpu>)
xlalite_layer(compiler bridge runtime)
xlalite_layer(report bridge runtime)
xlalite_layer(jit compiler report)
set_target_properties(runtime PROPERTIES LINK_INTERFACE_MULTIPLICITY 3)

xlalite_layer(replay runtime)
add_executable(xlalite-replay src/replay/main.cc)
target_link_libraries(xlalite-replay PRIVATE replay)

if(XLALITE_PLUGIN)
  include(cmake/plugin.cmake)
endif()

if(XLALITE_TESTS)
  enable_testing()
  add_subdirectory(tests/core)
  add_subdirectory(tests/gpu)
endif()

# Needs oneDNN 3 and OpenBLAS, which nothing else does.
if(XLALITE_PEERS)
  add_executable(bench_products bench/products.cc)
  target_include_directories(bench_products SYSTEM PRIVATE ${XLALITE_PEERS}/include)
  target_link_directories(bench_products PRIVATE ${XLALITE_PEERS}/lib)
  target_link_libraries(bench_products PRIVATE runtime dnnl openblas)
  target_compile_options(bench_products PRIVATE -march=native -ffp-contract=fast)
endif()
