/* The memory that --memory bounds: rows, indexes and the scratch of metrics. Touching a page for
 * the first time costs several times as much as filling it, so large blocks that are given back are
 * kept for the next taker, within the same bound. */
#ifndef COMMON_COMPUTE_PAGES_H
#define COMMON_COMPUTE_PAGES_H

#include "common/base/error.h"

/* Call before any thread starts. Until then there is no bound. */
void pages_set_budget(size_t size);

/* How much of the budget is taken. Any thread may ask. */
size_t pages_in_use(void);

/* Returns uninitialised memory, or NULL. */
void *pages_take(size_t size);

/* As pages_take, with an error that says how much `purpose` needed. */
void *pages_take_for(size_t size, const char *purpose, struct muster_error *error);

/* As pages_take, for what could go to disk instead. It leaves half of the budget to what cannot. */
void *pages_take_if_ample(size_t size);

/* Accepts NULL. */
void pages_give(void *memory);

#endif
