muster_layer(USES common/base
  SOURCES given.c keyring.c providers.c secret.c token.c)
target_link_libraries(${layer} PUBLIC OpenSSL::Crypto)
