# The library that each export starts from. It has the runtime, and no model yet.
add_library(model_library MODULE src/model/main.cc)
target_include_directories(model_library SYSTEM PRIVATE python/xlalite)
target_include_directories(model SYSTEM PRIVATE python/xlalite)
set(notices ${PROJECT_SOURCE_DIR}/python/xlalite/notices.txt)
target_compile_definitions(model_library PRIVATE XLALITE_NOTICES="${notices}")
target_link_libraries(model_library PRIVATE model)
# An export writes its name over the long one, and then fills the table of hashes again.
target_link_options(model_library PRIVATE
                    -Wl,-soname,xlalite_leaves_this_room_in_each_symbol_for_the_name_of_a_model.so -Wl,--hash-style=sysv
                    -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/model/exports.map
                    -Wl,-T,${PROJECT_SOURCE_DIR}/src/model/library.ld)
if(NOT XLALITE_SANITIZE)
  target_link_options(model_library PRIVATE -s)
endif()
set_target_properties(model_library PROPERTIES PREFIX "" OUTPUT_NAME empty_model SUFFIX .library
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/xlalite SKIP_BUILD_RPATH ON)
