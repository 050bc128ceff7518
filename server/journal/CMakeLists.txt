muster_layer(USES server/base
  SOURCES file_name.c format.c format_1.c journal.c optional_record.c record.c sync.c
          write_back.c)
