# The source tree is a stack of layers. A layer is a folder and a target: common/base is
# muster_common_base. Its files may include only the layers that it USES, and what those may.
# The rows are written to layers.txt in the build directory, where the lint suite reads them.
# They gather in a draft, so that a check never sees half of them while another suite configures.
set(MUSTER_LAYERS_FILE ${PROJECT_BINARY_DIR}/layers.draft)
file(WRITE ${MUSTER_LAYERS_FILE} "")
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/layers.txt INPUT ${MUSTER_LAYERS_FILE})

# muster_layer([TARGET name] [USES folder...] [SOURCES file...])
#
# Declares the current folder as a layer, and sets `layer` to its target. That is a static library,
# or an interface if there are no sources, unless TARGET names one that already exists.
function(muster_layer)
  cmake_parse_arguments(PARSE_ARGV 0 given "" TARGET "USES;SOURCES")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(JOIN given_USES " " row)
  file(APPEND ${MUSTER_LAYERS_FILE} "${folder}: ${row}\n")

  string(REPLACE / _ target muster_${folder})
  if(given_TARGET)
    set(target ${given_TARGET})
    set(scope PRIVATE)
  elseif(given_SOURCES)
    add_library(${target} STATIC ${given_SOURCES})
    target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
    set(scope PUBLIC)
  else()
    add_library(${target} INTERFACE)
    set(scope INTERFACE)
  endif()
  list(TRANSFORM given_USES REPLACE / _)
  list(TRANSFORM given_USES PREPEND muster_)
  target_link_libraries(${target} ${scope} ${given_USES})
  set(layer ${target} PARENT_SCOPE)
endfunction()

# muster_add_layers(folder...): the lowest first.
function(muster_add_layers)
  foreach(folder ${ARGN})
    add_subdirectory(${folder})
  endforeach()
endfunction()
