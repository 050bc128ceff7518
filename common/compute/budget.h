/* The memory that --memory bounds: rows, indexes and the scratch of metrics. Touching a page for
 * the first time costs several times as much as filling it, so large blocks that are given back are
 * kept for the next taker, within the same bound. */
#ifndef COMMON_COMPUTE_BUDGET_H
#define COMMON_COMPUTE_BUDGET_H

#include "common/base/error.h"

/* Call before any thread starts. Until then there is no bound. */
void budget_set_limit(size_t size);

/* How much of the budget is taken. Any thread may ask. */
size_t budget_in_use(void);

/* Returns uninitialised memory, or NULL. */
void *budget_alloc(size_t size);

/* As budget_alloc, with an error that says how much `purpose` needed. */
void *budget_alloc_for(size_t size, const char *purpose, struct muster_error *error);

/* As budget_alloc, for what could go to disk instead. It leaves half of the budget to what cannot.
 */
void *budget_alloc_if_ample(size_t size);

/* Accepts NULL. */
void budget_free(void *memory);

#endif
