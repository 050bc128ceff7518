/* Watches every event that happens to a dataset. After each it checks the invariants that take a
 * walk over the ranks or the chunks, and it notes which entries of the state table have been used.
 */
#ifndef TESTS_SIMULATION_TRANSITIONS_H
#define TESTS_SIMULATION_TRANSITIONS_H

#include <stddef.h>

/* Prints each event and each successor that the table allows a state, and that no seed has reached.
 * Returns how many those are. */
size_t transitions_print_unreached(void);

#endif
