muster_layer(USES common/include)
target_include_directories(${layer} INTERFACE .)
install(DIRECTORY muster TYPE INCLUDE COMPONENT dev)
