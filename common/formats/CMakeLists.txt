# `muster export` and the Python package both write their files with this.
add_library(muster_formats STATIC
  csv.c cursor.c decimal.c json.c json_check.c json_lines.c layout.c
  output.c safetensors.c writer.c)
target_link_libraries(muster_formats PUBLIC muster_common Threads::Threads)
