muster_test_program(scale harness)
