muster_test_program(e2e harness)
