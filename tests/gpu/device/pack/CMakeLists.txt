# Muster, with more to install: all that the tests need on a machine that cannot build it.
cmake_minimum_required(VERSION 3.20)
project(muster_pack LANGUAGES C)
get_filename_component(top ${PROJECT_SOURCE_DIR}/../../../.. ABSOLUTE)
set(CMAKE_INSTALL_LIBDIR lib)
# libworker hides a static OpenSSL. A packed libssl.so.3 would replace the one that Python's own
# modules need, which may be newer.
set(OPENSSL_USE_STATIC_LIBS ON)
add_subdirectory(${top} muster)

set_target_properties(digits digits_gpu PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS digits digits_gpu)

# Installs the static libraries of a folder and its subfolders, each named after its target.
function(install_static_libraries folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      install(FILES $<TARGET_FILE:${target}> DESTINATION static RENAME ${target}.a)
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder ${subfolders})
    install_static_libraries(${subfolder})
  endforeach()
endfunction()

# The Python extension links some of these, and is compiled on the GPU's machine.
install_static_libraries(${top}/common)
install_static_libraries(${top}/worker)

# It calls libcrypto too. Debian keeps the headers that depend on the processor apart.
find_path(OPENSSL_CONFIGURATION_DIR openssl/opensslconf.h REQUIRED)
install(FILES ${OPENSSL_CRYPTO_LIBRARY} DESTINATION static)
install(DIRECTORY ${OPENSSL_INCLUDE_DIR}/openssl ${OPENSSL_CONFIGURATION_DIR}/openssl
  DESTINATION static/include)
