add_subdirectory(driver)

add_executable(staging faults.c lifetime.c pushes.c streams.c strides.c tensors.c)
target_link_libraries(staging PRIVATE standin harness)
foreach(transport local tcp)
  muster_test(staging_${transport} LABELS cuda TRANSPORT ${transport} COMMAND staging --jobs 4)
endforeach()

# libworker's own objects, so that the linker can put the tests' NIC in place of tcp.
add_executable(failover c2c.c failover.c places.c tcp_nic.c tensors.c $<TARGET_OBJECTS:worker>)
target_link_libraries(failover PRIVATE standin harness muster_common_arrow muster_common_metrics
  muster_worker_cuda)
target_link_options(failover PRIVATE LINKER:--wrap=transport_find)
muster_test(failover LABELS cuda races TRANSPORT tcp COMMAND failover --jobs 4)

if(TARGET verbs)
  add_executable(gpudirect paths.c places.c rails.c tensors.c)
  target_link_libraries(gpudirect PRIVATE standin harness)
  set_target_properties(gpudirect PROPERTIES ENABLE_EXPORTS ON)
endif()

add_executable(gpu_rank gpu_rank.c)
target_link_libraries(gpu_rank PRIVATE standin worker)
target_include_directories(gpu_rank PRIVATE ${PROJECT_SOURCE_DIR})

if(TARGET ucx)
  add_executable(mixture mixture.c tensors.c)
  target_link_libraries(mixture PRIVATE standin harness)
  muster_test(mixture LABELS ucx TRANSPORT ucx COMMAND mixture)
endif()
