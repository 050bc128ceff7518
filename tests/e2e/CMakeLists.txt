muster_test_program(e2e harness)

# Forty million rows take minutes under ThreadSanitizer.
if(MUSTER_SANITIZE MATCHES thread)
  set(filter --filter "!(arithmetic/forty_million*)")
endif()
# These tests mostly wait, so several run at once.
muster_test(e2e LABELS e2e quick races COMMAND e2e --jobs 4 ${filter})
