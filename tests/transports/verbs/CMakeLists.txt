pkg_check_modules(TEST_RDMA REQUIRED IMPORTED_TARGET libibverbs librdmacm)
muster_test_program(rdma harness PkgConfig::TEST_RDMA)
# The program's own rdma_create_qp would otherwise make librdmacm look unneeded.
target_link_options(rdma PRIVATE LINKER:--no-as-needed)
set_target_properties(rdma PROPERTIES ENABLE_EXPORTS ON)
