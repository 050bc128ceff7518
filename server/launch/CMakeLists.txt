muster_layer(USES server/journal
  SOURCES launch.c profile.c)
