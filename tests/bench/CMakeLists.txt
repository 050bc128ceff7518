# The benchmarks' C programs. They are optimised whatever the build type, and need no Criterion.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_compile_options(-O3)

add_library(bench_support STATIC programs/support.c)
target_include_directories(bench_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_support PUBLIC worker Threads::Threads m)

foreach(program bare_tls crowd push ring stream)
  add_executable(bench_${program} programs/${program}.c)
  target_link_libraries(bench_${program} PRIVATE bench_support)
  set_target_properties(bench_${program} PROPERTIES OUTPUT_NAME ${program})
endforeach()
target_sources(bench_push PRIVATE programs/allocations.c)
target_link_libraries(bench_bare_tls PRIVATE OpenSSL::SSL)

# Here, since the benchmarks are built without the tests' support. tests/cli uses them too.
add_library(slow_removal MODULE ../support/c/slow_removal.c)
add_library(slow_sync MODULE ../support/c/slow_sync.c)
set_target_properties(slow_removal slow_sync PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
