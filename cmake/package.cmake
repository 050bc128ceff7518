# The files by which CMake and pkg-config find libworker. They work under any prefix, even one that
# is moved later, such as a wheel's.
include(CMakePackageConfigHelpers)

set(cmake_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Muster)
write_basic_package_version_file(package/MusterConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT Muster NAMESPACE Muster:: FILE MusterConfig.cmake
  DESTINATION ${cmake_directory} COMPONENT dev)
install(FILES ${PROJECT_BINARY_DIR}/package/MusterConfigVersion.cmake
  DESTINATION ${cmake_directory} COMPONENT dev)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE prefix_from_pc_file)
file(RELATIVE_PATH libraries_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# muster_install_pc(COMPONENT RUN_PATH_FLAGS [EXCLUDE_FROM_ALL])
function(muster_install_pc component run_path_flags)
  configure_file(deploy/libworker.pc.in package/${component}/libworker.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${component}/libworker.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component} ${ARGN})
endfunction()

# The loader does not search a user's prefix, so a program has to record it. nvcc refuses -Wl.
muster_install_pc(user_prefix " -Xlinker -rpath=\${libdir}")
# A system package asks for the component by name, and its library is where the loader searches.
muster_install_pc(dev "" EXCLUDE_FROM_ALL)
