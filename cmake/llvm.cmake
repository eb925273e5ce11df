# LLVM, linked statically. Debian keeps each version in a folder of its own.
file(GLOB llvm_folders /usr/lib/llvm-19 /usr/lib/llvm-20)
find_package(LLVM CONFIG QUIET HINTS ${llvm_folders})
if(NOT LLVM_FOUND OR LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "xlalite needs LLVM 19. On Debian: apt-get install llvm-19-dev libzstd-dev zlib1g-dev libfmt-dev")
endif()

llvm_map_components_to_libnames(llvm_libraries ${LLVM_NATIVE_ARCH}CodeGen RuntimeDyld InstCombine ScalarOpts)
add_library(llvm_native INTERFACE)
target_include_directories(llvm_native SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(llvm_native INTERFACE ${llvm_libraries})

# The system's linker takes ten times as long over LLVM's archives.
find_program(LLD ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
if(LLD)
  cmake_path(GET LLD PARENT_PATH lld_folder)
  add_link_options(-B${lld_folder} -fuse-ld=lld)
endif()
# The disk cache tells builds apart by their id.
add_link_options(-Wl,--as-needed -Wl,--gc-sections -Wl,--build-id)
