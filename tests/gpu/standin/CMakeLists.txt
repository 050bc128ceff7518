add_subdirectory(driver)

add_executable(staging faults.c pushes.c strides.c tensors.c)
target_link_libraries(staging PRIVATE standin harness)

if(TARGET verbs)
  add_executable(gpudirect paths.c rails.c tensors.c)
  target_link_libraries(gpudirect PRIVATE standin harness)
  set_target_properties(gpudirect PROPERTIES ENABLE_EXPORTS ON)
endif()
