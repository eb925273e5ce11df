# The hash functions of TensorFlow's ops on strings. Each export has them linked in, so that it needs no other library.
find_library(FARMHASH libfarmhash.a)
find_path(FARMHASH_HEADERS farmhash.h)
find_path(HIGHWAYHASH_HEADERS highwayhash/sip_hash.h)  # Its SipHash is all in headers.
if(NOT FARMHASH OR NOT FARMHASH_HEADERS OR NOT HIGHWAYHASH_HEADERS)
  message(FATAL_ERROR "xlalite needs FarmHash and HighwayHash. On Debian: apt-get install libfarmhash-dev libhighwayhash-dev")
endif()

# Links to only these headers keep the system's others away from a compiler that has a C library of its own.
set(hash_headers ${PROJECT_BINARY_DIR}/hash_headers)
file(MAKE_DIRECTORY ${hash_headers})
file(CREATE_LINK ${FARMHASH_HEADERS}/farmhash.h ${hash_headers}/farmhash.h SYMBOLIC)
file(CREATE_LINK ${HIGHWAYHASH_HEADERS}/highwayhash ${hash_headers}/highwayhash SYMBOLIC)

add_library(string_hashes INTERFACE)
target_include_directories(string_hashes SYSTEM INTERFACE ${hash_headers})
target_link_libraries(string_hashes INTERFACE ${FARMHASH})
