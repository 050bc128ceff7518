muster_test_program(faults rig)

# It holds libworker's own objects, since the linker cannot wrap the calls of a shared library.
add_executable(worker_faults worker/allocations.c heap.c $<TARGET_OBJECTS:worker>)
target_link_libraries(worker_faults PRIVATE
  harness muster_common_arrow muster_common_metrics muster_worker_cuda muster_worker_formats)

foreach(program faults worker_faults)
  target_link_options(${program} PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free)
endforeach()

muster_test(faults LABELS durability quick COMMAND faults)
muster_test(worker_faults LABELS durability quick COMMAND worker_faults --jobs 4)
