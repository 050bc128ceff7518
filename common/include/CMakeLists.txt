muster_layer()
target_include_directories(${layer} INTERFACE .)
install(DIRECTORY muster TYPE INCLUDE COMPONENT dev)
