/* Fails the nth allocation, or the nth call to the disk, for every n of a short scenario. */
#ifndef TESTS_FAULTS_FAULTS_H
#define TESTS_FAULTS_FAULTS_H

#include "tests/faults/heap.h"
#include "tests/support/c/rig.h"

/* main.c: says which fault it was, and exits. */
_Noreturn void fault_fail(const char *format, ...) PRINTF_LIKE(1);

#define CHECK(condition, ...) ((condition) ? (void)0 : fault_fail(__VA_ARGS__))

/* scenario.c: runs up to the first error that a worker would be told. An answer that is wrong, or
 * that never comes, fails the test. */
int scenario_run(bool durable, struct muster_error *error);

/* Restarts the aggregator, and checks that it has every row that it acknowledged. */
void scenario_check_recovery(void);

#endif
