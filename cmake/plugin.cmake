# The TensorFlow plug-in, built for the TensorFlow that Python_EXECUTABLE imports.
set(XLALITE_OTHER_PYTHONS "" CACHE STRING "Interpreters with other versions of TensorFlow, which each get a plug-in too")
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_path(JSON_HEADERS nlohmann/json.hpp)
if(NOT JSON_HEADERS)
  message(FATAL_ERROR "xlalite needs JSON for Modern C++. On Debian: apt-get install nlohmann-json3-dev")
endif()

# The build folder holds a package that Python can import, with links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/xlalite)
file(MAKE_DIRECTORY ${package})
file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/xlalite python/xlalite/*)
list(REMOVE_ITEM python_sources __pycache__)
file(GLOB earlier_files ${package}/*)
foreach(file ${earlier_files})
  if(IS_SYMLINK ${file})  # Its source may be gone.
    file(REMOVE ${file})
  endif()
endforeach()
foreach(source ${python_sources})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/xlalite/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS src/tensorflow/*.cc)

# All that is the same for every version of TensorFlow.
add_library(core SHARED)
set(layers base flags graph ir ops bridge schedule rewrite plan runtime model report compiler cpu gpu jit exporter)
foreach(layer ${layers})
  target_sources(core PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
target_link_libraries(core PRIVATE llvm_native string_hashes Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(core PRIVATE -Wl,-z,defs -Wl,-Bsymbolic -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/core.map)
# src/cpu/lasting_statics.cc says why.
target_link_options(core PRIVATE -Wl,--wrap=__cxa_atexit -Wl,-z,nodelete)
set_target_properties(core PROPERTIES OUTPUT_NAME xlalite_core LIBRARY_OUTPUT_DIRECTORY ${package})
if(SKBUILD)
  xlalite_finds_nvrtc(core $ORIGIN/..)
else()
  xlalite_finds_nvrtc(core ${python_packages})
endif()

# The target `plugin` goes into the package itself, and each other one into a folder for its version.
function(xlalite_plugin name python)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env TF_CPP_MIN_LOG_LEVEL=3 ${python} -c
            "import tensorflow as tf; s = tf.sysconfig; print(tf.__version__, s.get_include(), s.get_lib(), *s.get_compile_flags(), sep=';', end='')"
    OUTPUT_VARIABLE facts
    ERROR_VARIABLE problem
    RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${python} cannot import TensorFlow:\n${problem}")
  endif()
  list(POP_FRONT facts version headers libraries)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" release ${version})
  set(options ${facts})
  list(FILTER options INCLUDE REGEX "^-D")
  # TensorFlow's classes have another layout without NDEBUG.
  list(APPEND options -DNDEBUG -include tensorflow/abseil_options.h -I${PROJECT_SOURCE_DIR}/include
       -DXLALITE_TENSORFLOW_VERSION="${version}")
  set(farmhash ${headers}/external/farmhash_archive/src)  # The eager runtime's headers need it.
  set(folder "")
  if(NOT name STREQUAL plugin)
    set(folder /tensorflow-${release})
    add_dependencies(plugin ${name})
  endif()

  add_library(${name}_objects OBJECT ${plugin_sources})
  if(NOT name STREQUAL plugin)
    set_target_properties(${name}_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # The linter reads each source once.
  endif()
  target_compile_options(${name}_objects PRIVATE ${options})
  target_include_directories(${name}_objects SYSTEM PRIVATE ${headers} ${farmhash} ${JSON_HEADERS} ${FMT_HEADERS})
  target_include_directories(${name}_objects PRIVATE src)
  target_link_options(${name}_objects INTERFACE -Wl,-z,defs
                      -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/tensorflow/exports.map)
  add_library(${name} MODULE)
  # The host has loaded TensorFlow before the plug-in, so that needs no search path.
  set(tensorflow ${libraries}/libtensorflow_framework.so.2)
  target_link_libraries(${name} PRIVATE ${name}_objects core ${tensorflow} Threads::Threads ${CMAKE_DL_LIBS})
  string(REGEX REPLACE "/.+" "/.." up "${folder}")
  set_target_properties(${name} PROPERTIES OUTPUT_NAME xlalite LIBRARY_OUTPUT_DIRECTORY ${package}${folder}
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN${up}"
                        TENSORFLOW_HEADERS ${headers} TENSORFLOW_LIBRARY ${tensorflow})

  # By this record, enable() tells whether the build serves another patch release.
  set(version_file ${package}${folder}/tensorflow_version.txt)
  set(interface ${package}${folder}/tensorflow_interface.json)
  set(recorder ${PROJECT_SOURCE_DIR}/python/xlalite/_core/interface.py)
  file(CONFIGURE OUTPUT ${version_file} CONTENT "${version}\n")
  list(TRANSFORM plugin_sources PREPEND -include OUTPUT_VARIABLE every_source)
  add_custom_command(
    OUTPUT ${interface}
    COMMAND ${CMAKE_CXX_COMPILER} -M -MF ${name}_headers.d -std=c++${CMAKE_CXX_STANDARD} -O2
            -I${PROJECT_SOURCE_DIR}/src -I${headers} -I${farmhash} -idirafter ${FMT_HEADERS} -idirafter ${JSON_HEADERS} ${options}
            ${every_source} -x c++ /dev/null
    COMMAND ${Python_EXECUTABLE} ${recorder} ${interface} ${headers} ${name}_headers.d ${facts}
    DEPENDS $<TARGET_OBJECTS:${name}_objects> ${recorder} ${version_file}
    VERBATIM)
  add_custom_target(${name}_interface DEPENDS ${interface})
  add_dependencies(${name}_interface ${name}_objects)
  add_dependencies(${name} ${name}_interface)

  install(TARGETS ${name} LIBRARY DESTINATION xlalite${folder})
  install(FILES ${version_file} ${interface} DESTINATION xlalite${folder})
endfunction()

xlalite_plugin(plugin ${Python_EXECUTABLE})
foreach(python ${XLALITE_OTHER_PYTHONS})
  list(FIND XLALITE_OTHER_PYTHONS ${python} place)
  xlalite_plugin(plugin_${place} ${python})
endforeach()

# Python's stable interface lets one build of the extension serve every version of it.
file(GLOB extension_sources CONFIGURE_DEPENDS src/extension/*.cc)
add_library(extension MODULE ${extension_sources})
target_include_directories(extension PRIVATE src)
target_compile_definitions(extension PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_link_libraries(extension PRIVATE Python::Module ${CMAKE_DL_LIBS})
target_link_options(extension PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(extension PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY ${package})
configure_file(include/xlalite.h ${package}/include/xlalite.h COPYONLY)
add_dependencies(plugin extension model_library)
install(TARGETS core extension model_library LIBRARY DESTINATION xlalite)
install(DIRECTORY include DESTINATION xlalite)
