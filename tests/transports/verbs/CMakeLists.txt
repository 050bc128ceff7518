pkg_check_modules(TEST_RDMA REQUIRED IMPORTED_TARGET libibverbs librdmacm)
muster_test_program(rdma harness PkgConfig::TEST_RDMA)

file(GLOB link_sources CONFIGURE_DEPENDS links/*.c)
add_executable(verbs_links ${link_sources})
target_link_libraries(verbs_links PRIVATE harness PkgConfig::TEST_RDMA)
target_compile_definitions(verbs_links PRIVATE $<TARGET_PROPERTY:verbs,COMPILE_DEFINITIONS>)
add_dependencies(verbs_links verbs)
# So that the module calls the programs' own functions in place of the libraries'.
set_target_properties(rdma verbs_links PROPERTIES ENABLE_EXPORTS ON)

add_executable(verbs_addresses
  addresses/addresses.c ${PROJECT_SOURCE_DIR}/common/transport/verbs/address.c)
target_link_libraries(verbs_addresses PRIVATE expect PkgConfig::TEST_RDMA)
muster_test(verbs_addresses LABELS unit quick COMMAND verbs_addresses)
