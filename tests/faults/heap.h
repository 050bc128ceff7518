/* What the linker puts between the code under test and malloc. Any thread may allocate. */
#ifndef TESTS_FAULTS_HEAP_H
#define TESTS_FAULTS_HEAP_H

#include <stdbool.h>
#include <stddef.h>

/* If it is set, it is asked about each allocation. */
extern bool (*_Atomic heap_fails)(void);

size_t heap_blocks_in_use(void);

#endif
