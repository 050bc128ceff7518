# One package for each component. A transport's module has its own, so that only those who want it
# get its libraries.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Muster developers <muster@example.invalid>"
  CACHE STRING "The maintainer that the packages name")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# muster_add_package(COMPONENT NAME SECTION SUMMARY DESCRIPTION)
macro(muster_add_package component name section summary description)
  string(TOUPPER ${component} key)
  list(APPEND CPACK_COMPONENTS_ALL ${component})
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section})
  set(CPACK_DEBIAN_${key}_DESCRIPTION "${summary}\n${description}")
endmacro()

# The table between a module and its host is private, so they must be of one version.
set(this_library "libworker0 (= ${PROJECT_VERSION})")

muster_add_package(library libworker0 libs "library that pushes rows to a Muster aggregator"
  "It has the local and tcp transports. The others are in muster-verbs and muster-ucx.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SUGGESTS "muster-verbs, muster-ucx")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

muster_add_package(dev libworker-dev libdevel "headers of Muster's libworker"
  "With a pkg-config file, libworker, and a CMake package, Muster.")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "${this_library}, libc6-dev | libc-dev")

muster_add_package(aggregator muster science "aggregator for distributed evaluations"
  "The muster command, and a systemd service that is off until it is enabled.")
set(CPACK_DEBIAN_AGGREGATOR_PACKAGE_DEPENDS "${this_library}")
set(CPACK_DEBIAN_AGGREGATOR_PACKAGE_SUGGESTS "muster-verbs, muster-ucx, systemd")
set(CPACK_DEBIAN_AGGREGATOR_PACKAGE_CONTROL_EXTRA
  ${CMAKE_CURRENT_LIST_DIR}/preinst ${CMAKE_CURRENT_LIST_DIR}/postinst
  ${CMAKE_CURRENT_LIST_DIR}/prerm ${CMAKE_CURRENT_LIST_DIR}/postrm)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

if(TARGET verbs)
  muster_add_package(verbs muster-verbs libs "verbs transport for Muster"
    "For InfiniBand, RoCE, iWARP and GPUDirect. Workers and the aggregator both need it.")
  set(CPACK_DEBIAN_VERBS_PACKAGE_DEPENDS "${this_library}, ibverbs-providers")
endif()
if(TARGET ucx)
  muster_add_package(ucx muster-ucx libs "UCX transport for Muster"
    "For fabrics that plain verbs cannot reach. Workers and the aggregator both need it.")
  set(CPACK_DEBIAN_UCX_PACKAGE_DEPENDS "${this_library}")
endif()

include(CPack)
