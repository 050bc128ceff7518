muster_layer(USES worker/include common/columns
  SOURCES csv.c cursor.c draft.c json_lines.c layout.c output.c permissions.c registry.c
          safetensors.c writer.c)
