muster_layer(USES common/wire common/token
  SOURCES resolver.c sockets.c tls.c tls_library.c)
target_link_libraries(${layer} PUBLIC OpenSSL::SSL)
