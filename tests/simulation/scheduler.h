/* Chooses what happens next. An actor runs only when its deadline, a waker or a socket calls for
 * it, so a missed wake-up shows as a hang. */
#ifndef TESTS_SIMULATION_SCHEDULER_H
#define TESTS_SIMULATION_SCHEDULER_H

#include "tests/simulation/world.h"

/* Steps one of the caller's own actors if it is due. Returns false if it was not. */
typedef bool actor_stepper(size_t actor);

/* Steps one actor that is due: the aggregator's, a process's client, or one of the caller's
 * `own_count`. Returns false if none is. The pool's tasks are left to the caller. */
bool scheduler_step(actor_stepper *step_own, size_t own_count);

/* When bytes next arrive, or the aggregator or a client next has a deadline. */
int64_t scheduler_next_due(void);

#endif
