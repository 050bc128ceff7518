/* Stands in for the pool's threads. The linker sends pool_submit here, so tasks run when the
 * simulator says, in any order. One can be suspended midway, as a thread can, while the world goes
 * on; and one can be refused memory or the disk. */
#ifndef TESTS_SIMULATION_TASKS_H
#define TESTS_SIMULATION_TASKS_H

#include "tests/simulation/world.h"

struct pool;

/* From now on, what is submitted to this pool waits for tasks_step. Other pools are left alone. */
void tasks_take_over(struct pool *pool);

/* One in `failure_odds` of the tasks' turns lacks memory or the disk. With 0, none does. */
void tasks_start(uint64_t failure_odds);

/* Gives one task a turn, in which it ends or is suspended. Returns false if there is no task. */
bool tasks_step(void);

/* Whether no task is queued or suspended. */
bool tasks_are_idle(void);

/* Whether a task has begun and not ended. */
bool tasks_have_suspended_one(void);

/* How many tasks have ended that were refused memory or the disk. Not all of them needed any. */
uint64_t tasks_starved_count(void);

/* For the disk: whether the running task is to find that it has failed. */
bool tasks_deny_disk(void);

/* Marks a place where the running task, if there is one, holds no lock and may be suspended. */
void tasks_yield_point(void);

#endif
