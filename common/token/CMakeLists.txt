pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)

muster_layer(USES common/base
  SOURCES keyring.c secret.c token.c)
target_link_libraries(${layer} PRIVATE PkgConfig::CRYPTO)
