/* A run that tests the life of datasets. Workers and readers come, act and go at random, one action
 * at a time, while waits, reads and the pool's tasks stay under way. A model says what each answer
 * must be. */
#ifndef TESTS_SIMULATION_LIFECYCLE_LIFECYCLE_H
#define TESTS_SIMULATION_LIFECYCLE_LIFECYCLE_H

void lifecycle_run(void);

#endif
