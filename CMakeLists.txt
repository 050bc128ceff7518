cmake_minimum_required(VERSION 3.20)
project(muster VERSION 0.1.0 LANGUAGES C)

option(MUSTER_TESTS "Build the tests, which need Criterion" OFF)
option(MUSTER_WERROR "Treat warnings as errors" OFF)
set(MUSTER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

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
add_subdirectory(server)
if(SKBUILD OR MUSTER_TESTS)
  add_subdirectory(worker/python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
endif()
if(MUSTER_TESTS)
  add_subdirectory(tests)
endif()
