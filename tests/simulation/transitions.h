/* Watches every event that happens to a dataset. After each it checks the invariants that take a
 * walk over the ranks or the chunks, and it notes which entries of the state table have been used.
 */
#ifndef TESTS_SIMULATION_TRANSITIONS_H
#define TESTS_SIMULATION_TRANSITIONS_H

#include <stdint.h>

/* The table's entries are the events and the successors that it allows each state. Prints those
 * that the seeds have seldom reached, and returns how often they reached the rarest. */
uint64_t transitions_report(void);

#endif
