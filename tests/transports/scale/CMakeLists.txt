muster_test_program(scale harness)

foreach(transport local tcp ucx)
  muster_test(scale_${transport} LABELS scale TRANSPORT ${transport}
    COMMAND scale --filter thousand/*)
endforeach()
