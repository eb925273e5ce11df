# The TensorFlow plug-in, built for the TensorFlow that Python_EXECUTABLE imports.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env TF_CPP_MIN_LOG_LEVEL=3 ${Python_EXECUTABLE} -c
          "import tensorflow as tf; s = tf.sysconfig; print(tf.__version__, s.get_include(), s.get_lib(), *s.get_compile_flags(), sep=';', end='')"
  OUTPUT_VARIABLE tensorflow_facts
  ERROR_VARIABLE tensorflow_problem
  RESULT_VARIABLE tensorflow_status)
if(NOT tensorflow_status EQUAL 0)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import TensorFlow:\n${tensorflow_problem}")
endif()
list(POP_FRONT tensorflow_facts tensorflow_version tensorflow_headers tensorflow_libraries)
set(tensorflow_options ${tensorflow_facts})
list(FILTER tensorflow_options INCLUDE REGEX "^-D")
# TensorFlow's classes have another layout without NDEBUG.
list(APPEND tensorflow_options -DNDEBUG -include tensorflow/abseil_options.h
     -DXLALITE_TENSORFLOW_VERSION="${tensorflow_version}" -I${PROJECT_SOURCE_DIR}/include)

find_path(JSON_HEADERS nlohmann/json.hpp)
if(NOT JSON_HEADERS)
  message(FATAL_ERROR "xlalite needs JSON for Modern C++. On Debian: apt-get install nlohmann-json3-dev")
endif()

file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS src/tensorflow/*.cc)
add_library(plugin_objects OBJECT ${plugin_sources})
target_compile_options(plugin_objects PRIVATE ${tensorflow_options})
target_include_directories(plugin_objects SYSTEM PRIVATE ${tensorflow_headers} ${JSON_HEADERS})
target_link_options(plugin_objects INTERFACE -Wl,-z,defs
                    -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/tensorflow/exports.map)
target_link_libraries(plugin_objects PUBLIC jit exporter gpu)
set_target_properties(plugin_objects PROPERTIES UNITY_BUILD_BATCH_SIZE 8)
add_library(plugin MODULE)
target_link_libraries(plugin PRIVATE plugin_objects)

# TensorFlow exports an LLVM of its own, so it must follow all of our archives on the link line. Python has loaded it
# before the plug-in, so no search path is needed.
set_property(TARGET LLVMDemangle APPEND PROPERTY INTERFACE_LINK_LIBRARIES
             $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>:${tensorflow_libraries}/libtensorflow_framework.so.2>)

# The build folder holds a package that Python can import, with links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/xlalite)
set_target_properties(plugin PROPERTIES OUTPUT_NAME xlalite LIBRARY_OUTPUT_DIRECTORY ${package} SKIP_BUILD_RPATH ON)
file(CONFIGURE OUTPUT ${package}/tensorflow_version.txt CONTENT "${tensorflow_version}\n")
file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/xlalite python/xlalite/*.*)
foreach(source ${python_sources})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/xlalite/${source} ${package}/${source} SYMBOLIC)
endforeach()

# Python's stable interface lets one build of the extension serve every version of it.
file(GLOB extension_sources CONFIGURE_DEPENDS src/extension/*.cc)
add_library(extension MODULE ${extension_sources})
target_include_directories(extension PRIVATE src)
target_compile_definitions(extension PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_link_libraries(extension PRIVATE Python::Module ${CMAKE_DL_LIBS})
set_target_properties(extension PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY ${package})
configure_file(include/xlalite.h ${package}/include/xlalite.h COPYONLY)
add_dependencies(plugin extension model_library)

# By this record, enable() tells whether the build serves another patch release.
set(interface ${package}/tensorflow_interface.json)
set(recorder ${PROJECT_SOURCE_DIR}/python/xlalite/_interface.py)
list(TRANSFORM plugin_sources PREPEND -include OUTPUT_VARIABLE every_source)
add_custom_command(
  OUTPUT ${interface}
  COMMAND ${CMAKE_CXX_COMPILER} -M -MF plugin_headers.d -std=c++${CMAKE_CXX_STANDARD} -O2 -I${PROJECT_SOURCE_DIR}/src
          -I${tensorflow_headers} -idirafter ${FMT_HEADERS} -idirafter ${JSON_HEADERS}
          ${tensorflow_options} ${every_source} -x c++ /dev/null
  COMMAND ${Python_EXECUTABLE} ${recorder} ${interface} ${tensorflow_headers} plugin_headers.d ${tensorflow_facts}
  DEPENDS $<TARGET_OBJECTS:plugin_objects> ${recorder} ${package}/tensorflow_version.txt
  VERBATIM)
add_custom_target(tensorflow_interface DEPENDS ${interface})
add_dependencies(tensorflow_interface plugin_objects)
add_dependencies(plugin tensorflow_interface)

# pip puts NVRTC there.
set_target_properties(plugin PROPERTIES INSTALL_RPATH "$ORIGIN/../nvidia/cuda_nvrtc/lib")
install(TARGETS plugin extension model_library LIBRARY DESTINATION xlalite)
install(DIRECTORY include DESTINATION xlalite)
install(FILES ${package}/tensorflow_version.txt ${interface} DESTINATION xlalite)
