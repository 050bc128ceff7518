/* Lets the world go on between, and during, the actions of a lifecycle run. */
#ifndef TESTS_SIMULATION_LIFECYCLE_DRIVER_H
#define TESTS_SIMULATION_LIFECYCLE_DRIVER_H

#include "tests/simulation/lifecycle/model.h"

/* Until no bytes are in flight, and every process that runs is connected. No task has a turn. */
void drive_until_quiet(void);

/* The same, with turns for the tasks until none is left. */
void drive_until_tasks_end(void);

/* For that long. Tasks have turns only if `with_tasks`. */
void drive_for(int64_t duration_ms, bool with_tasks);

/* Idles until every lease and short timeout has ended, and tells the model. */
void drive_to_next_period(bool with_tasks);

/* Sends a request, and gives tasks no more turns than its answer needs. */
void drive_request(struct model_worker *worker, struct request *request);

/* Now and then resets a connection of the worker, before the world is next quiet. */
void drive_maybe_reset(const struct model_worker *worker);

#endif
