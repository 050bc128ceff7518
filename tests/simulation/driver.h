/* Lets the world go on between, and during, the actions of a run. */
#ifndef TESTS_SIMULATION_DRIVER_H
#define TESTS_SIMULATION_DRIVER_H

#include "tests/simulation/server.h"

/* Until no bytes are in flight, and every process that runs is connected. No task has a turn. */
void drive_until_quiet(void);

/* The same, with turns for the tasks until none is left. */
void drive_until_tasks_end(void);

/* For that long. Tasks have turns only if `with_tasks`. */
void drive_for(int64_t duration_ms, bool with_tasks);

/* Sends a request, and gives tasks no more turns than its answer needs. */
void drive_request(struct process *process, struct request *request);

/* Now and then resets a connection of the process, before the world is next quiet. */
void drive_maybe_reset(const struct process *process);

#endif
