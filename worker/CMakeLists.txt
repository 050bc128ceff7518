muster_add_layers(include core sync cuda api)
if(NOT MUSTER_LIBRARY_ONLY)
  muster_add_layers(formats cli)
endif()
