set(Python_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/muster)
Python_add_library(_native MODULE WITH_SOABI
  native/batch.c native/constants.c native/dataset.c native/draft_file.c native/encryption.c
  native/errors.c native/ids.c native/lists.c native/module.c native/process.c native/push.c
  native/result.c native/save.c native/sigterm.c native/stream.c native/tensor.c
  native/torch_memory.c native/worker.c)
muster_layer(TARGET _native USES worker/formats common/token)
target_link_libraries(_native PRIVATE worker OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(_native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

if(SKBUILD)
  install(TARGETS _native DESTINATION .)
else()
  # Links make build/python a package that can be imported in place.
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS muster/*)
  list(FILTER entries EXCLUDE REGEX __pycache__)
  foreach(entry ${entries} ${PROJECT_BINARY_DIR}/bin)
    get_filename_component(name ${entry} NAME)
    # Replacing a link would hide it for a moment from a program that is importing the package.
    if(NOT IS_SYMLINK ${package}/${name})
      file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
    endif()
  endforeach()
endif()
