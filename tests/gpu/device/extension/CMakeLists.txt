# The Python package, for the Python of the GPU's machine, over the packed build in MUSTER_PACKED.
cmake_minimum_required(VERSION 3.20)
project(muster_extension LANGUAGES C)
get_filename_component(top ${PROJECT_SOURCE_DIR}/../../../.. ABSOLUTE)
find_package(Threads REQUIRED)
find_package(Muster REQUIRED PATHS ${MUSTER_PACKED} NO_DEFAULT_PATH)
add_library(worker ALIAS Muster::worker)
include_directories(${top})
include(${top}/cmake/layers.cmake)

# The name of any packed static library links them all, so their order need not be known here.
file(GLOB archives ${MUSTER_PACKED}/static/*.a)
add_library(packed_archives INTERFACE)
target_link_libraries(packed_archives INTERFACE
  -Wl,--start-group ${archives} -Wl,--end-group Threads::Threads ${CMAKE_DL_LIBS} m)
target_include_directories(packed_archives INTERFACE ${MUSTER_PACKED}/static/include)
target_link_options(packed_archives INTERFACE LINKER:--exclude-libs,ALL)
add_library(OpenSSL::Crypto ALIAS packed_archives)
foreach(archive ${archives})
  get_filename_component(target ${archive} NAME_WE)
  add_library(${target} ALIAS packed_archives)
endforeach()

# The package starts its aggregator from the build's bin/.
file(CREATE_LINK ${MUSTER_PACKED}/bin ${PROJECT_BINARY_DIR}/bin SYMBOLIC)
add_subdirectory(${top}/worker/python package)
