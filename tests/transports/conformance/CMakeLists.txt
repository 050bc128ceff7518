muster_test_program(conformance harness)

foreach(transport local tcp)
  muster_test(conformance_${transport} LABELS e2e quick races TRANSPORT ${transport}
    COMMAND conformance --jobs 2)
endforeach()
if(TARGET ucx)
  muster_test(conformance_ucx LABELS ucx TRANSPORT ucx COMMAND conformance --jobs 2)
endif()
