cmake_minimum_required(VERSION 3.20)
project(muster VERSION 0.2.0 LANGUAGES C)

option(MUSTER_LIBRARY_ONLY "Build only libworker and its transports, which need only OpenSSL" OFF)
option(MUSTER_TESTS "Build the tests" OFF)
option(MUSTER_BENCH "Build the programs that tests/bench/run.sh runs" OFF)
option(MUSTER_PYTHON "Build the Python package, into python/ in the build directory" OFF)
option(MUSTER_WERROR "Treat warnings as errors" OFF)
set(MUSTER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# In a project that includes this one, Release would turn off that project's assertions.
if(NOT CMAKE_BUILD_TYPE AND PROJECT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(MUSTER_LIBRARY_ONLY AND (SKBUILD OR MUSTER_PYTHON OR MUSTER_TESTS OR MUSTER_BENCH))
  message(FATAL_ERROR "The Python package, the tests and the benchmarks need the aggregator, which "
                      "MUSTER_LIBRARY_ONLY leaves out. Turn off either that or them.")
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME aggregator)
if(NOT SKBUILD)
  # What is installed must still find an OpenSSL, say, that lies outside the system's directories.
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# Contraction would make a metric's bits depend on the machine that it was built for.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wformat=2 -Wvla
                    -Wno-format-nonliteral -Wno-missing-field-initializers -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE MUSTER_VERSION="${PROJECT_VERSION}")
if(MUSTER_WERROR)
  add_compile_options(-Werror)
endif()
if(MUSTER_SANITIZE)
  add_compile_options(-fsanitize=${MUSTER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MUSTER_SANITIZE})
endif()

add_subdirectory(common)
add_subdirectory(worker)
include(cmake/package.cmake)
if(MUSTER_LIBRARY_ONLY)
  return()
endif()

add_subdirectory(server)
if(SKBUILD OR MUSTER_PYTHON OR MUSTER_TESTS)
  add_subdirectory(worker/python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
  add_subdirectory(deploy)
endif()
if(MUSTER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MUSTER_BENCH OR (MUSTER_TESTS AND NOT MUSTER_SANITIZE))
  add_subdirectory(tests/bench)
endif()
