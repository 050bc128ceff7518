# What an installation has and a wheel does not. Every file works under any prefix.
include(CMakePackageConfigHelpers)

set(cmake_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Muster)
write_basic_package_version_file(MusterConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT Muster NAMESPACE Muster:: FILE MusterConfig.cmake
  DESTINATION ${cmake_directory} COMPONENT dev)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/MusterConfigVersion.cmake
  DESTINATION ${cmake_directory} COMPONENT dev)

file(RELATIVE_PATH headers_from_libraries
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(libworker.pc.in libworker.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libworker.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)

install(FILES muster.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

# systemd looks in lib/, whatever the directory of libraries is called.
install(FILES systemd/muster.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME muster.conf)
install(FILES systemd/settings DESTINATION ${CMAKE_INSTALL_DATADIR}/muster)

if(PROJECT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  include(debian/packages.cmake)
endif()
