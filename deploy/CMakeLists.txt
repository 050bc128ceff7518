# What an installation of the aggregator has and a wheel does not. Every file works under any prefix.
install(FILES muster.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

# systemd looks in lib/, whatever the directory of libraries is called.
install(FILES systemd/muster.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME muster.conf)
install(FILES systemd/settings DESTINATION ${CMAKE_INSTALL_DATADIR}/muster)

if(PROJECT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  include(debian/packages.cmake)
endif()
